"""`from_ppf`: sampling, and the CDF and density that it derives from a quantile function."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastmc
from fastmc import from_ppf
from fastmc.random import default_rng
from tests.support import fit


def exponential_ppf(u, rate=1.0):
    return -math.log1p(-u) / rate


@pytest.mark.parametrize("make_generator", [default_rng, np.random.default_rng])
def test_draws_follow_the_distribution(make_generator):
    fit.assert_follows(
        from_ppf(exponential_ppf, args=(2,)).sample(1e6, rng=make_generator(1)), stats.expon(0, 0.5)
    )


def test_draws_are_independent_of_batch_size_and_thread_count(on_threads):
    distribution = from_ppf(exponential_ppf)
    rng = default_rng(1)
    batched = np.hstack([distribution.sample(n, rng=rng) for n in (None, 0, 5, 9000, None, 50_001)])
    for unbatched in on_threads(lambda: distribution.sample(batched.size, rng=1)):
        assert_array_equal(unbatched, batched)


@pytest.mark.parametrize(
    ("ppf", "reference"),
    [
        (exponential_ppf, stats.expon()),
        (lambda u: 1000 + special.ndtri(u), stats.norm(1000)),
        (lambda u: 5 + math.sqrt(u), stats.beta(2, 1, 5)),
        (stats.gamma(0.5).ppf, stats.gamma(0.5)),
    ],
)
def test_cdf_and_pdf_are_recovered(ppf, reference):
    distribution = from_ppf(ppf)
    x = reference.ppf([1e-6, 0.01, 0.2999999, 0.3, 0.5, 0.9, 1 - 1e-6])
    assert_allclose(distribution.cdf(x), reference.cdf(x), rtol=1e-9)
    assert_allclose(distribution.pdf(x), reference.pdf(x), rtol=1e-6)
    assert_array_equal(distribution.cdf([-np.inf, np.nan, np.inf]), [0, np.nan, 1])
    assert_array_equal(distribution.pdf([-1e9, np.nan, np.inf]), [0, np.nan, 0])


def test_gap_has_zero_density_and_weights_are_exact():
    gapped = from_ppf(lambda u: u if u < 0.25 else u + 10)
    assert_allclose(gapped.pdf([0.2499999, 5, 10.2500001]), [1, 0, 1])
    sample = fastmc.importance_sample(
        lambda x: 0 < x < 0.25 or 10.25 < x < 11, gapped, 10**6, rng=1
    )
    assert_allclose(sample.log_weights, 0, atol=1e-6)


def test_atom_can_be_sampled_but_has_no_density():
    clipped = from_ppf(lambda u: max(u, 0.5))
    fit.assert_mean(clipped.sample(10**5, rng=1), 0.625)
    with pytest.raises(ValueError, match=r"atom"):
        fastmc.importance_sample(lambda x: 1.0, clipped, 10, rng=1)


def test_changed_closure_is_detected_and_lambdas_pickle():
    scale = 1.0
    distribution = from_ppf(lambda u: scale * u)
    scale = 4.0
    assert distribution.ppf(0.5) == 2
    assert pickle.loads(pickle.dumps(distribution)).ppf([0.25]).tolist() == [1]


def test_invalid_ppf_raises_and_preserves_generator_state():
    with pytest.raises(ValueError, match="never decrease"):
        from_ppf(lambda u: -math.log(u))
    with pytest.raises(ValueError, match=r"u must lie in \[0, 1\], got 1.5 at index 1"):
        from_ppf(exponential_ppf).ppf([0.5, 1.5])
    rng = default_rng(1)
    partly_undefined = from_ppf(lambda u: math.nan if 0.5001 < u < 0.5009 else u)
    for size in 8000, 10**5:
        with pytest.raises(ValueError, match="ppf returned nan"):
            partly_undefined.sample(size, rng=rng)
    assert rng.random() == default_rng(1).random()
