"""Implements `Distribution.sample` in compiled code, with the same values as in Python."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, models
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.imputils import lower_constant
from numba.extending import (
    NativeValue,
    make_attribute_wrapper,
    overload_method,
    register_model,
    typeof_impl,
    unbox,
)

from fastmc._distributions.discrete import WEIGHTED_INDEX, CategoricalDistribution
from fastmc._distributions.inversion.distribution import INVERSION_TABLE, TableDistribution
from fastmc._distributions.public import Distribution
from fastmc._execution.tile_abi import emit_kernel_call
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction
from fastmc._numba_ext.call_plans import Shape, specialized_helper
from fastmc._numba_ext.generator_type import GeneratorType, get_buffer
from fastmc._numba_ext.overloads.elementwise import get_scalar_filler, get_scalar_sampler
from fastmc._runtime.kernel import COMPILE_OPTIONS, STATUS_OK
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray, WordArray
from fastmc._simd import BOOL, FLOAT, UINT, Pointer, Vector, allocate_stack, as_uint, make_intrinsic
from fastmc._tiles.combinators import OPEN_UNIFORM

_TILE_SIZE = 512  # probabilities in each call of a compiled ppf
_PPF_ERROR_MESSAGE = "ppf raised an exception or returned NaN: call sample from Python to see where"
# The arrays of distributions that are globals of compiled code, which may hold their addresses.
_constant_arrays: list[tuple[np.ndarray, ...]] = []


class DistributionType(types.Type):
    """The Numba type of a `Distribution`, which is represented by a tuple of arrays.

    The first array is an inversion table if `kind` is "table", a guide table if it is "weights",
    and the closure record of a tile function if it is "ppf". A guide table may be followed by the
    values to draw, whose type is `values`.
    """

    def __init__(self, kind: str, values: types.Type | None) -> None:
        self.kind = kind
        self.values = values
        self.arrays = types.Tuple([types.uint64[::1], *([] if values is None else [values])])
        super().__init__(f"fastmc.Distribution({kind}, {values})")

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_distribution_type_v1, (self.kind, self.values)


@restore_function
def _restore_distribution_type_v1(kind: str, values: types.Type | None) -> DistributionType:
    return DistributionType(kind, values)


@register_model(DistributionType)
class _DistributionModel(models.StructModel):
    def __init__(self, manager: DataModelManager, numba_type: DistributionType) -> None:
        super().__init__(manager, numba_type, [("arrays", numba_type.arrays)])


make_attribute_wrapper(DistributionType, "arrays", "_arrays")
_get_distribution_type = functools.cache(DistributionType)


@typeof_impl.register(Distribution)
def _infer_distribution_type(distribution: Distribution, _: object = None) -> DistributionType:
    implementation = distribution._implementation
    if isinstance(implementation, CategoricalDistribution):
        values = implementation.values
        return _get_distribution_type("weights", None if values is None else typeof(values))
    kind = "table" if isinstance(implementation, TableDistribution) else "ppf"
    return _get_distribution_type(kind, None)


def _get_owning_closure(function: TileFunction) -> np.ndarray:
    """Return a view of the closure record of `function` that keeps `function` alive."""
    interface = function.closure.__array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=function))


def _get_arrays(distribution: Distribution) -> tuple[np.ndarray, ...]:
    """Return the arrays that represent `distribution` in compiled code."""
    implementation = distribution._implementation
    if isinstance(implementation, CategoricalDistribution) and implementation.values is not None:
        return implementation.table, implementation.values
    if isinstance(implementation, CategoricalDistribution | TableDistribution):
        return (implementation.table,)
    return (_get_owning_closure(implementation.build_quantile()),)


Distribution._arrays = property(_get_arrays)  # type: ignore[attr-defined]
# Numba's dispatcher reads this attribute before it falls back to the slower `typeof`.
Distribution._numba_type_ = property(_infer_distribution_type)  # type: ignore[attr-defined]


@unbox(DistributionType)
def _unbox_distribution(
    numba_type: DistributionType, distribution: ir.Value, c: Any
) -> NativeValue:
    struct = c.context.make_helper(c.builder, numba_type)
    is_error = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    arrays = c.pyapi.object_getattr_string(distribution, "_arrays")
    with c.builder.if_then(cgutils.is_not_null(c.builder, arrays), likely=True):
        native = c.unbox(numba_type.arrays, arrays)
        struct.arrays = native.value
        c.builder.store(native.is_error, is_error)
        c.pyapi.decref(arrays)
    return NativeValue(struct._getvalue(), is_error=c.builder.load(is_error))


@lower_constant(DistributionType)
def _lower_constant(
    context: BaseContext,
    builder: ir.IRBuilder,
    numba_type: DistributionType,
    distribution: Distribution,
) -> ir.Value:
    arrays = _get_arrays(distribution)
    _constant_arrays.append(arrays)
    if numba_type.kind == "ppf":  # a closure record holds addresses, so disable Numba's cache
        context.add_dynamic_addr(builder, arrays[0].ctypes.data, info="ppf")
    struct = context.make_helper(builder, numba_type)
    struct.arrays = context.get_constant_generic(builder, numba_type.arrays, arrays)
    return struct._getvalue()


def _emit_tile_call(
    closure: Pointer, u: Pointer, out: Pointer, count: Vector | int, stride: Vector | int
) -> Vector:
    """Emit a call of the ppf on `count` probabilities, and return whether it succeeded."""
    return emit_kernel_call(closure[0], closure, u, out, count, stride) == STATUS_OK


def _emit_scalar_call(closure: Pointer, u: Vector) -> tuple[Vector, Vector]:
    """Emit a call of the ppf on `u`, and return whether it succeeded, and the quantile."""
    source = allocate_stack(ROW_ALIGNMENT, np.float64)
    out = allocate_stack(ROW_ALIGNMENT, np.float64)
    source.store(0, u.broadcast(ROW_ALIGNMENT))
    return _emit_tile_call(closure, source, out, 1, ROW_ALIGNMENT), out[0]


_get_address = make_intrinsic(lambda table: as_uint(table.address), UINT)
_call_ppf_on_scalar = make_intrinsic(_emit_scalar_call, (BOOL, FLOAT))
_call_ppf_on_tile = make_intrinsic(_emit_tile_call, BOOL)


@functools.cache
def _get_samplers(kind: str) -> tuple[Dispatcher, Dispatcher]:
    """Return the helpers that draw a scalar and an array from a distribution of this `kind`."""
    spec = {"table": INVERSION_TABLE, "weights": WEIGHTED_INDEX, "ppf": OPEN_UNIFORM}[kind]
    dtype = np.dtype(spec.result_type.value)
    draw_scalar = get_scalar_sampler(spec, dtype)
    fill_array = get_scalar_filler(spec, dtype)

    def draw_scalar_from_table(buffer: Buffer, table: WordArray) -> float:
        return draw_scalar(buffer, (_get_address(table),))

    def draw_array_from_table(buffer: Buffer, table: WordArray, size: int | Shape) -> np.ndarray:
        out = np.empty(size, dtype)
        fill_array(buffer, (_get_address(table),), out)
        return out

    def draw_scalar_by_ppf(buffer: Buffer, closure: WordArray) -> float:
        succeeded, x = _call_ppf_on_scalar(closure, draw_scalar(buffer, ()))
        if not succeeded:
            raise ValueError(_PPF_ERROR_MESSAGE)
        return x

    def draw_array_by_ppf(buffer: Buffer, closure: WordArray, size: int | Shape) -> FloatArray:
        out = np.empty(size)
        flat_out = out.reshape(-1)
        uniforms = np.zeros(_TILE_SIZE)
        quantiles = np.empty(_TILE_SIZE)
        for start in range(0, flat_out.size, _TILE_SIZE):
            count = min(_TILE_SIZE, flat_out.size - start)
            fill_array(buffer, (), uniforms[:count])
            if not _call_ppf_on_tile(closure, uniforms, quantiles, count, _TILE_SIZE):
                raise ValueError(_PPF_ERROR_MESSAGE)
            for i in range(count):
                flat_out[start + i] = quantiles[i]
        return out

    make_helper = specialized_helper(kind)
    if kind == "ppf":
        return make_helper(draw_scalar_by_ppf), make_helper(draw_array_by_ppf)
    return make_helper(draw_scalar_from_table), make_helper(draw_array_from_table)


# Numba requires an overload and its implementation to have equal signatures, annotations included.
@overload_method(DistributionType, "sample", jit_options={**COMPILE_OPTIONS, "forceinline": True})
def _overload_sample(self, size=None, rng=None):  # type: ignore[no-untyped-def]
    if not isinstance(rng, GeneratorType):
        raise TypingError(
            f"in compiled code rng must be a generator of fastmc's own engine, got {rng}: "
            "make one with fastmc.random.default_rng(seed) or fastmc.stream(seed, index)"
        )
    draw_scalar, draw_array = _get_samplers(self.kind)
    is_scalar = size is None or isinstance(size, types.NoneType | types.Omitted)
    if self.values is None and is_scalar:
        return lambda self, size=None, rng=None: draw_scalar(get_buffer(rng), self._arrays[0])
    if self.values is None:
        return lambda self, size=None, rng=None: draw_array(get_buffer(rng), self._arrays[0], size)

    def draw_value(self, size=None, rng=None):  # type: ignore[no-untyped-def]
        return self._arrays[1][draw_scalar(get_buffer(rng), self._arrays[0])]

    def draw_values(self, size=None, rng=None):  # type: ignore[no-untyped-def]
        table, values = self._arrays
        indices = draw_array(get_buffer(rng), table, size)
        return values[indices.ravel()].reshape(indices.shape + values.shape[1:])

    return draw_value if is_scalar else draw_values
