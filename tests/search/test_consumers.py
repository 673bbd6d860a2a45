"""`from_pdf` and the bound of `rejection_sample` use the search."""

import math

import numpy as np
import pytest
from scipy import special, stats

from fastmc import from_pdf, rejection_sample
from tests.support.hidden_mass import normal_pdf


@pytest.mark.parametrize(
    ("density", "keywords"),
    [
        (lambda x: stats.skewnorm.pdf(x, 2) + stats.skewnorm.pdf(x, 2, 5000), {}),
        (lambda x: normal_pdf(x) + 3 * normal_pdf(3 * x + 7, 1e5, 1e-3), {}),
        (lambda x: normal_pdf(x) + (1e6 if abs(2 * x - 777) < 1e-6 else 0), {}),
        (lambda x: np.exp(-((x * (x / 4000 - 1)) ** 2) / 2), {}),
        (lambda x: np.logaddexp(-x * x / 2, -((x / 1e4 - 3e3) ** 2) * 5e7), {"log": True}),
        (lambda x: normal_pdf(x) + special.voigt_profile(x - 3000.0, 0.01, 1e-12), {}),
        (
            lambda x: stats.gamma.pdf(x, 3) + stats.lognorm.pdf(x / 7, 1e-4, scale=1e8) / 7,
            {"support": (0, math.inf)},
        ),
    ],
)
def test_from_pdf_finds_the_distant_half(density, keywords):
    assert from_pdf(density, **keywords).cdf(100) == pytest.approx(0.5, abs=1e-6)


def test_from_pdf_finds_a_spike_whose_location_is_not_a_constant():
    distribution = from_pdf(lambda x: 1 + 2 * x * normal_pdf(x * x, 0.1, 1e-8), (0, 1))
    assert distribution.cdf(0.5) == pytest.approx(0.75, abs=1e-8)


def test_from_pdf_finds_a_lone_peak_that_underflows_elsewhere():
    assert from_pdf(lambda x: math.exp(-((x / 3 - 1e9) ** 2))).ppf(0.5) == pytest.approx(
        3e9, abs=0.01
    )


@pytest.mark.parametrize(
    ("target", "proposal"),
    [
        (lambda x: normal_pdf(x) + normal_pdf(x, 20), stats.norm(0, 2)),
        (lambda x: np.prod(normal_pdf(x)) + np.prod(normal_pdf(x, -15)), [stats.norm(0, 2)] * 3),
        (lambda x: normal_pdf(x) + (30 < x < 31), stats.norm(0, 2)),
    ],
)
def test_rejection_refuses_a_mode_that_the_proposal_misses(target, proposal):
    with pytest.raises(ValueError, match="no usable bound"):
        rejection_sample(target, proposal, 10**4, rng=1)
    with pytest.raises(ValueError, match=r"bound=20\.0 is too low"):
        rejection_sample(target, proposal, 10**4, bound=20, rng=1)


def test_rejection_bound_includes_a_spike():
    result = rejection_sample(lambda x: 1 + normal_pdf(x, 0.3, 2e-5), stats.uniform(), 400, rng=1)
    assert result.bound == pytest.approx(normal_pdf(0, 0, 2e-5), rel=0.03)
    assert np.mean(abs(result.samples - 0.3) < 1e-3) == pytest.approx(0.5, abs=0.1)


def test_rejection_ignores_a_mode_of_negligible_mass():
    def target(x):
        return normal_pdf(x) + 1e-15 * normal_pdf(x, 20)

    assert rejection_sample(target, stats.norm(0, 2), 100, rng=1).bound < 2.1
