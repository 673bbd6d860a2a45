"""SciPy's distributions, with SciPy as the oracle."""

import itertools
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats._distr_params import distcont, distdiscrete

from fastmc import explain
from fastmc._compiler import OutputKind, identify_distribution, make_gradient_evaluator
from fastmc._compiler.frontend.rules.scipy.formulas import FORMULAS
from fastmc._compiler.frontend.rules.scipy.host_functions import FamilyMethod, ObjectMethod
from fastmc._compiler.frontend.rules.scipy.univariate import evaluate_method
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points

METHODS = ("pdf", "logpdf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf")
EXAMPLE_SHAPES = {name: shapes for name, shapes in distcont + distdiscrete if isinstance(name, str)}
COMMON_FAMILIES = "norm", "t", "gamma", "beta", "lognorm", "truncnorm", "bernoulli", "nbinom"
LOWERED_FAMILIES = [
    pytest.param(name, marks=() if name in COMMON_FAMILIES else pytest.mark.long)
    for name in FORMULAS
]
EDGE_POINTS = np.r_[-np.inf, -30, -2:3:0.5, 1e-9, 0.25, 1 - 2.0**-30, 7, 30, np.inf, np.nan]
EDGE_SHAPES = -np.inf, -1, 0, 0.3, 1, 2, 7, np.inf, np.nan
EDGE_SCALES = -1, 0, 0.5, 1, np.inf, np.nan
SHAPES = {
    "gamma": [(0.5,), (1.0,), (40.0,)],
    "chi2": [(1,), (2,), (7.5,)],
    "beta": [(0.5, 3.0), (1.0, 1.0), (200.0, 0.7)],
    "t": [(0.3,), (5,), (1e9,), (np.inf,)],
    "lognorm": [(0.4,)],
    "weibull_min": [(0.5,), (1.0,), (3.3,)],
    "truncnorm": [(-1, 2), (0.5, np.inf), (-np.inf, -40), (39, 41)],
    "poisson": [(0,), (3.5,)],
    "binom": [(10, 0.3), (4, 0), (4, 1), (0, 0.5)],
    "bernoulli": [(0.3,), (1,)],
}
STANDARD_POINTS = np.r_[-1e200, -41, -3:6:0.25, 1e-9, 1 - 2.0**-30, 40, 1e4]
COVARIANCE = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 3.0]])
DATA = np.random.default_rng(2).gamma(3, size=200)


def replace_non_finite(value):
    """Replace infinities and NaN, which an integrand may not return, by distinct numbers."""
    return np.nan_to_num(value, nan=-7e7, posinf=8e8, neginf=-9e9)


def get_method_name(name, method):
    return method.replace("pdf", "pmf") if hasattr(getattr(stats, name), "pmf") else method


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.filterwarnings("ignore")
def test_formulas_match_scipy_at_edges(name):
    """The formulas are NumPy code, so this needs no compilation."""
    formulas, family = FORMULAS[name], getattr(stats, name)
    shapes = [s for s in EDGE_SHAPES if not (formulas.needs_finite_shapes and s == np.inf)]
    scales = [1.0] if formulas.is_discrete else EDGE_SCALES
    for method in METHODS:
        has_size_limit = method == "pdf" and formulas.size is not None
        axes = EDGE_POINTS, scales, *[shapes] * family.numargs
        rows = np.array(list(itertools.product(*axes)))
        x, scale, *columns = rows[np.isfinite(rows).all(axis=1) | (not has_size_limit)].T
        actual = evaluate_method(formulas, method, x, columns, 0.0, scale)
        if actual is not None or method.endswith("pdf"):
            arguments = columns if formulas.is_discrete else [*columns, 0, scale]
            expected = getattr(family, get_method_name(name, method))(x, *arguments)
            atol = 1e-15 if method in ("logpdf", "ppf", "isf") else 1e-300
            np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=atol, err_msg=method)


@pytest.mark.parametrize("name", LOWERED_FAMILIES)
def test_every_formula_compiles(name):
    family = FORMULAS[name]
    methods = [get_method_name(name, m) for m in METHODS if m == "pdf" or getattr(family, m)]
    location_and_scale = (2,) if family.is_discrete else (2, 0.5)
    x = STANDARD_POINTS[2:-2] if name not in SHAPES else STANDARD_POINTS[1:]
    x = x * (1 if family.is_discrete else 0.5) + 2
    for shapes in SHAPES.get(name, [EXAMPLE_SHAPES[name]]):
        frozen = getattr(stats, name)(*shapes, *location_and_scale)

        def evaluate_methods(x, frozen=frozen):
            q = (x - 2) / 2
            return replace_non_finite(
                [getattr(frozen, m)(q if m in ("ppf", "isf") else x) for m in methods]
            )

        assert "host" not in check_evaluator(evaluate_methods, x, rtol=1e-9).reason


@pytest.mark.parametrize("name", LOWERED_FAMILIES)
def test_parameters_may_depend_on_x_and_be_invalid(name):
    family = getattr(stats, name)
    count = family.numargs + (1 if FORMULAS[name].is_discrete else 2)
    method = getattr(family, get_method_name(name, "logpdf"))
    x = np.round(make_points(-1, 3, dimension=count + 1, count=80) * 2) / 2
    data = np.array([0.5, 1.0, 2.0, 1.0])

    def evaluate(x):
        without_location = [*x[1 : family.numargs + 1], 0, *x[family.numargs + 2 :]]
        return replace_non_finite(
            [method(x[0], *x[1:]), *method(data, *without_location), *method(data - 1, *x[1:])]
        )

    assert "host" not in check_evaluator(evaluate, x, rtol=1e-9).reason


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(EXAMPLE_SHAPES.keys() - {"levy_stable", "poisson_binom"}))
def test_every_family_compiles(name):
    frozen = getattr(stats, name)(*EXAMPLE_SHAPES[name])
    methods = [getattr(frozen, get_method_name(name, method)) for method in METHODS]
    with warnings.catch_warnings(action="ignore"):
        q = np.array([0.2, 0.5, 0.9])
        check_evaluator(
            lambda x: replace_non_finite([m(x[i // 6]) for i, m in enumerate(methods)]),
            np.stack([frozen.ppf(q), q], axis=1),
            rtol=1e-8,
        )


@pytest.mark.parametrize("name", LOWERED_FAMILIES)
def test_gradient_of_a_likelihood(name):
    family, shapes = getattr(stats, name), EXAMPLE_SHAPES[name]
    data = family.ppf(np.linspace(0.05, 0.95, 20), *shapes)
    method = getattr(family, get_method_name(name, "logpdf"))
    has_scale = not FORMULAS[name].is_discrete

    def log_likelihood(x):
        is_count = [name.endswith("binom") and isinstance(s, int) for s in shapes]
        traced = [
            s if fixed else s + x[i]
            for i, (s, fixed) in enumerate(zip(shapes, is_count, strict=True))
        ]
        return method(data, *traced, **({"scale": 1 + x[2]} if has_scale else {})).sum()

    x = np.array([[0.001, 0.002, 0.003]])
    outputs = make_gradient_evaluator(log_likelihood, lambda: x, point_shape=(3,))(x)[0]
    steps = np.eye(3) * 1e-6
    slopes = [(log_likelihood(x[0] + h) - log_likelihood(x[0] - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(outputs, [log_likelihood(x[0]), *slopes], rtol=1e-6, atol=1e-6)


HISTOGRAM = stats.rv_histogram(np.histogram(DATA, 9))
DIE = stats.rv_discrete(values=([0, 1, 3], [0.2, 0.3, 0.5]))
NORMAL = stats.Normal(mu=1, sigma=2)
LOG_NORMAL = stats.exp(NORMAL)
MADE, RICE = stats.make_distribution(stats.nakagami)(nu=2.5), stats.rice(1, scale=2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [stats.binom.sf(10, 125, special.expit(x[0])), RICE.logsf(x[1])],
        lambda x: stats.t(df=x[0] + 3, scale=x[1]).cdf(DATA[:4]),
        lambda x: stats.rice.logpdf(DATA, x[0], scale=np.exp(x[1])).sum(),
        lambda x: [*stats.gamma(x[0], scale=2).interval(0.9), stats.gamma(x[1]).moment(2)],
        lambda x: [*stats.beta.stats(x[0], 2, moments="ms"), stats.poisson(x[1]).std()],
        lambda x: [stats.entropy(np.exp(x), base=2), stats.entropy([1, 3], np.exp(x))],
        lambda x: [*stats.rice(x[0]).stats("mv"), RICE.pdf(x=x[1]), stats.rice.cdf(x=x[0], b=1)],
        lambda x: [HISTOGRAM.cdf(x[0], scale=2), DIE.pmf(np.floor(x[1]))],
        lambda x: [LOG_NORMAL.cdf(x[0]), MADE.logpdf(x[1]), NORMAL.cdf(x[0], x[1])],
        lambda x: stats.Binomial(n=9, p=x[0] / 2).cdf(3) + stats.Normal(mu=x[1]).variance(),
    ],
)
def test_other_methods_are_host_calls(function):
    x = make_points(-1, 3, dimension=2, count=21)
    assert "host" in check_evaluator(lambda x: replace_non_finite(function(x)), x).reason


@pytest.mark.filterwarnings("ignore")
def test_poisson_mean_may_underflow_or_overflow():
    check_evaluator(
        lambda x: replace_non_finite(stats.poisson.logpmf([0, 3], np.exp(x * np.ones(2)))),
        [0.3, -2, 5, -800, 800, -np.inf, np.inf, np.nan],
    )


def test_host_functions_pickle():
    for target in (FamilyMethod("rice", "cdf"), ObjectMethod.from_object(HISTOGRAM, "cdf")):
        restored = pickle.loads(pickle.dumps(target))
        assert restored == target
        assert restored(2.0, 1.0) == target(2.0, 1.0)


DISTRIBUTIONS = {
    "Normal": lambda: stats.Normal(mu=5, sigma=2),
    "standard": stats.Normal,
    "Uniform": lambda: stats.Uniform(a=-1, b=2),
    "scaled": lambda: stats.Logistic() * 2 + 1,
    "truncated": lambda: stats.truncate(stats.Normal(mu=1, sigma=2), 0, 2),
    "made": lambda: stats.make_distribution(stats.gamma)(a=2.5),
    "keywords": lambda: stats.t(df=3, scale=2),
    "Mixture": lambda: stats.Mixture(
        [stats.Normal(mu=4, sigma=1), stats.Uniform(a=0, b=1)], weights=[0.3, 0.7]
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_bound_methods_compile(name):
    distribution, x = DISTRIBUTIONS[name](), make_points(count=41)
    check_evaluator(distribution.pdf, x)
    evaluator = build_evaluator(distribution.logpdf, x, OutputKind.LOG_DENSITY)
    assert evaluator.path == "compiled"
    np.testing.assert_allclose(evaluator(x), distribution.logpdf(x), rtol=1e-12)


def test_newer_discrete_distributions():
    check_evaluator(stats.Binomial(n=7, p=0.3).pmf, np.arange(-2, 10))
    check_evaluator(stats.make_distribution(stats.poisson)(mu=2).pmf, np.arange(-2, 10))


@pytest.mark.parametrize(
    "function",
    [
        stats.multivariate_normal([1, 2, 3], COVARIANCE).logpdf,
        stats.multivariate_normal(np.zeros(3)).pdf,
        stats.multivariate_t([1, 2, 3], COVARIANCE, df=4).logpdf,
        stats.multivariate_t([1, 2, 3], COVARIANCE, df=np.inf).logpdf,
        lambda x: stats.multivariate_normal.logpdf(x, mean=[0, 1, 0], cov=[1, 2, 3]),
        lambda x: stats.multivariate_normal.logpdf(x[0], 1, 2),
        lambda x: stats.multivariate_normal.logpdf(DATA[:30].reshape(10, 3), x, COVARIANCE).sum(),
        lambda x: stats.multivariate_normal([0, 1], [[1, x[2] / 4], [x[2] / 4, 2]]).logpdf(x[:2]),
        lambda x: stats.norm.logpdf(DATA, x[0], np.exp(x[1])).sum(),
        lambda x: stats.gamma(np.exp(x[0]), scale=2).logpdf(DATA).sum() / stats.norm(0, 2).std(),
        lambda x: stats.norm([1, 2, 3], 2).pdf(x),
        lambda x: stats.poisson.logpmf([1, 0, 4], mu=np.exp(x)).sum(),
        lambda x: stats.multivariate_normal.logpdf(x, [0, 1, 0], np.exp(x)),
        lambda x: stats.multivariate_t.logpdf(x, np.ones(3), np.exp(x[0]), df=x[1] + 4),
        lambda x: stats.multivariate_normal.logpdf(
            DATA[:9], cov=np.exp(-np.abs(DATA[:9] - DATA[:9, None]) * np.exp(x[0]))
        ),
        lambda x: stats.dirichlet.logpdf(special.softmax(x), [1, 2, 0.5]),
        lambda x: stats.dirichlet(np.exp(x)).pdf([[0.1, 0.3], [0.5, 0.3]]),
        lambda x: stats.multinomial.logpmf([[3, 0, 2], [1, 1, 3]], 5, special.softmax(x)),
        lambda x: stats.multinomial(2, [0.5, 0.25, 0.25]).pmf(np.round(x / 3)),
        lambda x: stats.dirichlet_multinomial.logpmf([[3, 0, 2], [1, 1, 2]], np.exp(x), [5, 4]),
        lambda x: stats.wishart.logpdf(COVARIANCE + np.outer(x, x), 4.5, COVARIANCE),
        lambda x: stats.invwishart(4, COVARIANCE).logpdf(np.diag(np.exp(x))),
        lambda x: stats.invwishart.pdf(COVARIANCE, x[0] + 6, COVARIANCE + np.outer(x, x)),
        lambda x: stats.Normal(mu=x[0], sigma=np.exp(x[1])).logpdf(DATA).sum(),
        lambda x: stats.Uniform(a=x[0], b=x[0] + 3).cdf(x[1]),
    ],
)
def test_multivariate_densities_compile(function):
    check_evaluator(function, make_points(dimension=3, count=21))


def test_identify_distribution_returns_parameters():
    assert identify_distribution(stats.gamma(2, scale=3)) == ("gamma", (2,), 0, 3)
    assert identify_distribution(stats.Uniform(a=1, b=4) * 2) == ("uniform", (), 2, 6)
    assert identify_distribution(stats.poisson(3, loc=1)) == ("poisson", (3,), 1, 1)
    assert identify_distribution(DISTRIBUTIONS["Mixture"]()).shapes[1][0] == ("norm", (), 4, 1)


def test_other_objects_are_not_identified():
    class Skewed(type(stats.norm)):
        def _pdf(self, x):
            return 2 * super()._pdf(x) * (x > 0)

    patched = stats.norm()
    patched.pdf = np.cos
    singular = stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True)
    others = [
        Skewed()(),
        patched,
        type(stats.norm)(a=0)(),
        stats.levy_stable(1, 0),
        singular,
        3,
        np.exp,
    ]
    others += [stats.norm, -stats.Uniform(a=0, b=1), stats.Mixture([stats.exp(stats.Normal())])]
    assert [identify_distribution(other) for other in others] == [None] * len(others)
    check_evaluator(Skewed().pdf, path="pointwise")


def test_patched_class_is_not_compiled(monkeypatch):
    check_evaluator(stats.norm.pdf)
    monkeypatch.setattr(type(stats.norm), "_pdf", lambda _, x: np.exp(-abs(x)))
    check_evaluator(stats.norm.pdf, path="pointwise")


def test_huge_counts_keep_scipys_precision():
    check_evaluator(stats.binom(10**12, 0.5).pmf, 5e11 + np.arange(20))


def test_scipy_is_not_imported():
    code = """
import math, sys
from fastmc import explain
assert explain(lambda x: math.erf(x) + math.lgamma(x), 1.0).path == "compiled"
assert "scipy.stats" not in sys.modules and "scipy.special" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: stats.dirichlet.logpdf([x, 1 - x], [2, 3]), "greater than or equal to zero"),
        (lambda x: stats.multivariate_normal.pdf([0, 0], cov=[[1, x], [x, 1]]), "semidefinite"),
    ],
)
def test_scipys_errors_are_raised(function, message):
    evaluator = check_evaluator(function, make_points(0.1, 0.9, count=9))
    with pytest.raises(ValueError, match=message):
        evaluator([0.5, 2.0])


def test_randomized_method_is_not_compiled():
    assert explain(lambda x: stats.multivariate_normal.cdf(x, [0, 0]), [1, 1]).path == "pointwise"


def test_distribution_that_cannot_be_copied_is_not_compiled():
    explanation = explain(stats.poisson_binom([0.2, 0.5]).pmf, 1.0)
    assert explanation.path == "pointwise"
    assert "not known to be deterministic" in explanation.reason


def test_changed_distribution_is_traced_again():
    histogram, frozen = stats.rv_histogram(np.histogram(DATA, 9)), stats.rice(1)

    def function(x):
        return histogram.pdf(x) + frozen.pdf(x)

    check_evaluator(function)
    frozen.args = (2,)
    check_evaluator(function)
    histogram._hpdf *= 2
    check_evaluator(function)
