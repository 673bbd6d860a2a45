"""Identifies SciPy's distribution objects, and reads their families and parameters."""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

METHOD_ALIASES = {
    "pmf": "pdf",
    "logpmf": "logpdf",
    "ccdf": "sf",
    "logccdf": "logsf",
    "icdf": "ppf",
    "iccdf": "isf",
}
METHODS = frozenset(
    ("pdf", "logpdf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf", *METHOD_ALIASES)
)
# `stats.make_distribution` gives these families the values that their classic methods have.
_CUSTOM_FAMILY_NAMES = """
    norm uniform expon gamma chi2 beta t cauchy lognorm laplace logistic weibull_min truncnorm
    halfnorm halfcauchy poisson binom bernoulli
"""
_CUSTOM_FAMILIES = frozenset(_CUSTOM_FAMILY_NAMES.split())
# The first has settings that are not parameters, and the second has a vector for one parameter.
_NON_ELEMENTWISE_FAMILIES = frozenset({"levy_stable", "poisson_binom"})
# The multivariate families that have no `ScipySpec`, but whose densities compile.
DENSITY_PARAMETERS = {
    "dirichlet": ("alpha",),
    "dirichlet_multinomial": ("alpha", "n"),
    "multinomial": ("n", "p"),
    "wishart": ("df", "scale"),
    "invwishart": ("df", "scale"),
}
_DEFINING_METHODS = METHODS | {"rvs", "sample", "argcheck", "get_support", "stats", "munp"}
_DEFINING_ATTRIBUTES = frozenset(
    form.format(n) for n in _DEFINING_METHODS for form in ("{}", "_{}", "_{}_formula")
)
MULTIVARIATE_PARSERS = {
    "multivariate_normal": lambda mean=None, cov=1, allow_singular=False: ((), mean, cov),
    "multivariate_t": lambda loc=None, shape=1, df=1: ((df,), loc, shape),
}


class ScipySpec(NamedTuple):
    """A distribution as a family and its parameters, which may be arrays, or invalid.

    `family` is a name in `scipy.stats`. For the multivariate normal and t, `loc` is a vector and
    `scale` the covariance or shape matrix. For "mixture", `shapes` is (weights, components).
    """

    family: str
    shapes: tuple[Any, ...]
    loc: Any = 0.0
    scale: Any = 1.0


@functools.lru_cache(maxsize=256)
def _make_member_getter(kind: type) -> Callable[[type], tuple[object, ...]]:
    """Return a function that reads a class's constructor, module name and defining methods."""
    return operator.attrgetter(
        "__init__", "__module__", *(n for n in _DEFINING_ATTRIBUTES if hasattr(kind, n))
    )


@functools.lru_cache(maxsize=256)
def _are_defined_by_scipy(members: tuple[object, ...]) -> bool:
    _, module, *methods = members
    module_names = [
        str(module),
        *(getattr(m, "__globals__", {}).get("__name__", "") for m in methods),
    ]
    return all(home.startswith("scipy.") for home in module_names)


def is_unpatched(distribution: object) -> bool:
    """Return whether the methods that define a distribution are all SciPy's own."""
    kind: type = type(distribution)
    return vars(distribution).keys().isdisjoint(_DEFINING_ATTRIBUTES) and _are_defined_by_scipy(
        _make_member_getter(kind)(kind)
    )


def is_scipy_distribution(value: object) -> bool:
    """Return whether `value` is one of SciPy's families or distributions, compiled or not."""
    is_from_stats = type(value).__module__.startswith("scipy.stats.")
    return is_from_stats and (hasattr(value, "entropy") or hasattr(value, "logpmf"))


def is_deterministic(distribution: object, method: str) -> bool:
    """Return whether a method runs only SciPy's own code, and draws no random numbers."""
    d = distribution
    if "multivariate" in type(d).__module__ and method in ("cdf", "logcdf"):
        return False  # randomized quasi-Monte Carlo
    if type(d).__name__ == "CustomDistribution":
        return _get_source_family_name(d) is not None
    parts = [vars(d)[name] for name in ("dist", "_dist") if name in vars(d)]
    parts += vars(d).get("_components", ())
    is_scipys = is_scipy_distribution(d) or type(d).__name__ == "gaussian_kde"
    return is_scipys and is_unpatched(d) and all(is_deterministic(part, method) for part in parts)


def get_family_name(generator: Any) -> str | None:
    """Return the name of an unchanged family such as ``stats.norm``.

    It is univariate with scalar parameters, or one of the multivariate families that compile.
    """
    cls = type(generator)
    if not cls.__module__.startswith("scipy.stats.") or not cls.__name__.endswith("_gen"):
        return None
    is_univariate = hasattr(generator, "badvalue")
    name = generator.name if is_univariate else cls.__name__.removesuffix("_gen")
    reference: Any = getattr(sys.modules.get("scipy.stats"), str(name), None)
    if type(reference) is not cls or not is_unpatched(generator):
        return None
    if not is_univariate:
        return name if name in MULTIVARIATE_PARSERS or name in DENSITY_PARAMETERS else None
    has_same_support = (generator.a, generator.b) == (reference.a, reference.b)
    is_standard = has_same_support and generator.badvalue != generator.badvalue
    return name if is_standard and name not in _NON_ELEMENTWISE_FAMILIES else None


@functools.cache
def get_private_family(name: str) -> Any:
    """Return a copy of the univariate family called `name`, which the user cannot change."""
    family = getattr(importlib.import_module("scipy.stats"), name)
    return type(family)(**family._updated_ctor_param() | {"badvalue": np.nan})


def _get_source_family_name(distribution: object) -> str | None:
    """Return the name of the family from which `stats.make_distribution` made a distribution."""
    if not _DEFINING_ATTRIBUTES.isdisjoint(vars(distribution)):
        return None
    formulas = ("_logpdf_formula", "_pdf_formula", "_logpmf_formula", "_pmf_formula")
    sources = (
        getattr(getattr(type(distribution), name, None), "__self__", None) for name in formulas
    )
    return next(filter(None, map(get_family_name, sources)), None)


def bind_parameters(name: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> ScipySpec:
    """Parse arguments as SciPy's family called `name` does."""
    if name in MULTIVARIATE_PARSERS:
        return ScipySpec(name, *MULTIVARIATE_PARSERS[name](*args, **kwargs))
    return ScipySpec(name, *getattr(sys.modules["scipy.stats"], name)._parse_args(*args, **kwargs))


def _identify_new_style(distribution: Any) -> ScipySpec | None:
    """Identify a distribution of SciPy's newer interface, such as ``stats.Normal``."""
    d = distribution
    match type(d).__name__:
        case "StandardNormal":
            return ScipySpec("norm", ())
        case "Normal":
            return ScipySpec("norm", (), d.mu, d.sigma)
        case "Uniform":
            return ScipySpec("uniform", (), d.a, d.b - d.a)
        case "Logistic":
            return ScipySpec("logistic", ())
        case "Binomial":
            return ScipySpec("binom", (d.n, d.p))
        case "ShiftedScaledDistribution":
            if (base := identify_distribution(d._dist)) and np.all(d.scale > 0):
                return base._replace(loc=base.loc * d.scale + d.loc, scale=base.scale * d.scale)
        case "TruncatedDistribution":
            if (base := identify_distribution(d._dist)) and base.family == "norm":
                bounds = tuple((bound - base.loc) / base.scale for bound in d.support())
                return ScipySpec("truncnorm", bounds, base.loc, base.scale)
        case "Mixture" if all(components := tuple(map(identify_distribution, d.components))):
            return ScipySpec("mixture", (d.weights, components))
    return None


def identify_distribution(distribution: Any) -> ScipySpec | None:
    """Return the family and parameters of a frozen or newer SciPy distribution, if it has one.

    Subclasses, patched objects and singular covariances are not identified.
    """
    d = distribution
    if not type(d).__module__.startswith("scipy.stats.") or not hasattr(d, "__dict__"):
        return None
    if type(d).__name__ == "CustomDistribution":  # from stats.make_distribution
        if (name := _get_source_family_name(d)) not in _CUSTOM_FAMILIES:
            return None
        shapes = getattr(sys.modules["scipy.stats"], str(name)).shapes or ""
        return ScipySpec(
            str(name), tuple(getattr(d, shape) for shape in shapes.replace(",", "").split())
        )
    if not is_unpatched(d):
        return None
    match type(d).__name__:
        case "rv_continuous_frozen" | "rv_discrete_frozen":
            name = get_family_name(d.dist)
            return None if name is None else bind_parameters(name, d.args, d.kwds)
        case "multivariate_normal_frozen" if (
            get_family_name(d._dist) and d.cov_object.rank == d.dim
        ):
            return ScipySpec("multivariate_normal", (), d.mean, d.cov)
        case "multivariate_t_frozen" if get_family_name(d._dist) and d.shape_info.rank == d.dim:
            return ScipySpec("multivariate_t", (d.df,), d.loc, d.shape)
    return _identify_new_style(d)


def get_density_parameters(distribution: Any) -> tuple[str, dict[str, object]] | None:
    """Return the family and the parameters of a frozen member of `DENSITY_PARAMETERS`."""
    family = type(distribution).__name__.removesuffix("_frozen")
    if family not in DENSITY_PARAMETERS:
        return None
    parameters = {name: getattr(distribution, name) for name in DENSITY_PARAMETERS[family]}
    if "scale" in parameters:  # SciPy uses its own factor, even if the user changes the matrix
        parameters["scale"] = distribution.C @ distribution.C.T
    return family, parameters


def describe_parameters(distribution: object) -> tuple[object, ...] | None:
    """Return what `identify_distribution` does, in plain tuples, which guards can compare."""

    def to_plain_tuples(value: object) -> Any:
        return tuple(map(to_plain_tuples, value)) if isinstance(value, tuple) else value

    return to_plain_tuples(identify_distribution(distribution))
