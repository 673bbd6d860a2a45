"""Compare ``device="cuda"`` with cuRAND, CuPy, PyTorch, JAX and CUDA C, in float64.

Each time is the best of several calls after a warm-up, from Python until the device is idle.
"""

import argparse
import functools
import math
import os
import timeit
import warnings

import cupy
import jax
import torch
from scipy import stats

import fastmc

from .. import simulation_models, simulation_peers
from .gpu_peers import CUDA_MODELS, compile_cuda_model

_PATH_COUNT, _JAX_PATH_COUNT = 2**24, 2**22
_POINT_COUNT = 2**28
# The arguments of each method, and its name in PyTorch's `Tensor` or `distributions`, and in JAX.
_DRAWS = {
    "random": ((), "uniform_", "uniform"),
    "standard_normal": ((), "normal_", "normal"),
    "standard_exponential": ((), "exponential_", "exponential"),
    "standard_gamma": ((2.5,), "Gamma", "gamma"),
    "beta": ((2.0, 5.0), "Beta", "beta"),
    "poisson": ((100.0,), "Poisson", "poisson"),
}
_MAX_JAX_REJECTION_SIZE = 2**26  # its rejection samplers need too much memory for more


def _measure_seconds(call, repeat_count=5):
    def call_and_wait():
        result = call()
        jax.block_until_ready(result) if isinstance(result, jax.Array) else synchronize()

    synchronize = cupy.cuda.runtime.deviceSynchronize
    call_and_wait()
    return min(timeit.repeat(call_and_wait, repeat=repeat_count, number=1))


def _make_torch_call(name, parameters, size):
    if not parameters:
        return lambda: getattr(torch.empty(size, dtype=torch.float64, device="cuda"), name)()
    values = torch.tensor([*parameters, *[1.0] * (name == "Gamma")], dtype=torch.float64).cuda()
    return functools.partial(getattr(torch.distributions, name)(*values).sample, (size,))


def _measure_draws(method, size):
    """Return each library's picoseconds per value."""
    parameters, torch_name, jax_name = _DRAWS[method]
    legacy_name = "random_sample" if method == "random" else method
    methods = {
        "fastmc": getattr(fastmc.random.default_rng(1, device="cuda"), method),
        "cuRAND": getattr(cupy.random.RandomState(1), legacy_name),
        "CuPy": getattr(cupy.random.default_rng(1), method),
    }
    calls = {k: (functools.partial(m, *parameters, size=size), size) for k, m in methods.items()}
    calls["PyTorch"] = _make_torch_call(torch_name, parameters, size), size
    jax_size = min(size, _MAX_JAX_REJECTION_SIZE) if parameters else size
    draw = jax.jit(lambda key: getattr(jax.random, jax_name)(key, *parameters, (jax_size,)))
    calls["JAX"] = functools.partial(draw, jax.random.key(1)), jax_size
    repeat_count = 3 if size > 10**6 else 30
    return {k: _measure_seconds(c, repeat_count) / count * 1e12 for k, (c, count) in calls.items()}


def print_draws():
    out = cupy.empty(2**28)
    print(f"Filling memory: {_measure_seconds(lambda: out.fill(1)) / out.size * 1e12:.2f} ps")
    for size in 2**28, 10**6:
        print(f"\n| ps per value, of {size} | fastmc | cuRAND | CuPy | PyTorch | JAX | Ratio |")
        for method in _DRAWS:
            own, *peers = _measure_draws(method, size).values()
            cells = " | ".join(f"{value:.1f}" for value in (own, *peers, min(peers) / own))
            print(f"| {method} | {cells} |", flush=True)


def _format_ratios(seconds, *peer_seconds):
    return " | ".join(f"{peer / seconds:.2f}" if peer else "" for peer in peer_seconds)


def print_simulations():
    print("\n| Model | ns per path | Over JAX | Over CUDA C |")
    for model in simulation_models.PATH_COUNTS:
        name, jax_seconds, cuda_seconds = model.__name__, None, None
        run = functools.partial(fastmc.simulate, model, _PATH_COUNT, device="cuda", rng=1)
        seconds = _measure_seconds(run) / _PATH_COUNT
        if peer := simulation_peers.MODELS.get(name):
            call = simulation_peers.make_jax_call(peer, _JAX_PATH_COUNT, _JAX_PATH_COUNT)
            jax_seconds = _measure_seconds(call, 2) / _JAX_PATH_COUNT
        if name in CUDA_MODELS:
            call, mean = compile_cuda_model(name, _PATH_COUNT), run()._mean
            assert abs(call()[0] - mean.value) < 8 * mean.stderr, f"{name} differs in CUDA C"
            cuda_seconds = _measure_seconds(call) / _PATH_COUNT
        ratios = _format_ratios(seconds, jax_seconds, cuda_seconds)
        print(f"| {name} | {seconds * 1e9:.3f} | {ratios} |", flush=True)


def _estimate_normal_mean(xp, key):
    values = xp.cos(jax.random.normal(key, (_POINT_COUNT,)))
    return xp.array([values.mean(), (values * values).mean()])


def _estimate_weighted_mean(xp, key):
    x = 2.0 * jax.random.normal(key, (_POINT_COUNT,))
    weights = xp.exp(x * x / 8 - x**4)
    terms = weights * x * x
    return xp.array(
        [each.sum() for each in (weights, terms, weights**2, terms**2, terms * weights)]
    )


def print_estimates():
    jobs = {
        "cos(x) under a normal": (math.cos, stats.norm(), {}, _estimate_normal_mean),
        "Self-normalized importance sampling": (
            lambda x: x * x,
            lambda x: -(x**4),
            {"proposal": stats.norm(0, 2), "log": True},
            _estimate_weighted_mean,
        ),
    }
    print("\n| Estimate | ps per point | Over JAX |")
    for name, (f, target, options, peer) in jobs.items():
        options |= {"n": _POINT_COUNT, "device": "cuda", "rng": 1}
        seconds = _measure_seconds(functools.partial(fastmc.expectation, f, target, **options))
        call = functools.partial(jax.jit(functools.partial(peer, jax.numpy)), jax.random.key(1))
        ratio = _format_ratios(seconds, _measure_seconds(call))
        print(f"| {name} | {seconds / _POINT_COUNT * 1e12:.1f} | {ratio} |", flush=True)


def main():
    tables = {"draws": print_draws, "simulations": print_simulations, "estimates": print_estimates}
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.studies.gpu")
    parser.add_argument("tables", nargs="*", help=f"any of {list(tables)}; by default all")
    names = parser.parse_args().tables or tables
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", fastmc.ReliabilityWarning)
    print(
        torch.cuda.get_device_name(), *(f"{m.__name__} {m.__version__}" for m in (cupy, torch, jax))
    )
    for name in names:
        tables[name]()


if __name__ == "__main__":
    main()
