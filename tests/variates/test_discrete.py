"""The discrete samplers, over the whole range of each parameter."""

import enum
import functools
import itertools
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmc._simd import FLOAT, INT, to_float, where
from fastmc._variates.algorithms.cornish_fisher import LOG_ENVELOPE
from fastmc._variates.algorithms.sequential_search import MAX_SEARCH_MEAN
from fastmc._variates.discrete import binomial, hypergeometric, poisson, zipf
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats
from fastmc.random import default_rng
from tests.support import discrete_distributions, fit
from tests.support.fixed_words import generator_of_words
from tests.support.parity import assert_like_numpy
from tests.variates.cases.discrete import REGIMES

NEAR_ZERO = [5e-324, 1e-310, 1e-300, 1e-30]
NEAR_ONE = [1 - 1e-3, 1 - 1e-9, 1 - 2.0**-53]
PROBABILITIES = [0.0, *NEAR_ZERO, 3e-19, 1e-17, 1e-9, 1e-3, 0.3, 0.5, 0.6, *NEAR_ONE, 1.0]
TRIAL_COUNTS = [0, 1, 2, 17, 60, 1000, 10**9 - 1, 2**53 + 1, 2**63 - 1]


def draw_from_spec(spec, parameters, size=None, seed=0):
    return default_rng(seed)._draw(spec, parameters, size, None, None)


def draw_values(method, parameters, size, seed=1):
    if method == "hypergeometric" and parameters[2]:
        return draw_from_spec(hypergeometric.LEGACY_HYPERGEOMETRIC, parameters, size, seed)
    return getattr(default_rng(seed), method)(*parameters, size)


PARAMETER_GRIDS = {
    "poisson": [(lam,) for lam in [0.0, *NEAR_ZERO, *np.geomspace(1e-6, poisson.MAX_LAMBDA, 40)]],
    "binomial": list(itertools.product(TRIAL_COUNTS, PROBABILITIES)),
    "hypergeometric": [
        (good, bad, sample)
        for good, bad in itertools.product([0, 1, 17, 60, 10**9 - 1, 2**63 - 1], repeat=2)
        for sample in {1, 30, (good + bad) // 3, (good + bad) // 2, good + bad - 20, good + bad}
        if 0 <= sample <= min(good + bad, 2**63 - 1)
    ],
    "geometric": [(p,) for p in [*np.geomspace(5e-18, 1, 30), *NEAR_ONE]],
    "negative_binomial": [
        *itertools.product([*NEAR_ZERO, 1e-3, 1.0, 30.0], [1e-16, 1e-6, 0.1, 0.6, *NEAR_ONE, 1.0]),
        *[(1e-300, 1e-160), (1e-3, 6e-18), (1e9, 1 - 1e-9), (1e17, 1 - 2.0**-53)],
    ],
    "logseries": [(p,) for p in [*PROBABILITIES[:-1], *(1 - np.geomspace(1e-15, 0.1, 15))]],
    "zipf": [(a,) for a in [*(1 + np.geomspace(2.0**-52, 200, 40)), 5000.0, 1e308, math.inf]],
}


@pytest.mark.parametrize("method", PARAMETER_GRIDS)
def test_whole_range_of_the_parameters(method):
    for seed, parameters in enumerate(PARAMETER_GRIDS[method]):
        values = draw_values(method, parameters, 20_000, seed)
        distribution = getattr(discrete_distributions, method)(*parameters)
        low, high = distribution.support()
        assert low <= values.min() <= values.max() <= high, parameters
        if isinstance(distribution, discrete_distributions.Counts):  # a float would round the draws
            values = values - int(distribution.mean)
            distribution = distribution.centred
        fit.assert_follows(values, distribution)


@pytest.mark.parametrize(("n", "p"), [(1e12, 0.5), (1e18, 0.25), (1e30, 1 - 2.0**-40)])
def test_negative_binomial_with_a_huge_n(n, p):
    mean = n * (1 - p) / p
    values = default_rng(1).negative_binomial(n, p, 10**5)
    fit.assert_follows(values - int(mean), stats.norm(0, math.sqrt(mean / p)))


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("poisson", (1e16,)),
        ("poisson", (9e18,)),
        ("binomial", (2**62, 0.3)),
        ("binomial", (2**63 - 1, 1 - 1e-9)),
        ("hypergeometric", (2**62, 2**61, 2**60)),
        ("geometric", (1e-17,)),
        ("negative_binomial", (2.0, 1e-17)),
        ("logseries", (1 - 2.0**-53,)),
        ("zipf", (1.001,)),
    ],
)
def test_low_bits_of_huge_counts_are_uniform(method, parameters):
    values = draw_values(method, parameters, 10**6)
    values = values[values > min(2**53, np.median(values))]
    for shift in (0, 6):
        fit.assert_counts(np.bincount(values >> shift & 63, minlength=64), np.full(64, 1 / 64))


@pytest.mark.parametrize(
    ("method", "parameters", "value"),
    [
        ("geometric", (1,), 1),
        ("binomial", (0, 0.3), 0),
        ("binomial", (2**63 - 1, 1), 2**63 - 1),
        ("poisson", (0,), 0),
        ("zipf", (5000,), 1),
        ("logseries", (0,), 1),
        ("negative_binomial", (math.inf, 1), 0),
        ("hypergeometric", (0, 0, 0), 0),
    ],
)
def test_degenerate_distributions(method, parameters, value):
    assert set(draw_values(method, parameters, 10**4).tolist()) == {value}


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("geometric", (1e-18,)),
        ("geometric", ([0.5, 5e-324],)),
        ("negative_binomial", (1e19, 0.25)),
        ("negative_binomial", (1, 2e-18)),
        ("negative_binomial", (1e-6, 1e-20)),
        ("negative_binomial", (5e-324, 5e-324)),
        ("poisson", (np.nextafter(poisson.MAX_LAMBDA, math.inf),)),
    ],
)
def test_counts_beyond_int64_are_rejected_before_drawing(method, parameters):
    rng = default_rng(1)
    with pytest.raises(ValueError, match="int64"):
        getattr(rng, method)(*parameters)
    assert rng.random() == default_rng(1).random()


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        *[("poisson", (lam,)) for lam in (0.01, 27.99)],
        *[("binomial", pair) for pair in [(55, 0.5), (10**17, 3e-17)]],
        *[("hypergeometric", (good, 40, 20)) for good in (15, 16)],
        *[("hypergeometric", triple) for triple in [(20, 20, 20), (10**5, 10**9 - 1, 10**5)]],
    ],
)
def test_inversion_jumps_where_the_exact_cdf_does(method, parameters):
    total = 0.0
    checked_count = 0
    for k in range(70):
        total += discrete_distributions.exact_probability(method, parameters, k)
        if 1e-6 < total < 1 - 1e-6:
            rng = generator_of_words(*(int((total + gap) * 2**64) for gap in (-1e-13, 1e-13)))
            assert_array_equal(getattr(rng, method)(*parameters, 2), [k, k + 1])
            checked_count += 1
    assert checked_count


class Quantity(enum.IntEnum):
    """The internal values of a Cornish-Fisher sampler that `get_probe` exposes."""

    ACCEPTANCE = 0
    REJECTION_BOUND = 1
    OFFSET = 2
    MEAN_FLOOR_HIGH = 3
    MEAN_FLOOR_LOW = 4
    VARIANCE = 5


@functools.cache
def get_probe(method):
    """Return ``probe(quantity, z, *parameters)``, which evaluates a `Quantity` at the normal z."""
    module = {"poisson": poisson, "binomial": binomial, "hypergeometric": hypergeometric}[method]
    spec = getattr(module, method.upper())

    def emit_quantity(bits, quantity, z, *parameters):
        proposal, *pmf_parameters = module._prepare_rejection(*spec.prepare(*parameters))
        values = [
            module._rejection_sampler.compute_acceptance(z, proposal, *pmf_parameters),
            proposal.compute_rejection_bound(z) / proposal.variance,
            proposal.compute_offset(z),
            to_float(proposal.mean_floor >> 32),
            to_float(proposal.mean_floor & 2**32 - 1),
            proposal.variance,
        ]
        return sum(where(quantity == i, value, 0.0) for i, value in enumerate(values))

    parameters = {"quantity": INT, "z": FLOAT, **spec.parameters}
    probe = SamplerSpec(f"probe_{method}", emit_quantity, parameters)
    return lambda quantity, *values: draw_from_spec(probe, (int(quantity), *values))


def make_rejection_parameters(method):
    """Return a grid of parameters that is dense at the smallest means and the extreme shapes."""
    means = MAX_SEARCH_MEAN * np.append(np.linspace(1, 1.1, 12), np.geomspace(1.2, 1e7, 12))
    if method == "poisson":
        return (means,)
    fractions = [0.5, 0.49, 0.45, 0.4, 0.3, 0.2, 0.1, 0.01, 1e-4]
    if method == "binomial":
        mean, p = map(np.ravel, np.meshgrid(means, fractions))
        return np.ceil(mean / p).astype(int), p
    mean, p, f = map(np.ravel, np.meshgrid(means[::2], fractions, fractions))
    good, sample = np.ceil(mean / f).astype(int), np.ceil(mean / p).astype(int)
    return good, np.maximum((mean / p / f).astype(int) - good, good), sample


@pytest.mark.parametrize("method", ["poisson", "binomial", "hypergeometric"])
def test_the_envelope_dominates_the_target_and_the_squeeze_is_below_it(method):
    z = np.append(np.linspace(-5, 5, 2001), np.linspace(-40, 40, 801))
    parameters = [column[:, None] for column in make_rejection_parameters(method)]
    acceptance = np.nan_to_num(get_probe(method)(Quantity.ACCEPTANCE, z, *parameters))
    rejection_bound = get_probe(method)(Quantity.REJECTION_BOUND, z, *parameters)
    assert acceptance.max() <= 1
    assert (acceptance >= 1 - rejection_bound).all()


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        *[("poisson", (lam,)) for lam in (28.0, 1234.5, 1e18)],
        *[("binomial", pair) for pair in [(56, 0.5), (300, 0.1), (2**62 + 12345, 0.3)]],
        ("hypergeometric", (56, 56, 56)),
        ("hypergeometric", (300, 900, 500)),
        ("hypergeometric", (2**61 + 123, 2**63 - 1, 2**62 + 77)),
    ],
)
def test_accepted_normals_integrate_to_the_exact_probabilities(method, parameters):
    def evaluate(quantity, z):
        return get_probe(method)(quantity, np.atleast_1d(z), *parameters)

    mean_floor = int(evaluate(Quantity.MEAN_FLOOR_HIGH, 0.0)[0]) * 2**32
    mean_floor += int(evaluate(Quantity.MEAN_FLOOR_LOW, 0.0)[0])
    variance = evaluate(Quantity.VARIANCE, 0.0)[0]
    offsets = np.unique(np.rint(evaluate(Quantity.OFFSET, np.linspace(-9, 9, 37))))
    distribution = getattr(discrete_distributions, method)(*parameters)
    offsets = offsets[
        (distribution.low <= mean_floor + offsets) & (mean_floor + offsets <= distribution.high)
    ]
    exact = [
        discrete_distributions.exact_probability(method, parameters, mean_floor + int(j))
        for j in offsets
    ]

    # Solve the proposal's quadratic for each cell's start and width, without cancellation.
    sd = math.sqrt(variance)
    at_zero = evaluate(Quantity.OFFSET, 0.0)[0]
    q = float(distribution.mean - mean_floor) - at_zero
    slopes = [np.sqrt(variance + 4 * q * (offsets + end - at_zero)) for end in (-0.5, 0.5)]
    start = 2 * (offsets - 0.5 - at_zero) / (sd + slopes[0])
    width = 2 / sum(slopes)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    z = start[:, None] + width[:, None] * (nodes + 1) / 2
    mass = (evaluate(Quantity.ACCEPTANCE, z) * stats.norm.pdf(z)) @ weights * width / 2
    assert_allclose(mass * math.exp(LOG_ENVELOPE / variance), exact, rtol=1e-11)


def test_zipf_acceptance_is_exact_and_within_its_squeeze():
    probe = SamplerSpec(
        "probe_zipf", lambda bits, k, s: zipf._compute_acceptance(k, s), declare_floats("k", "s")
    )
    for a, k in itertools.product([1 + 2.0**-52, 1.5, 2, 7, 128], [2, 3, 10, 10**4, 2**62]):
        actual = draw_from_spec(probe, (k, a - 1))
        with mpmath.workdps(150):
            s, x = mpmath.mpf(a) - 1, mpmath.mpf(k)
            exact = s * x ** (-s - 1) / ((x - 0.5) ** -s - (x + 0.5) ** -s)
            assert exact >= 1 - (s + 1) * (s + 2) / (24 * (x * x - 0.25))
        assert actual == pytest.approx(float(exact), rel=1e-13)


CALLS = {
    "poisson": "1; -0.0; -1; np.nan; np.inf; 1e19; 9.223372006484771e18; None; '1'; []; [[1, 2]]",
    "binomial": """
        10.5, .5; -.5, .5; -1, .5; 2**63, .5; np.nan, .5; np.uint64(3), .5; np.float32(4), .5;
        None, .5; [1.5], .5; np.ones(2), .5; np.ones(2, 'u8'), .5; pd.Series([3.0, 4.0]), .5;
        5, -0.0; 5, -0.1; 5, 1.1; 5, np.nan; 5, np.float32([.5, 1]); [5, -1], .5""",
    "hypergeometric": """
        1.5, 2, 1; 1, 1, 0; -1, 5, 1; 5, -1, 1; 1, 1, -1; 1, 1, 3; -5, 1, 1; 10**9, 1, 3;
        1, [10**9], 3; [1, 2], [[3], [4]], 2; [1, 2], [1, 2, 3], 1""",
    "negative_binomial": "np.nan, .5; 0, .5; np.inf, .5; 1, 0; 1, 1.1; 1, np.nan; [1, 2], 1",
    "geometric": "0; -1; 1.1; np.nan; [.5, 1]; pd.Series([.1])",
    "logseries": "-0.0; -0.1; 1; np.nan; [.5]",
    "zipf": "1; 0; np.nan; np.inf; [2, 3]",
}


@pytest.mark.parametrize("method", CALLS)
def test_arguments_are_handled_as_in_numpy(method):
    for parameters, size in itertools.product(CALLS[method].split(";"), [None, (), 0, (2, 2)]):
        assert_like_numpy(f"{method}({parameters}, size={size})")


@pytest.mark.parametrize("method", REGIMES)
def test_out_is_filled_and_returned(method):
    out = np.empty((3, 5), np.int64)
    parameters = REGIMES[method][0]
    assert getattr(default_rng(1), method)(*parameters, out=out) is out
    assert_array_equal(out, getattr(default_rng(1), method)(*parameters, (3, 5)))
