"""SciPy's interpolators and kernel density estimates, with SciPy as the oracle."""

import numpy as np
import pytest
from scipy import interpolate, stats

from fastmc import explain
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points

KNOTS = np.array([-2.0, -1.5, -0.25, 0.0, 0.5, 1.0, 1.75, 2.0])
VALUES = np.array([1.0, 0.5, 2.0, 2.0, -1.0, 0.0, 3.0, 1.0])
ROWS = np.stack([VALUES, KNOTS**2, np.cos(KNOTS)], axis=1)
GRID = KNOTS, np.linspace(-2, 2, 6)
TABLE = np.sin(KNOTS[:, None] * 2 + GRID[1])
POINTS = np.r_[make_points(count=30), KNOTS]
PLANE_POINTS = np.r_[make_points(dimension=2, count=30), np.stack([KNOTS, KNOTS], axis=1)]
SCATTERED = make_points(dimension=2, count=25) * 0.9
TCK = interpolate.splrep(KNOTS, VALUES)
long = pytest.mark.long


def make_interp1d(kind, values=VALUES, **options):
    options = options or {"bounds_error": False, "fill_value": (-1.0, 7.0)}
    return interpolate.interp1d(KNOTS, values, kind, axis=0, **options)


def make_grid_interpolator(method, table=TABLE, fill_value=None):
    return interpolate.RegularGridInterpolator(GRID, table, method, False, fill_value)


def flatten_outputs(function):
    return lambda x: np.nan_to_num(np.ravel(function(x)), nan=-7e7, neginf=-9e9)


def case(make, name, *marks):
    return pytest.param(make, id=name, marks=marks)


LOWERED_CURVES = [
    case(lambda: interpolate.CubicSpline(KNOTS, VALUES), "cubic"),
    case(lambda: interpolate.CubicSpline(KNOTS, VALUES, bc_type="periodic"), "periodic"),
    case(lambda: interpolate.CubicSpline(KNOTS, ROWS), "vector"),
    case(lambda: interpolate.PchipInterpolator(KNOTS, VALUES).antiderivative(), "pchip", long),
    case(lambda: interpolate.Akima1DInterpolator(KNOTS, VALUES), "akima"),
    case(lambda: interpolate.make_interp_spline(KNOTS, ROWS, k=5), "quintic"),
    case(lambda: interpolate.BSpline.basis_element(KNOTS[:5], False), "basis", long),
    case(lambda: interpolate.UnivariateSpline(KNOTS, VALUES, s=1, ext="zeros"), "smoothing"),
    case(lambda: interpolate.InterpolatedUnivariateSpline(KNOTS, VALUES, ext=3), "clamped", long),
    case(lambda: make_interp1d("linear"), "linear"),
    case(lambda: make_interp1d("linear", ROWS, fill_value="extrapolate"), "extrapolated", long),
    case(lambda: make_interp1d("quadratic"), "quadratic", long),
    case(lambda: stats.gaussian_kde(VALUES, weights=KNOTS + 3), "kde"),
    case(lambda: stats.gaussian_kde(VALUES, lambda _: 0.05).logpdf, "log-kde"),
]
HOST_CURVES = [
    case(lambda: interpolate.make_interp_spline(KNOTS, VALUES, k=0), "steps", long),
    case(lambda: make_interp1d("previous"), "previous"),
    case(lambda: make_interp1d("nearest", ROWS), "nearest", long),
    case(lambda: make_interp1d("linear", np.r_[-np.inf, VALUES[1:]]), "infinite", long),
    case(lambda: interpolate.PPoly(ROWS[1:].T, KNOTS[::-1]), "descending", long),
    case(lambda: interpolate.BPoly(ROWS[1:].T, KNOTS), "bernstein", long),
]


@pytest.mark.parametrize("make", LOWERED_CURVES)
def test_curves_are_lowered(make):
    assert "host" not in check_evaluator(flatten_outputs(make()), POINTS).reason


@pytest.mark.parametrize("make", HOST_CURVES)
def test_other_curves_are_host_calls(make):
    assert "host" in check_evaluator(flatten_outputs(make()), POINTS).reason


@pytest.mark.parametrize(
    "make",
    [
        case(lambda: make_grid_interpolator("linear"), "linear"),
        case(lambda: make_grid_interpolator("linear", TABLE[..., None] * [1, 2], 5.0), "vector"),
        case(lambda: make_grid_interpolator("cubic", fill_value=np.nan), "cubic", long),
        case(lambda: make_grid_interpolator("nearest"), "nearest"),
        case(lambda: make_grid_interpolator("pchip"), "pchip", long),
        case(lambda: interpolate.LinearNDInterpolator(SCATTERED, SCATTERED[:, 0] ** 2), "nd", long),
        case(lambda: interpolate.NearestNDInterpolator(SCATTERED, SCATTERED), "nearest-nd", long),
        case(lambda: stats.gaussian_kde(SCATTERED.T), "kde"),
    ],
)
def test_surfaces_compile(make):
    check_evaluator(flatten_outputs(make()), PLANE_POINTS)


CUBIC = interpolate.CubicSpline(KNOTS, VALUES)
TRANSPOSED = interpolate.CubicSpline(KNOTS, ROWS.T, axis=1)
B_SPLINE = interpolate.make_interp_spline(KNOTS, VALUES)
BIVARIATE = interpolate.RectBivariateSpline(*GRID, TABLE, ky=2)
DENSITY = stats.gaussian_kde(VALUES)
LINEAR_GRID = make_grid_interpolator("linear")
RADIAL = interpolate.RBFInterpolator(SCATTERED, SCATTERED[:, 0] ** 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [CUBIC(x[0], 1), B_SPLINE(x[0], nu=2), CUBIC(x[1], extrapolate=False)],
        lambda x: [interpolate.splev(x[0], TCK, der=1), interpolate.splev(x[1], B_SPLINE)],
        lambda x: [BIVARIATE.ev(*x), BIVARIATE(x[0], 0.3, dx=1, grid=False)],
        pytest.param(lambda x: BIVARIATE(x[0], KNOTS + x[1]), marks=long),
        pytest.param(lambda x: TRANSPOSED(x), marks=long),
        pytest.param(lambda x: LINEAR_GRID((x[0], KNOTS * x[1])), marks=long),
        pytest.param(lambda x: interpolate.interpn(GRID, TABLE, np.tanh(x)), marks=long),
        pytest.param(lambda x: RADIAL([x]), marks=long),
        lambda x: interpolate.CubicSpline(KNOTS, np.sin(KNOTS * x[0]), bc_type="natural")(x[1]),
        lambda x: interpolate.interp1d(KNOTS * (x[0] + 0.1), VALUES, fill_value="extrapolate")(x),
        lambda x: [CUBIC.integrate(*x), DENSITY.integrate_box_1d(-np.inf, x[0])],
        pytest.param(lambda x: interpolate.griddata(SCATTERED, SCATTERED, (x[0], 0.5)), marks=long),
        lambda x: interpolate.interp1d([-3, 0, 3], [x[0], 1, x[1]])(KNOTS),
        pytest.param(lambda x: interpolate.BSpline(B_SPLINE.t, VALUES * x[0], 3)(x), marks=long),
    ],
)
def test_options_and_traced_tables_compile(function):
    check_evaluator(flatten_outputs(function), PLANE_POINTS, rtol=1e-10)


def test_bounds_error_is_raised():
    curve = interpolate.interp1d(KNOTS, VALUES)
    evaluator = check_evaluator(lambda x: curve(x), KNOTS)
    with pytest.raises(ValueError, match="above the interpolation range"):
        evaluator([0.0, 2.5])


def test_linear_table_is_exact_at_knots_and_on_plateaus():
    values = np.array([0.0, 1e-30, 0.1, 0.1, 1.0, 1.0, 0.3, 1e-30])
    curve = interpolate.interp1d(KNOTS, values)
    evaluator = build_evaluator(lambda x: curve(x), KNOTS)
    np.testing.assert_array_equal(evaluator(KNOTS), values)
    np.testing.assert_array_equal(evaluator(np.linspace(0.5, 1, 99)), 1.0)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: interpolate.CubicSpline(KNOTS, VALUES), lambda curve: curve.c.fill(2.0)),
        (lambda: make_interp1d("linear"), lambda curve: setattr(curve, "fill_value", 3.0)),
        (lambda: make_interp1d("previous"), lambda curve: curve.y.fill(2.0)),
        (lambda: stats.gaussian_kde(VALUES), lambda curve: curve.set_bandwidth(2.0)),
    ],
)
def test_changed_object_is_traced_again(make, change, monkeypatch):
    curve = make()

    def function(x):
        return np.sum(curve(x))

    old_evaluator = check_evaluator(function, POINTS)
    old_values = old_evaluator(POINTS)
    with monkeypatch.context() as patch:  # an unchanged object is served from the cache
        patch.delattr("fastmc._compiler.trace_cache.TraceCache.add_trace")
        check_evaluator(function, POINTS)
    change(curve)
    assert not np.allclose(check_evaluator(function, POINTS)(POINTS), old_values)
    np.testing.assert_array_equal(old_evaluator(POINTS), old_values)


def test_subclass_and_patched_class_are_not_lowered(monkeypatch):
    class Doubled(interpolate.interp1d):
        def _evaluate(self, x):
            return 2 * super()._evaluate(x)

    curve, doubled = make_interp1d("linear"), Doubled(KNOTS, VALUES)
    assert explain(lambda x: doubled(x), 0.1).path == "pointwise"

    def function(x):
        return curve(x)

    check_evaluator(function, POINTS)
    monkeypatch.setattr(interpolate.interp1d, "_evaluate", lambda _, x: np.sin(x)[:, None])
    check_evaluator(function, POINTS, path="pointwise")
