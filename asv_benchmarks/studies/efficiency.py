"""Compare the accuracy per second of `integrate`, `smc` and `metropolis` with their peers'.

The argument ``integrate`` skips the other two.
"""

import functools
import math
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, stats

import fastmc

from . import time_call

RUN_COUNTS = {1000: 200, 10**6: 12}  # of `integrate`, for each number of points


class _IntegrationCase(NamedTuple):
    f: Callable
    limits: tuple
    exact: float
    vectorized: Callable
    peer_limits: tuple


def measure_efficiency(estimate, exact, run_count):
    """Return 1 / (mean squared error x seconds), after one untimed run that compiles."""
    estimate(0)
    values, seconds = zip(
        *(time_call(estimate, seed) for seed in range(1, run_count + 1)), strict=True
    )
    # The lower bound is the rounding error, which keeps the result finite.
    mean_squared_error = max(np.mean((np.array(values) - exact) ** 2), (exact * 2.0**-52) ** 2)
    return 1 / (mean_squared_error * min(seconds))


def _integrate_with_fastmc(case, n, seed):
    return fastmc.integrate(case.f, *case.limits, n=n, rng=seed).value


def _integrate_with_vegas(case, n, seed):
    import vegas

    f = vegas.lbatchintegrand(case.vectorized)
    uniforms = np.random.default_rng(seed).random
    integrator = vegas.Integrator(np.transpose(case.peer_limits), ran_array_generator=uniforms)
    integrator(f, nitn=5, neval=n // 10)
    return integrator(f, nitn=5, neval=n // 10, adapt=False).mean


def _integrate_with_qmc_quad(case, n, seed):
    """Use the power of two of points that is nearest to `n`, as Sobol points need."""
    engine = stats.qmc.Sobol(len(case.peer_limits[0]), rng=seed)
    size = 2 ** round(math.log2(n / 8))
    return integrate.qmc_quad(
        lambda x: case.vectorized(x.T), *case.peer_limits, n_points=size, qrng=engine
    ).integral


def _make_integration_cases():
    from tests.support.genz import FAMILIES, diagonal_peaks, genz
    from tests.support.physics_integrals import SCALES, THERMAL_FREQUENCY
    from tests.support.poles import POLES

    cubes = {f"{name}, d = {d}": genz(name, d, seed=7) for name in FAMILIES for d in (2, 5, 10)}
    cubes["three peaks, d = 8"] = diagonal_peaks()
    cases = {
        name: _IntegrationCase(cube.f, cube.limits, cube.exact, cube.vectorized, cube.limits)
        for name, cube in cubes.items()
    }
    for name in "Planck in hertz", "Planck above a threshold", "x**-0.7", "x**-0.9":
        f, (low, high), exact = (SCALES | POLES)[name]
        peer_limits = [low], [min(high, 50 * THERMAL_FREQUENCY)]  # the peers need finite limits
        cases[name] = _IntegrationCase(
            f, (low, high), exact, lambda x, f=f: f(x[..., 0]), peer_limits
        )
    return cases


def compare_integrators(n, run_count):
    methods = _integrate_with_fastmc, _integrate_with_vegas, _integrate_with_qmc_quad
    ratios = []
    for name, case in _make_integration_cases().items():
        fastmc_efficiency, *peer_efficiencies = (
            measure_efficiency(functools.partial(method, case, n), case.exact, run_count)
            for method in methods
        )
        ratios.append(fastmc_efficiency / max(peer_efficiencies))
        best_peer = ("vegas", "qmc_quad")[np.argmax(peer_efficiencies)]
        print(f"| integrate, n = {n}: {name} | {best_peer} | {ratios[-1]:.3g} |")
    print(f"| integrate, n = {n}: geometric mean | | {statistics.geometric_mean(ratios):.3g} |")


def compare_smc(d):
    import particles
    from particles import distributions, smc_samplers

    class Model(smc_samplers.StaticModel):
        def loglik(self, theta, t=None):
            return -0.5 * ((theta["x"] - 1) ** 2).sum(axis=1)

    def run_peer(seed):
        np.random.seed(seed)
        prior = distributions.StructDist({"x": distributions.MvNormal(cov=np.eye(d))})
        tempering = smc_samplers.AdaptiveTempering(Model(prior=prior), len_chain=50)
        sampler = particles.SMC(fk=tempering, N=200)
        sampler.run()
        return sampler.logLt

    prior = [stats.norm()] * d

    def run_fastmc(seed):
        posterior = fastmc.smc(lambda x: -0.5 * ((x - 1) ** 2).sum(), prior, 10_000, rng=seed)
        return posterior.log_evidence.value

    exact = -d * (0.25 + math.log(2) / 2)
    ratio = measure_efficiency(run_fastmc, exact, 16) / measure_efficiency(run_peer, exact, 16)
    print(f"| smc: conjugate evidence, d = {d} | particles | {ratio:.3g} |")


def _banana_logpdf(x):
    return -0.5 * (x[..., 0] ** 2 / 4 + (x[..., 1] - x[..., 0] ** 2 / 4) ** 2)


def _correlated_normal_logpdf(x):
    return -0.5 * (x[..., 0] ** 2 + 10 * ((x[..., 1:] - 0.9 * x[..., :-1]) ** 2).sum(axis=-1))


def compare_mcmc(name, target, d):
    import emcee
    from arviz_stats.base import array_stats

    initial = np.random.default_rng(0).normal(size=(64, d))

    def run_peer():
        sampler = emcee.EnsembleSampler(len(initial), d, target, vectorize=True)
        sampler.run_mcmc(initial, 6000)
        return sampler.get_chain(discard=1000).swapaxes(0, 1)

    def run_fastmc():
        return fastmc.metropolis(target, initial, 5000, log=True, rng=1).samples

    def measure_ess_per_second(sample):
        draws, seconds = time_call(sample)
        return min(array_stats.ess(draws[..., j]) for j in range(d)) / seconds

    run_fastmc()
    ratio = measure_ess_per_second(run_fastmc) / measure_ess_per_second(run_peer)
    print(f"| metropolis: {name}, d = {d} | emcee | {ratio:.3g} |")


if __name__ == "__main__":
    fastmc.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("| Job | Best peer | Efficiency over that peer |\n|---|---|--:|")
    for n, run_count in RUN_COUNTS.items():
        compare_integrators(n, run_count)
    if sys.argv[1:] == ["integrate"]:
        sys.exit()
    compare_smc(10)
    compare_smc(30)
    compare_mcmc("banana", _banana_logpdf, 2)
    compare_mcmc("correlated normal", _correlated_normal_logpdf, 10)
