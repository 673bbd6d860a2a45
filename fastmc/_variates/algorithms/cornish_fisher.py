"""Poisson, binomial and hypergeometric draws with a large mean, by rejection from a skewed normal.

For a standard normal `z`, the proposal is the integer nearest to ``mean + sd z + q (z^2 - 1)``,
where `q` is a sixth of the third cumulant over the variance. This is the Cornish-Fisher expansion,
truncated before the term that would make both tails lighter, so the proposal dominates the target
and differs from it by ``O(1 / variance)``.

The values of `z` that round to one integer form a cell. The target distributes that integer's
probability over the cell in proportion to ``exp(-midpoint z)``, which has the normal's slope and
an elementary integral. The test is then exact, and rejects ``LOG_ENVELOPE / variance`` of the
proposals.

Each distribution is that of independent Poisson counts (one, two or four) conditioned on their
totals. Probabilities are computed from the deviation from the mean, as in Loader (2000), which
avoids cancellation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler
from fastmc._math.arithmetic import DoubleDouble
from fastmc._math.exponential import exp, log1pmx, log_normal_range
from fastmc._math.special.gamma import stirling_error
from fastmc._simd import (
    Vector,
    floor,
    fma,
    if_masked,
    outline_function,
    polynomial,
    rint,
    select_max,
    select_min,
    sqrt,
    to_vector,
    where,
)
from fastmc._variates.algorithms.integer_conversion import convert_to_int, round_to_int
from fastmc._variates.algorithms.lazy_uniform import (
    complete_uniform,
    extract_shifted_uniform,
    extract_truncated_uniform,
)
from fastmc._variates.continuous.normal import draw_standard_normal

# These bounds were found numerically for means of at least MAX_SEARCH_MEAN. The tests check them.
LOG_ENVELOPE = 0.17  # bounds variance * log(target / normal), whose maximum is about 0.153
# variance * P(rejection | z) < _SQUEEZE_CONSTANT + _SQUEEZE_QUARTIC z^4
_SQUEEZE_CONSTANT = 0.25
_SQUEEZE_QUARTIC = 0.028

# The uniform reuses the lowest bits of the normal's abscissa, which change z by less than 2^-38.
_FIRST_UNIFORM_BIT = 11
_MAX_OFFSET = 3.037e10  # ten standard deviations at the largest Poisson rate; more overflows int64
_SINH_OVER_X = [1 / math.factorial(2 * i + 1) for i in range(12)]  # in x^2, for |x| up to 2.5


class CornishFisherProposal(NamedTuple):
    """The quadratic function of a standard normal that is rounded to propose a count."""

    mean_floor: Vector  # an integer
    mean_fraction: Vector
    variance: Vector
    sd: Vector
    quadratic_coefficient: Vector

    def evaluate_quadratic(self, z: Vector) -> Vector:
        q = self.quadratic_coefficient
        return fma(fma(z, q, self.sd), z, self.mean_fraction - q)

    def compute_offset(self, z: Vector) -> Vector:
        """Return the proposal minus `mean_floor`, before rounding."""
        return select_min(self.evaluate_quadratic(z), _MAX_OFFSET)

    def compute_rejection_bound(self, z: Vector) -> Vector:
        """Return an upper bound on the variance times the probability that `z` is rejected."""
        square = z * z
        return fma(square * square, _SQUEEZE_QUARTIC, _SQUEEZE_CONSTANT)


def make_proposal(
    mean: DoubleDouble, variance: Vector, cumulant_ratio: Vector | float
) -> CornishFisherProposal:
    """Match the mean, the variance, and the third cumulant, given as a ratio to the variance."""
    mean_floor = floor(mean[0])
    fraction = (mean[0] - mean_floor) + mean[1]
    return CornishFisherProposal(
        convert_to_int(mean_floor),
        fraction,
        variance,
        sqrt(variance),
        to_vector(cumulant_ratio) * (1 / 6),
    )


@outline_function
def log_scaled_poisson_pmf(mean: Vector, deviation: Vector) -> Vector:
    """Return ``log(sqrt(2 pi mean) P(mean + deviation))`` for a Poisson count."""
    count = rint(mean + deviation)
    t = deviation / mean
    remainder = log1pmx(t)
    log_ratio = remainder + t
    terms = fma(mean, remainder, stirling_error(select_max(count, 1.0)))
    at_positive_count = -fma(deviation + 0.5, log_ratio, terms)

    def evaluate_below_one() -> Vector:
        at_zero = fma(log_normal_range(mean * math.tau), 0.5, -mean)
        return where(count == 0.0, at_zero, -math.inf)

    return if_masked(count < 1.0, evaluate_below_one, at_positive_count, likely=False)


@outline_function
def log_scaled_poisson_pmf_at_mean(mean: Vector) -> Vector:
    """Return ``log_scaled_poisson_pmf(mean, 0)`` for an integer `mean`."""
    return -stirling_error(mean)


def _draw_with_scalar_variance(bits: DrawBits, proposal: CornishFisherProposal) -> Vector:
    """Emit the fast path, with the squeeze divided by the variance outside of the loop."""
    shifted_u, shift = extract_shifted_uniform(bits.peek_word(), _FIRST_UNIFORM_BIT)
    z = draw_standard_normal(bits)
    square = z * z
    # The margin exceeds the rounding errors, so every lane that needs the exact test is marked.
    intercept = _SQUEEZE_CONSTANT / proposal.variance + (shift + 8 * math.ulp(shift))
    slope = _SQUEEZE_QUARTIC / proposal.variance
    bits.mark_slow_path(shifted_u < fma(square * square, slope, intercept))
    # Outside of the ziggurat's tail, the offset is below _MAX_OFFSET.
    return round_to_int(proposal.evaluate_quadratic(z), proposal.mean_floor)


class CornishFisherSampler:
    """The rejection sampler for one distribution.

    ``log_scaled_pmf(deviation, *parameters)`` is ``log(sd sqrt(2 pi) P(mean + deviation))``.
    """

    def __init__(self, log_scaled_pmf: Callable[..., Vector]) -> None:
        self._log_scaled_pmf = log_scaled_pmf
        self._call_exact_test = noinline_sampler(self._run_exact_test)

    def compute_acceptance(
        self, z: Vector, proposal: CornishFisherProposal, *parameters: Vector
    ) -> Vector:
        """Return the probability of accepting `z`. A NaN means 0."""
        _, mean_fraction, variance, sd, q = proposal
        deviation = rint(proposal.compute_offset(z)) - mean_fraction
        # Solve the quadratic for the cell's ends, in a form that does not cancel.
        lower = (deviation - 0.5) + q
        slopes = [sqrt(fma(q * 4.0, edge, variance)) for edge in (lower, lower + 1.0)]
        half_width = 1.0 / (slopes[0] + slopes[1])
        midpoint = (lower + lower) / (sd + slopes[0]) + half_width
        distance = z - midpoint
        tilt = midpoint * half_width
        squares = fma(midpoint, midpoint, distance * distance)
        log_height = fma(squares, 0.5, self._log_scaled_pmf(deviation, *parameters))
        height = exp(log_height - LOG_ENVELOPE / variance)
        area = (sd + sd) * half_width * polynomial(tilt * tilt, _SINH_OVER_X)
        is_increasing = fma(z + z, q, sd) > 0.0  # the parabola's other branch is rejected
        return where(is_increasing, height / area, 0.0)

    def _run_exact_test(
        self, bits: DrawBits, truncated_u: Vector, z: Vector, *values: Vector
    ) -> Vector:
        """Return whether `z` is accepted. `values` are the proposal's fields, then parameters."""
        field_count = len(CornishFisherProposal._fields)
        proposal = CornishFisherProposal(*values[:field_count])
        u = complete_uniform(bits, truncated_u)
        return 1.0 - u <= self.compute_acceptance(z, proposal, *values[field_count:])

    def __call__(
        self, bits: DrawBits, proposal: CornishFisherProposal, *parameters: Vector
    ) -> Vector:
        """Draw one count in each lane, using one word of the stream."""
        if bits.is_fast_path and proposal.variance.width == 1:
            return _draw_with_scalar_variance(bits, proposal)

        def attempt_draw(bits: DrawBits) -> tuple[Vector, Vector]:
            u = extract_truncated_uniform(bits.peek_word(), _FIRST_UNIFORM_BIT)
            z = draw_standard_normal(bits)
            # True for 1.2% of the proposals at a variance of 28.
            needs_test = u * proposal.variance < proposal.compute_rejection_bound(z)
            return z, bits.run_slow_path(
                needs_test,
                lambda extra_bits: self._call_exact_test(extra_bits, u, z, *proposal, *parameters),
                to_vector(True),
            )

        z = bits.sample_until_accepted(attempt_draw)
        return round_to_int(proposal.compute_offset(z), proposal.mean_floor)
