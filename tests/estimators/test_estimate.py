"""Combining and formatting `Estimate` objects."""

import pytest
from scipy import stats

from fastmc import Estimate, expectation


def test_combine_matches_one_larger_sample():
    parts = [expectation(lambda x: x, stats.expon(), n=n, rng=n) for n in (10**4, 10**5, 10**6)]
    combined = Estimate.combine(parts)
    assert combined.n == 1_110_000
    assert combined.value == pytest.approx(sum(p.value * p.n for p in parts) / combined.n)
    assert combined.stderr == pytest.approx(combined.n**-0.5, rel=0.01)
    with pytest.raises(ValueError, match="same seed"):
        Estimate.combine([parts[0], parts[0]])


@pytest.mark.parametrize(
    ("value", "stderr", "text"),
    [
        (0.8556412, 0.000121, "0.85564 +- 0.00012"),
        (0.8556243919021, 1.3e-11, "0.855624391902 +- 1.3e-11"),
        (-1234.567, 9.99, "-1235 +- 10"),
        (4.799161e-5, 2.3e-8, "4.7992e-05 +- 2.3e-08"),
        (3.33e49, 1e47, "3.330e+49 +- 1.0e+47"),
        (1e-9, 0.5, "0.00 +- 0.50"),
        (0.25, 0.0, "0.25 +- 0"),
    ],
)
def test_repr_rounds_the_value_to_its_error(value, stderr, text):
    assert repr(Estimate(value, stderr, 9)) == f"Estimate({text}, n=9)"
    assert float(Estimate(value, stderr, 9)) == value
