"""Traces the calls with which a model passes its `rng` to a distribution."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import as_array, is_traced
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.iterators import getitem
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, cast, deoptimize_if, to_scalar
from fastmc._distributions.discrete import WEIGHTED_INDEX, CategoricalDistribution
from fastmc._distributions.drawing import Size, get_sample_shape
from fastmc._distributions.inversion.distribution import INVERSION_TABLE, TableDistribution
from fastmc._distributions.public import Distribution
from fastmc._scipy_compat.introspection import get_family_name
from fastmc.random._generator import default_rng

if TYPE_CHECKING:
    from fastmc._simulation.recorder import PathRecorder


def _trace_sample(
    recorder: "PathRecorder", distribution: Distribution, size: Size = None, *, rng: object
) -> object:
    """Make the draws of `Distribution.sample`."""
    implementation, shape = distribution._implementation, get_sample_shape(size)
    if type(implementation) is TableDistribution:
        return recorder.draw_from_table(INVERSION_TABLE, implementation.table, shape)
    if type(implementation) is not CategoricalDistribution:
        abort_trace("sampling from a quantile function is not compiled: use from_cdf or from_pdf")
    indices = recorder.draw_from_table(WEIGHTED_INDEX, implementation.table, shape)
    if implementation.values is None:
        return indices
    items = getitem(implementation.values, indices)
    return items.with_python_scalar(True) if type(items) is ScalarTracer else items


def _trace_rvs(
    recorder: "PathRecorder",
    family: Any,
    /,
    *args: object,
    size: Size = None,
    random_state: object,
    **kwargs: object,
) -> object:
    """Follow SciPy's `rvs`, whose ``_rvs`` makes the draws from the generator's methods."""
    shapes, loc, scale = family._parse_args(*args, **kwargs)
    operands = [as_array(x) if is_traced(x) else np.asarray(x) for x in (*shapes, loc, scale)]
    *shapes, loc, scale = operands
    shape = get_sample_shape(size) or np.broadcast_shapes(*(x.shape for x in operands))
    # SciPy raises for invalid parameters, and draws nothing if the scale is 0.
    deoptimize_if(to_scalar(~np.all(np.logical_and(family._argcheck(*shapes), scale > 0))))
    values = family._rvs(*shapes, size=shape, random_state=recorder.tracer) * scale + loc
    if not hasattr(family, "pmf"):
        return values
    return (
        values.astype(np.int64) if shape else cast(to_scalar(values), int).with_python_scalar(True)
    )


def trace_library_draw(
    recorder: "PathRecorder", function: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> object:
    """Return the traced result of a library call that takes the generator, or NotImplemented."""
    if function is default_rng or function is np.random.default_rng:
        return recorder.tracer
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if name == "sample" and type(owner) is Distribution:
        return _trace_sample(recorder, owner, *args, **kwargs)
    if name != "rvs":
        return NotImplemented
    if get_family_name(owner):
        return _trace_rvs(recorder, owner, *args, **kwargs)
    if get_family_name(family := getattr(owner, "dist", None)):
        get_context().guards.mark_uncacheable()  # its parameters have no guard
        options = dict(zip(("size", "random_state"), args, strict=False), **kwargs)
        return _trace_rvs(recorder, family, *owner.args, **owner.kwds, **options)  # type: ignore[union-attr]
    return NotImplemented
