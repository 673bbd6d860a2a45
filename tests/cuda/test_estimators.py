"""`expectation` and `integrate` on a device give the CPU's estimates."""

import math
import warnings

import numpy as np
import pytest
from scipy import special, stats

import fastmc
from fastmc._estimators import device_blocks
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator
from fastmc._estimators.mean import make_estimator_spec
from fastmc._execution.tile_abi import TILE_DEFINITIONS
from fastmc._tiles.combinators import make_uniform_sampler
from fastmc._tiles.pointwise import POINTWISE_FUNCTIONS
from tests.cuda.comparison import assert_same_estimate


def square(x):
    return x * x


def bell(x):
    return np.exp(-(x @ x))


def peak(x):
    return 1 / (0.01 + (x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2)


def truncated_density(x):
    return math.exp(-x) if x > 0 else 0.0


_NORMAL_2D = stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]])
_T_2D = stats.multivariate_t([0, 0], df=5)
_EXPECTATIONS = {
    "builtin": (square, stats.gamma(2.5, scale=2), {}),
    "tiny": (square, stats.gamma(2.5, scale=2), {"n": 5}),
    "discrete": (square, stats.poisson(4), {}),
    "indicator": (lambda x: x > 0.5, stats.norm(), {}),
    "table": (square, lambda x: math.exp(-(abs(x) ** 3)), {}),
    "product": (bell, [stats.norm(), stats.expon(), stats.t(7)], {}),
    "elliptical": (bell, _T_2D, {}),
    "outputs": (lambda x: [x[0], x[1], x[0] * x[1]], _NORMAL_2D, {}),
    "many outputs": (lambda x: np.cos(x * np.arange(1, 18)), stats.norm(), {"n": 17_000}),
    "weighted": (bell, _NORMAL_2D, {"proposal": _T_2D}),
    "weighted product": (bell, _NORMAL_2D, {"proposal": [stats.t(3), stats.t(3)]}),
    "masked": (lambda x: [math.sqrt(x), x], truncated_density, {"proposal": stats.t(3)}),
    "sobol": (bell, _NORMAL_2D, {"method": "sobol"}),
    "weighted sobol": (bell, _NORMAL_2D, {"method": "sobol", "proposal": [stats.cauchy()] * 2}),
    "pole": (lambda x: abs(x) ** -0.7, stats.norm(), {}),
    "rare event": (lambda x: x > 7, stats.norm(), {}),
    "tolerance": (square, stats.gamma(2.5, scale=2), {"n": None, "rtol": 7e-3}),
}
_INTEGRALS = {
    "plain": (peak, [0, 0], [1, 1], {"method": "plain"}),
    "sobol": (peak, [0, 0], [1, 1], {"method": "sobol"}),
    "small sobol": (peak, [0, 0], [1, 1], {"method": "sobol", "n": 140}),
    "vegas": (peak, [0, 0], [1, 1], {"method": "vegas"}),
    "auto": (peak, [0, 0], [1, 1], {"n": 10**5}),
    "unbounded": (bell, [-np.inf] * 3, [np.inf, 1, np.inf], {"n": 10**5}),
    "pole": (lambda x: math.log(x) / math.sqrt(x), 0, 1, {}),
    "hidden peak": (lambda x: x + np.exp(-1e12 * (x - 0.3) ** 2) * 1e6, 0, 1, {}),
    "proposal": (math.cos, 0, 2, {"proposal": stats.norm(1, 2), "method": "plain"}),
}


def assert_same_on_both(device, estimate, *arguments, **options):
    """A GPU also runs 300 times as many points, for which `integrate` may use other methods."""
    options = {"n": 20_011} | options
    sizes = [options.pop("n")]
    if device.xp is not np and sizes[0]:
        sizes.append(300 * sizes[0])
    for n in sizes:
        results = []
        for name in "cuda", "cpu":
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                results.append(estimate(*arguments, **options, n=n, rng=4, device=name))
            results.append([str(warning.message) for warning in caught])
        assert_same_estimate(*results[::2])
        assert results[1] == results[3]


@pytest.mark.parametrize("name", _EXPECTATIONS)
def test_expectation_gives_the_bits_of_the_cpu(device, name):
    *arguments, options = _EXPECTATIONS[name]
    assert_same_on_both(device, fastmc.expectation, *arguments, **options)


@pytest.mark.parametrize("name", _INTEGRALS)
def test_integral_gives_the_bits_of_the_cpu(device, name):
    *arguments, options = _INTEGRALS[name]
    assert_same_on_both(device, fastmc.integrate, *arguments, **options)


@pytest.mark.parametrize("f", [lambda x: 1 / x, lambda x: math.floor(3 * x)])
def test_largest_terms_are_those_of_the_cpu(device, f, monkeypatch):
    monkeypatch.setattr(device_blocks, "_FIRST_BATCH_POINTS", 8192)
    points = np.linspace(0.1, 0.9, 32)
    source, n, k = make_uniform_sampler(), 50_000, 21
    spec = make_estimator_spec(
        f, source, Weighting.NONE, (), lambda: points, args=(), vectorized=False
    )
    actual, expected = (Accumulator(spec, (np.uint64(1), np.uint64(2)), n, k - 1) for _ in range(2))
    list(actual.iterate_batches(n, device_blocks.DeviceBlocks(device, actual).compute_batches))
    expected.advance(n)
    np.testing.assert_array_equal(*(np.sort(a.get_top_logs(0))[-k:] for a in (actual, expected)))
    np.testing.assert_array_equal(actual.history, expected.history)


def test_rare_invalid_point_raises_the_error_of_the_cpu(device):
    messages = []
    for name in "cuda", "cpu":
        with pytest.raises(ValueError, match=r"nonnegative|domain") as raised:
            fastmc.expectation(
                lambda x: math.sqrt(x + 3.5), stats.norm(), device=name, rng=1, n=30_000
            )
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("f", "target", "options", "message"),
    [
        (lambda x: special.struve(1, x), stats.norm(), {}, r"host call.*line \d+: struve"),
        (lambda x: len(repr(x)), stats.norm(), {}, r"f is not compiled.*line \d+"),
        (np.cos, stats.norm(), {"vectorized": True}, "vectorized=True"),
        (square, stats.Mixture([stats.Normal(), stats.Normal(mu=3)]), {}, "sampler of a mixture"),
        (square, stats.norminvgauss(2, 1), {}, "SciPy's own sampler"),
    ],
)
def test_function_without_gpu_form_is_refused(device, f, target, options, message):
    with pytest.raises(NotImplementedError, match=message):
        fastmc.expectation(f, target, n=1000, device="cuda", rng=1, **options)


def test_pointwise_functions_exist():
    fastmc.integrate, fastmc.from_ppf  # noqa: B018  (imports their modules)
    names = {f"{emit.__module__}.{emit.__name__}" for emit, _ in TILE_DEFINITIONS.values()}
    assert names >= POINTWISE_FUNCTIONS
