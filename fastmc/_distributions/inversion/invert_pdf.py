"""Builds an inversion table from a density, by Clenshaw-Curtis quadrature on each segment."""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev

from fastmc._distributions.inversion import poles
from fastmc._distributions.inversion.distribution import TableDistribution
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._distributions.inversion.grid import OVERFLOW_ABSCISSA, Domain, interpolate_ulps
from fastmc._distributions.inversion.refinement import (
    MAX_SEGMENT_COUNT,
    MAX_U_ERROR,
    FitResult,
    InversionError,
    estimate_u_error,
    refine_segments,
)
from fastmc._distributions.inversion.scan import NEGLIGIBLE_MASS, Scan
from fastmc._distributions.inversion.segments import (
    NODES,
    Row,
    compute_divided_differences,
    evaluate_newton_form,
    fit_segments,
    merge_segments,
)
from fastmc._distributions.inversion.tails import attach_tails
from fastmc._runtime.type_aliases import FloatArray

_TAIL_PROBABILITY = 2.0**-58  # replaced by a Pareto tail; below the smallest uniform variate
_MAX_ATTEMPTS = 6
# Refinement restarts if the mass that it finds, relative to the scan's estimate, is out of range.
_MIN_RELATIVE_MASS = 0.6
_MAX_LOG_RELATIVE_MASS = 300


@functools.cache
def _get_quadrature_matrices() -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return three matrices that apply to the values of a function at `NODES`.

    They give its integral from 0 to each node, its two highest Chebyshev coefficients, and the sum
    of its four highest Chebyshev terms at each node.
    """
    nodes = 2 * NODES[:, 0] - 1
    vandermonde = chebyshev.chebvander(nodes, nodes.size - 1)
    weights = np.where(abs(nodes) == 1, 0.5, 1.0)
    to_series = (vandermonde * weights[:, None] * weights).T * (2 / (nodes.size - 1))
    to_integrals = chebyshev.chebval(nodes, chebyshev.chebint(to_series, lbnd=-1, scl=0.5)).T
    to_integrals[0] = 0.0
    return to_integrals, to_series[-2:], vandermonde[:, -4:] @ to_series[-4:]


class _MissedMassError(Exception):
    """The scan missed nearly all of the mass. The argument is a point of high density."""


def _fit_intervals(scan: Scan, left: FloatArray, right: FloatArray) -> FitResult:
    """Integrate the density on each interval, and fit a segment to the integrals."""
    to_integrals, to_last_coefficients, to_residuals = _get_quadrature_matrices()
    width = right - left
    x = left + width * NODES
    # The end nodes move slightly inward, to avoid a jump or a pole at an edge.
    x[0] = np.maximum(np.nextafter(left, right), left + width * 2.0**-50)
    x[-1] = np.minimum(np.nextafter(right, left), right - width * 2.0**-50)
    log_values = scan.evaluate(x) - scan.log_mass + np.log(width)
    if log_values.max() > _MAX_LOG_RELATIVE_MASS:
        raise _MissedMassError(x.flat[np.argmax(log_values)])
    values = raw_values = np.exp(log_values)
    relative_ulps = np.spacing(np.maximum(abs(left), abs(right))) / width
    if (narrow := ((relative_ulps > 1e-11) & (relative_ulps < 2**-8)).nonzero()[0]).size:
        # Rounding has displaced these segments' nodes, so interpolate back to the exact ones.
        positions = (x[:, narrow] - left[narrow]) / width[narrow]
        differences = compute_divided_differences(positions, raw_values[:, narrow])
        values = raw_values.copy()
        values[:, narrow] = evaluate_newton_form(differences, positions, NODES)
    segments = fit_segments(left, right, NODES, to_integrals @ values)
    segments[Row.MASS_ERROR] = abs(to_last_coefficients @ values).sum(axis=0) / 2
    minima = raw_values.min(axis=0)
    if not minima.all():  # a segment that overlaps a gap in the support must get no mass
        is_zero = log_values == -math.inf
        overlaps_gap = (
            is_zero[1:-1].any(axis=0)
            | is_zero[0] & ~np.isin(left, scan.anchors)
            | is_zero[-1] & ~np.isin(right, scan.anchors)
        )
        segments[Row.MASS_ERROR, overlaps_gap] += abs(segments[Row.MASS, overlaps_gap])
        segments[Row.MASS, overlaps_gap] = 0.0
        segments[Row.INTERPOLATION_ERROR, overlaps_gap] = 0.0
    rounding_error = (raw_values.max(axis=0) - minima) * relative_ulps
    return FitResult(
        segments, rounding_error, lambda: np.argmax(abs(to_residuals @ values), axis=0)
    )


def _find_cutoff(scan: Scan, sign: int) -> tuple[int, float]:
    """Return the index of the outermost significant point on side `sign`, and the mass beyond."""
    x, log_densities = scan.x[::sign], scan.log_densities[::sign]
    cutoff = last = scan.x.size - 1
    outside_mass = 0.0
    if math.isinf(scan.domain.high if sign > 0 else scan.domain.low):
        cutoff -= int(scan.is_significant[::-sign].argmax())
        positive = cutoff - int(log_densities[cutoff] == -math.inf)
        if sign * x[positive] > OVERFLOW_ABSCISSA and (cutoff == last or positive < cutoff):
            # The tail ends only by overflow or underflow. Extrapolate from its last finite value.
            start, stop = x[positive : positive + 1], x[cutoff : cutoff + 1]
            points = interpolate_ulps(start, stop, np.linspace(0, 1, 256))
            values = scan.evaluate(points)
            i = np.flatnonzero(values > -math.inf)[-1]
            outside_mass = _extrapolate_tail_mass(scan, float(points[i]), float(values[i]))
    return (cutoff if sign > 0 else last - cutoff), outside_mass


def _extrapolate_tail_mass(scan: Scan, x: float, log_density: float) -> float:
    """Return the mass beyond `x` of a power-law tail. Raise `InversionError` if it is too large."""
    power = (scan.evaluate(np.array([x / 2**20]))[0] - log_density) / math.log(2**20)
    mass_per_log_x = math.exp(min(log_density + math.log(abs(x)) - scan.log_mass, 700))
    mass = mass_per_log_x / (power - 1) if power > 1 + 1e-6 else math.inf
    if mass_per_log_x < NEGLIGIBLE_MASS:
        return 0.0
    if mass > MAX_U_ERROR / 4:
        problem = "cannot be normalized" if mass == math.inf else "has mass beyond float64's range"
        raise InversionError(
            f"{scan.function.name} {problem}: near x = {x:.3g} it is proportional to "
            f"|x|^{0 - power:.4g}. Pass a finite support, or change variables"
        )
    return mass


def _fit_polynomial_segments(
    scan: Scan, pole_segments: FloatArray, max_segment_count: int
) -> tuple[FloatArray, tuple[float, float]]:
    """Return the segments outside `pole_segments`, and the masses beyond the first and the last."""
    first, mass_below = _find_cutoff(scan, -1)
    last, mass_above = _find_cutoff(scan, 1)
    pole_edges = pole_segments[Row.LEFT : Row.RIGHT + 1]
    edges = scan.make_initial_mesh(first, last, pole_edges.ravel())
    left, right = edges[:-1], edges[1:]
    for low, high in pole_edges.T:
        is_outside = (right <= low) | (left >= high)
        left, right = left[is_outside], right[is_outside]
    fit = functools.partial(_fit_intervals, scan)
    name = scan.function.name
    segments = refine_segments(fit, left, right, NEGLIGIBLE_MASS**2, max_segment_count, name)
    return segments, (mass_below, mass_above)


def _fit_all_segments(
    scan: Scan, max_segment_count: int
) -> tuple[FloatArray, FloatArray, tuple[float, float]]:
    """Return the polynomial segments, the pole segments and the masses outside them.

    If refinement finds a new pole or a very different mass, this updates the scan and restarts.
    """
    pole_segments = poles.fit_pole_segments(scan)
    for _ in range(_MAX_ATTEMPTS):
        try:
            segments, outside = _fit_polynomial_segments(scan, pole_segments, max_segment_count)
        except _MissedMassError as error:
            scan.add_points(np.array(error.args))
            scan.refine_peaks()
            scan.estimate_masses()
            pole_segments = poles.fit_pole_segments(scan)
            continue
        pole_segment_count = pole_segments.shape[1]
        mass = segments[Row.MASS].sum() + pole_segments[Row.MASS].sum()
        if (candidates := poles.find_pole_candidates(scan, segments)).size:
            scan.add_anchors(candidates)
            pole_segments = poles.fit_pole_segments(scan)
        if pole_segments.shape[1] == pole_segment_count and mass > _MIN_RELATIVE_MASS:
            return segments, pole_segments, outside
        scan.estimate_masses()
        if 0 < mass <= _MIN_RELATIVE_MASS:
            scan.log_mass += math.log(mass)
        pole_segments = poles.fit_pole_segments(scan)
    raise InversionError(
        f"{scan.function.name} cannot be resolved near x = {scan.get_mode()}: it has structure "
        "below the resolution of float64. Center and scale x"
    )


def _validate_undefined_points(scan: Scan, segments: FloatArray) -> None:
    """Raise the function's error if it is undefined where it could have significant mass.

    In the direction of each undefined point, the function must still be defined slightly beyond
    the last significant mass. Isolated points, poles and overflow in the far tails are allowed.
    """
    edges = segments[[Row.LEFT, Row.RIGHT]]
    for sign in (1, -1):
        signed_edges = sign * edges[::sign, ::sign].T.ravel()
        cdf = np.append(0.0, np.cumsum(segments[Row.MASS, ::sign]).repeat(2)[:-1])
        cdf /= cdf[-1]
        probabilities = np.unique(np.interp(sign * scan.undefined, signed_edges, cdf))
        probabilities = probabilities[probabilities > 1e-11]
        near, far = (np.interp(probabilities - mass, cdf, signed_edges) for mass in (1e-14, 1e-11))
        margins = np.maximum(near - far, 8 * np.spacing(abs(near)))
        x = scan.domain.select_inside(sign * (near + margins))
        x = x[abs(x) < OVERFLOW_ABSCISSA]
        for low, high in edges[:, segments[Row.POWER] > 0].T:
            x = x[(x < low) | (x > high)]
        x = x[~np.isin(x, scan.anchors)]
        if (undefined := x[~(scan.function(x) < math.inf)]).size:
            scan.function.raise_error_at(float(undefined[0]))


def invert_pdf(
    density: FunctionEvaluator, domain: Domain, max_segment_count: int = MAX_SEGMENT_COUNT
) -> tuple[TableDistribution, float]:
    """Return the table of an unnormalized density on `domain`, and the log of its integral."""
    density.add_mode_hints(domain)
    scan = Scan(density, domain)
    segments, pole_segments, outside_masses = _fit_all_segments(scan, max_segment_count)
    pole_ulp_mass = 0.0
    if pole_segments.size:
        segments = merge_segments(segments, pole_segments)
        pole_ulp_mass = poles.compute_pole_ulp_mass(pole_segments)
    if scan.undefined.size:
        _validate_undefined_points(scan, segments[:, segments[Row.MASS] > 0])
    u_error = estimate_u_error(segments, density.name, pole_ulp_mass)

    def has_tail(x: float, decay_length: float) -> bool:
        if abs(x) > OVERFLOW_ABSCISSA:
            return True
        return density(np.array([x + 40 * decay_length]))[0] != -math.inf

    segments = attach_tails(segments, domain, outside_masses, _TAIL_PROBABILITY, has_tail)
    return TableDistribution(segments, u_error), scan.log_mass + math.log(segments[Row.MASS].sum())
