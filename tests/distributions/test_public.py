"""Properties that hold for a `Distribution` from every constructor."""

import math
import pickle

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import fastmc
from fastmc.random import default_rng

DISTRIBUTIONS = {
    "pdf": fastmc.from_pdf(lambda x: 1 / (1 + x * x)),
    "histogram": fastmc.from_histogram([1, 0, 2], [0, 1, 2, 4]),
    "indices": fastmc.from_weights(np.arange(500)),
    "values": fastmc.from_weights([1, 2, 3], np.float32([0.5, 7, 9])),
}


@pytest.fixture(params=[*DISTRIBUTIONS, "ppf"])
def distribution(request):
    return DISTRIBUTIONS.get(request.param) or fastmc.from_ppf(lambda u: -math.log1p(-u))


def test_pickle_round_trip_preserves_draws(distribution):
    copy = pickle.loads(pickle.dumps(distribution))
    assert (copy.sample(100, rng=1) == distribution.sample(100, rng=1)).all()
    assert repr(copy) == repr(distribution)


def test_draws_are_independent_of_batch_size_and_thread_count(distribution, on_threads):
    expected, *others = on_threads(lambda: distribution.sample(200_001, rng=5))
    rng = default_rng(5)
    parts = [distribution.sample(size, rng=rng) for size in (None, 0, 7, (3, 2), 199_987)]
    for draws in *others, np.concatenate([np.ravel(part) for part in parts]):
        assert (draws == expected).all()


def test_numpy_generator_provides_a_subkey(distribution):
    rng = np.random.default_rng(1)
    first, second = (distribution.sample(50, rng=rng) for _ in range(2))
    assert (first != second).any()
    for equivalent_rng in np.random.default_rng(1), default_rng(np.random.PCG64(1)):
        assert (first == distribution.sample(50, rng=equivalent_rng)).all()


def test_seed_and_its_generator_give_equal_draws(distribution):
    for seed in 5, np.int64(5), 2**128, [1, 2]:
        expected = distribution.sample(20, rng=default_rng(seed))
        assert (distribution.sample(20, rng=seed) == expected).all()
        assert distribution.sample(rng=seed) == expected[0]
        assert distribution.sample((), rng=seed).shape == ()
    assert (distribution.sample(100) != distribution.sample(100)).any()


@pytest.mark.parametrize("method", ["ppf", "cdf", "pdf", "logpdf"])
def test_methods_preserve_shape_and_propagate_nan(distribution, method):
    function = getattr(distribution, method)
    x = np.linspace(0, 1, 20_002)[1:-1].reshape(100, 200)
    x[3, 4] = math.nan
    expected = function(x)
    assert (np.isnan(expected) == np.isnan(x)).all()
    np.testing.assert_array_equal(function(x.T[::2]), expected.T[::2])
    assert function(x[50, 0]) == expected[50, 0]
    assert isinstance(function(0.5), float)
    assert function([]).shape == (0,)


@pytest.mark.parametrize("count", [1, 9, 30_000])
@pytest.mark.parametrize("probability", [-1e-300, 1.5, math.inf])
def test_ppf_rejects_probability_out_of_range(distribution, count, probability):
    with pytest.raises(ValueError, match=rf"u must lie in \[0, 1\].* at index {count - 1}"):
        distribution.ppf([0.5] * (count - 1) + [probability])


@numba.njit
def draw_compiled(distribution, rng):
    scalars = [distribution.sample(rng=rng) for _ in range(2000)]
    return np.array(scalars), distribution.sample((3, 400), rng=rng)


def test_compiled_and_python_draws_are_equal(distribution):
    rng = default_rng(2)
    scalars, block = draw_compiled(distribution, rng)
    draws = np.concatenate([scalars, block.ravel(), distribution.sample(5, rng=rng)])
    assert draws.dtype == distribution.sample(1).dtype
    assert (draws == distribution.sample(3205, rng=2)).all()


def test_distribution_as_constant_in_prange():
    table, ramp = DISTRIBUTIONS["pdf"], fastmc.from_ppf(math.sqrt)

    def simulate(out):
        for i in numba.prange(out.size):
            rng = fastmc.stream(3, i)
            out[i] = table.sample(rng=rng) + ramp.sample(rng=rng)
        return out

    assert (numba.njit(parallel=True)(simulate)(np.empty(50)) == simulate(np.empty(50))).all()


def test_compiled_code_raises_errors():
    with pytest.raises(TypingError, match="default_rng"):
        draw_compiled(DISTRIBUTIONS["pdf"], np.random.default_rng(1))
    factor = [1.0]
    quantile_distribution = fastmc.from_ppf(lambda u: u * factor[0])
    factor[0] = math.nan
    with pytest.raises(ValueError, match="ppf"):
        draw_compiled(quantile_distribution, default_rng(1))
