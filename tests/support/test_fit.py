"""The statistical assertions must reject samplers that are slightly distorted."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tests.support import fit

NORMALS = np.random.default_rng(0).standard_normal(10**6)


@pytest.mark.parametrize("distribution", [stats.norm(), SimpleNamespace(cdf=stats.norm.cdf)])
def test_assert_follows_rejects_small_distortions(distribution):
    fit.assert_follows(NORMALS, distribution)
    for distorted in (
        NORMALS + 0.02,
        NORMALS * 1.02,
        np.clip(NORMALS, -3.5, 9),
        np.where(NORMALS > 4, np.nan, NORMALS),
    ):
        with pytest.raises(AssertionError):
            fit.assert_follows(distorted, distribution)


def test_assert_follows_rejects_outliers_and_a_wrong_poisson_mean():
    with pytest.raises(AssertionError):
        fit.assert_follows(np.append(NORMALS, [7] * 12), stats.norm())
    counts = np.random.default_rng(0).poisson(3, 10**6)
    fit.assert_follows(counts, stats.poisson(3))
    with pytest.raises(AssertionError):
        fit.assert_follows(counts, stats.poisson(3.03))


def test_assert_mean_assert_independent_and_assert_covers():
    fit.assert_mean(NORMALS, 0)
    fit.assert_independent(NORMALS[::2], NORMALS[1::2])
    fit.assert_covers(SimpleNamespace(value=1.0, stderr=0.1), 1.5)
    with pytest.raises(AssertionError):
        fit.assert_mean(NORMALS, 0.01)
    with pytest.raises(AssertionError):
        fit.assert_independent(NORMALS[::2], NORMALS[1::2] * (1 + 0.05 * abs(NORMALS[::2])))
    with pytest.raises(AssertionError):
        fit.assert_covers(SimpleNamespace(value=1.0, stderr=0.1), 1.7)
