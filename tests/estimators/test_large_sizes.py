"""Sizes that exceed 32 bits or the available memory."""

import math

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import integrate
from fastmc.random import default_rng
from tests.support import fit


def test_point_count_above_32_bits():
    estimate = integrate(lambda x: x, 0, 1, method="plain", n=2**32 + 5, rng=1)
    assert estimate.n == 2**32 + 5
    fit.assert_covers(estimate, 0.5)
    assert estimate.stderr == pytest.approx(math.sqrt(1 / 12) / 2**16, rel=1e-4)


@pytest.mark.long
def test_array_size_above_32_bits():
    rng, reference = default_rng(1), default_rng(1)
    reference.bit_generator.advance(2**32)
    values = rng.integers(256, size=2**32 + 100, dtype=np.uint8)
    assert values[-100:].tolist() == reference.integers(256, size=100).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(size=10**13),
        lambda rng: fastmc.rejection_sample(abs, stats.uniform(), 10**13, rng=rng),
        lambda rng: fastmc.importance_sample(stats.uniform(), stats.uniform(), 10**13, rng=rng),
        lambda rng: fastmc.resample([1, 2], 10**12, rng=rng),
        lambda rng: fastmc.sample(stats.norm(), 10**13, rng=rng),
    ],
)
def test_oversized_request_raises_and_preserves_generator_state(call):
    rng = default_rng(1)
    with pytest.raises(MemoryError):
        call(rng)
    assert rng.random() == default_rng(1).random()
