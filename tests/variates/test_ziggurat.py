"""The ziggurat tables, and the tails of the normal and exponential samplers."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from fastmc._variates.algorithms.ziggurat import LAYER_COUNT
from fastmc._variates.continuous.exponential import draw_standard_exponential
from fastmc._variates.continuous.normal import draw_standard_normal
from fastmc.random import default_rng
from tests.support import fit


@pytest.mark.parametrize(
    ("ziggurat", "power"), [(draw_standard_exponential, 1), (draw_standard_normal, 2)]
)
def test_layers_have_equal_areas_and_cover_the_density(ziggurat, power):
    widths, densities = ziggurat.layer_table.values
    areas = widths[:LAYER_COUNT] * np.diff(densities)
    np.testing.assert_allclose(areas, areas[0], rtol=1e-11)
    expected = [float(mpmath.exp(-(mpmath.mpf(x) ** power) / power)) for x in widths[1:]]
    np.testing.assert_allclose(densities[1:], expected, rtol=1e-11)
    assert densities[-1] >= 1


def assert_tail_counts(method, distribution, draw_count):
    """Test the counts in bins on both sides of the start of the ziggurat's tail."""
    rng = default_rng(1)
    buffer = np.empty(10**7)
    edges = distribution.isf(np.geomspace(1e-3, 1 / draw_count, 30))
    exceedances = np.zeros((2, edges.size), int)
    for _ in range(draw_count // buffer.size):
        x = getattr(rng, method)(out=buffer)
        for counts, tail in zip(exceedances, (x[x > edges[0]], -x[x < -edges[0]]), strict=True):
            counts += tail.size - np.searchsorted(np.sort(tail), edges, side="right")
    for counts in exceedances[: 1 + (distribution.support()[0] < 0)]:
        fit.assert_counts(
            -np.diff([draw_count, *counts, 0]), -np.diff([1, *distribution.sf(edges), 0])
        )


@pytest.mark.parametrize("draw_count", [3 * 10**8, pytest.param(10**11, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("method", "distribution"),
    [("standard_normal", stats.norm()), ("standard_exponential", stats.expon())],
)
def test_far_tails(method, distribution, draw_count):
    assert_tail_counts(method, distribution, draw_count)
