"""Reads and validates the parameters of a SciPy distribution, and finds its built-in sampler."""

import math
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._bitgen.stream import Stream
from fastmc._distributions.builtin import BuiltinSampler
from fastmc._distributions.scipy.sampler_table import CONTINUOUS_SAMPLERS, DISCRETE_SAMPLERS
from fastmc._scipy_compat.introspection import (
    ScipySpec,
    bind_parameters,
    identify_distribution,
    is_unpatched,
)
from fastmc._scipy_compat.private_api import are_shapes_valid, freeze_family
from fastmc._scipy_compat.protocols import Frozen, Parameter, Univariate
from fastmc._variates.continuous.normal import NORMAL
from fastmc._variates.dispatch import get_dispatcher

_VALIDATION_STREAM = Stream(0, 0, threading.RLock())  # for empty draws, which only validate
_VECTOR_PARAMETER_FAMILY = "poisson_binom"  # its one parameter is a vector, and is not a batch


def is_discrete(distribution: object) -> bool:
    """Return whether a SciPy family or distribution of any interface is discrete."""
    if hasattr(distribution, "sample"):  # every class of the new interface has `pdf` and `pmf`
        return any(cls.__name__ == "DiscreteDistribution" for cls in type(distribution).__mro__)
    return not hasattr(distribution, "logpdf") or isinstance(
        getattr(distribution, "dist", None), sys.modules["scipy.stats"].rv_discrete
    )


def ensure_frozen(distribution: object, name: str) -> Any:
    """Freeze a family that has no shape parameters. Return any other SciPy object unchanged."""
    stats = sys.modules["scipy.stats"]
    family: Any = distribution
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        return distribution
    if family.numargs:
        raise TypeError(f"{name} lacks its parameters: write stats.{family.name}({family.shapes})")
    return freeze_family(family)


def identify_any_family(distribution: Frozen) -> ScipySpec | None:
    """Extend `identify_distribution` to the SciPy families that the compiler has no formula for."""
    if spec := identify_distribution(distribution):
        return spec
    family = getattr(distribution, "dist", None)
    original = getattr(sys.modules["scipy.stats"], str(getattr(family, "name", "")), None)
    if family is None or original is None or type(original) is not type(family):
        return None
    if original.name == _VECTOR_PARAMETER_FAMILY:
        return None
    has_same_support = (family.a, family.b) == (original.a, original.b)
    if has_same_support and is_unpatched(family) and is_unpatched(distribution):
        return bind_parameters(family.name, distribution.args, distribution.kwds)
    return None


def _to_parameter(value: ArrayLike) -> Parameter:
    """Return a Python number, or an array of int64 or float64."""
    if type(value) is float or type(value) is int:
        return value
    array = np.asarray(value)
    array = array.astype(np.int64 if array.dtype.kind in "biu" else np.float64, copy=False)
    return array if array.ndim else array.item()


def _is_finite(value: Parameter) -> bool | np.ndarray:
    """Return ``np.isfinite(value)``, without its overhead for scalars."""
    return (value > -math.inf) & (value < math.inf)


def _is_all_true(condition: bool | np.ndarray) -> bool:
    """Return ``np.all(condition)``, without its overhead for scalars."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else condition)


def validate_parameters(spec: ScipySpec, name: str) -> ScipySpec:
    """Return a univariate `spec` with `Parameter` values. Raise ValueError for invalid ones."""
    loc, scale, *shapes = map(_to_parameter, (spec.loc, spec.scale, *spec.shapes))
    if not _is_all_true(_is_finite(loc) & (scale > 0) & (scale < math.inf)):
        raise ValueError(
            f"{name} needs a finite location and a positive, finite scale; got {loc} and {scale}"
        )
    family = getattr(sys.modules["scipy.stats"], spec.family)
    if shapes and not _is_all_true(are_shapes_valid(family, shapes)):
        values = ", ".join(map(str, shapes))
        raise ValueError(
            f"{name} has invalid parameters for {spec.family}: {family.shapes} = {values}"
        )
    return ScipySpec(spec.family, tuple(shapes), loc, scale)


def get_parameter_shape(spec: ScipySpec) -> tuple[int, ...]:
    """Return the shape to which the parameters of a validated `spec` broadcast."""
    parameters = *spec.shapes, spec.loc, spec.scale
    shapes = [parameter.shape for parameter in parameters if isinstance(parameter, np.ndarray)]
    return np.broadcast_shapes(*shapes) if shapes else ()


def get_batch_shape(distribution: Univariate, name: str) -> tuple[int, ...]:
    """Return the shape to which the parameters broadcast, for a distribution that has no spec.

    Raise ValueError if they are invalid, which SciPy reports by a support of NaN.
    """
    bounds = np.array(distribution.support(), float)
    if np.isnan(bounds).any():
        raise ValueError(f"{name} has invalid parameters: its support is {bounds}")
    parameters = [*getattr(distribution, "args", ()), *getattr(distribution, "kwds", {}).values()]
    if getattr(getattr(distribution, "dist", None), "name", "") == _VECTOR_PARAMETER_FAMILY:
        parameters = []
    return np.broadcast_shapes(bounds.shape[1:], *map(np.shape, parameters))


def find_builtin_sampler(spec: ScipySpec) -> BuiltinSampler | None:
    """Return the sampler for a validated `spec`, or None if none accepts its parameters."""
    if spec.family == "norm":  # this kernel scales and shifts in the same pass
        return BuiltinSampler(NORMAL, (spec.loc, spec.scale))
    make_sampler = CONTINUOUS_SAMPLERS.get(spec.family) or DISCRETE_SAMPLERS.get(spec.family)
    if make_sampler is None:
        return None
    if spec.family != "truncnorm" and not all(_is_all_true(_is_finite(s)) for s in spec.shapes):
        return None  # an infinite shape parameter is a limiting case, which is left to SciPy
    try:
        sampler = make_sampler(*spec.shapes)
        if sampler.spec.constraints and spec.shapes:
            empty_shape = 0, *get_parameter_shape(spec)
            get_dispatcher(sampler.spec).draw(_VALIDATION_STREAM, sampler.parameters, empty_shape)
    except (ValueError, OverflowError):
        return None
    return sampler.with_loc_scale(spec.loc, spec.scale)
