"""Simulation models in CUDA C with cuRAND's Philox, one path for each thread, as a peer."""

import cupy

_THREADS_PER_BLOCK = 128
_TEMPLATE = """
#include <curand_kernel.h>
#define UNIFORM curand_uniform_double(rng)
#define NORMAL curand_normal_double(rng)
#define EXPONENTIAL (-log(UNIFORM))
__device__ double run_path(curandStatePhilox4_32_10_t* rng) { %s }
extern "C" __global__ void run_paths(double* out) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    curandStatePhilox4_32_10_t rng;
    curand_init(1, index, 0, &rng);
    out[index] = run_path(&rng);
}"""
CUDA_MODELS = {
    "asian_option": """
        double price = 100, total = 0;
        for (int i = 0; i < 52; i++) {
            price *= exp(0.03 / 52 + 0.2 * sqrt(1.0 / 52) * NORMAL);
            total += price;
        }
        return exp(-0.05) * fmax(total / 52 - 100, 0.0);""",
    "heston_barrier": """
        double x = 0, v = 0.04, dt = 0.01;
        for (int i = 0; i < 100; i++) {
            double2 z = curand_normal2_double(rng);
            double deviation = sqrt(v * dt);
            x += -0.5 * v * dt + deviation * z.x;
            v = fmax(v + 2 * (0.04 - v) * dt + 0.3 * deviation * (-0.6 * z.x + 0.8 * z.y), 0.0);
            if (x < -0.15) return 0;
        }
        return fmax(exp(x) - 1, 0.0);""",
    "epidemic": """
        int susceptible = 198, infected = 2;
        while (infected > 0) {  // the time is not an output, so no compiler computes it
            double rate = 2.0 * susceptible * infected / 200;
            if (UNIFORM * (rate + infected) < rate) { susceptible--; infected++; } else infected--;
        }
        return 200 - susceptible;""",
    "photon_transport": """
        double depth = 0, direction = 1, g = 0.75;
        while (true) {
            depth += direction * EXPONENTIAL;
            if (depth > 2) return 1;
            if (depth < 0 || UNIFORM > 0.9) return 0;
            double ratio = (1 - g * g) / (1 - g + 2 * g * UNIFORM);
            double cosine = (1 + g * g - ratio * ratio) / (2 * g);
            double sines = sqrt(fmax((1 - direction * direction) * (1 - cosine * cosine), 0.0));
            direction = direction * cosine + sines * cospi(2 * UNIFORM);
        }""",
    "insurance_losses": """
        double total = 0;
        for (int year = 0; year < 10; year++) {
            double annual = 0;
            for (int i = curand_poisson(rng, 5.0); i > 0; i--) annual += exp(0.8 * NORMAL);
            total += fmax(annual - 2, 0.0);
        }
        return total;""",
    "decision_time": """
        double evidence = 0, time = 0;
        while (fabs(evidence) < 1) { evidence += 0.005 + 0.1 * NORMAL; time += 0.01; }
        return time;""",
    "first_return": """
        int position = 1, steps = 0;
        while (position > 0 && steps < 10000) { position += UNIFORM < 0.5 ? 1 : -1; steps++; }
        return steps;""",
}


def compile_cuda_model(name, path_count):
    """Return a call that runs the paths, and gives their mean and mean square."""
    kernel = cupy.RawKernel(_TEMPLATE % CUDA_MODELS[name], "run_paths", backend="nvcc")

    def run_paths():
        out = cupy.empty(path_count)
        kernel((path_count // _THREADS_PER_BLOCK,), (_THREADS_PER_BLOCK,), (out,))
        return out.sum().item() / path_count, (out @ out).item() / path_count

    return run_paths
