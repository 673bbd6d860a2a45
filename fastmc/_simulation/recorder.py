"""The generator behind a traced model's `rng`: each draw adds nodes to the path's graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    broadcast_elements,
    is_traced,
    stack_scalars,
)
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.elements import (
    MAX_SCALARIZED_SIZE,
    ElementFunction,
    Elements,
    add_buffer,
)
from fastmc._compiler.frontend.indices import ElementIndex, check_index_kind
from fastmc._compiler.frontend.interpreter.allocations import check_write
from fastmc._compiler.frontend.iterators import getitem
from fastmc._compiler.frontend.list_tracer import CAPACITY, deoptimize_above_capacity
from fastmc._compiler.frontend.loop_tracing import trace_range
from fastmc._compiler.frontend.proxies.user_functions import UserFunctionProxy
from fastmc._compiler.frontend.rules.python import get_converted_type
from fastmc._compiler.frontend.rules.random import GeneratorTracer
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    deoptimize_if,
    deoptimize_unless_finite,
    get_float_node,
    make_literal,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import make_prefix
from fastmc._compiler.frontend.state import TracedState
from fastmc._compiler.ir.nodes import TRUE
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import FLOAT, INT, UINT
from fastmc._simulation import library_draws
from fastmc._simulation.generator_base import PathGeneratorBase
from fastmc._simulation.intrinsics import (
    MAX_INTEGER,
    Advance,
    CheckParameters,
    Draw,
    InitialState,
    has_bounded_result,
)
from fastmc._simulation.path_generator import validate_parameters
from fastmc._simulation.path_state import COUNTER_WORDS
from fastmc._variates.continuous.exponential import EXPONENTIAL, STANDARD_EXPONENTIAL
from fastmc._variates.continuous.normal import NORMAL, STANDARD_NORMAL
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._methods.conversions import Out, Size, validate_broadcast

_MAX_UNROLLED_DRAWS = 4  # each copy of a sampler adds to the compile time
# With these parameters, a sampler gives the bits of a cheaper one.
_STANDARD_FORMS = {
    (NORMAL, (0.0, 1.0)): STANDARD_NORMAL,
    (EXPONENTIAL, (1.0,)): STANDARD_EXPONENTIAL,
}


def _add_intrinsic(
    intrinsic: InitialState | Advance | CheckParameters | Draw, *inputs: int
) -> list[int]:
    context = get_context()
    node = context.add("intrinsic", *inputs, attribute=intrinsic)
    return [
        context.add("result", node, attribute=position, dtype=dtype)
        for position, dtype in enumerate(intrinsic.result_dtypes)
    ]


def _convert_parameter(value: ScalarTracer, is_integer: bool) -> int:
    if not is_integer:
        return get_float_node(value)
    if float in value.kinds:
        abort_trace("an integer parameter of a draw is a float")
    constant = get_context().get_constant_value(value.node)
    if constant is None:
        deoptimize_if(~(apply_op("absolute", value) < make_literal(float(MAX_INTEGER))))
    elif abs(constant) >= MAX_INTEGER:
        abort_trace(f"an integer parameter of a draw is not below {MAX_INTEGER}")
    return get_float_node(value)


def _fill_array(
    shape: tuple[int, ...], kind: type, count: ElementIndex, draw: ElementFunction
) -> ArrayTracer:
    """Return an array whose first `count` elements a loop has drawn."""
    if (size := math.prod(shape)) <= MAX_SCALARIZED_SIZE:
        array = as_array(np.zeros(shape, kind))
    else:
        array = ArrayTracer(shape, Elements.from_buffer(add_buffer(size), size, kind))

    def store_draw(i: ScalarTracer) -> None:
        value = draw(i)
        array.state.write(1, lambda _: i, lambda _: value)

    trace_range(0, count, store_draw)
    return array


class PathRecorder(PathGeneratorBase):
    """Follows `PathGenerator`, with a state of graph nodes. `tracer` is what the model sees."""

    def __init__(self) -> None:
        self._state = TracedState(tuple(_add_intrinsic(InitialState())))
        self.tracer = GeneratorTracer(self)

    @property
    def _stream(self) -> NoReturn:
        abort_trace("this form of a Generator method is not compiled")

    def spawn(self, n_children: int) -> NoReturn:
        abort_trace("rng.spawn is not compiled")

    def _record_draw(
        self, spec: SamplerSpec, parameters: Sequence[int], is_valid: int
    ) -> ScalarTracer:
        get_context().draw_count += 1
        results = _add_intrinsic(Advance(spec.words_per_draw), *self._state.value)
        self._state.value = tuple(results[spec.words_per_draw :])
        words = results[: spec.words_per_draw + COUNTER_WORDS]
        (node,) = _add_intrinsic(Draw(spec.name), is_valid, *words, *parameters)
        if spec.result_type is FLOAT:
            return ScalarTracer(node)
        if not has_bounded_result(spec):
            deoptimize_unless_finite(ScalarTracer(node))
        return ScalarTracer(node, int)

    def _draw_scalar(self, spec: SamplerSpec, values: Sequence[ScalarTracer]) -> ScalarTracer:
        context, is_valid = get_context(), TRUE
        nodes = [
            _convert_parameter(value, element_type is INT)
            for value, element_type in zip(values, spec.parameters.values(), strict=True)
        ]
        constants = tuple(map(context.get_constant_value, nodes))
        if standard_spec := _STANDARD_FORMS.get((spec, constants)):  # type: ignore[arg-type]
            return self._record_draw(standard_spec, (), TRUE)
        if None not in constants:
            validate_parameters(spec, constants)
        elif spec.constraints:
            (is_valid,) = _add_intrinsic(CheckParameters(spec.name), *nodes)
            context.deopt_conditions.append(context.add("not", is_valid))
        return self._record_draw(spec, nodes, is_valid)

    def _draw(
        self,
        spec: SamplerSpec,
        parameters: Sequence[object],
        size: Size,
        dtype: DTypeLike | None = None,
        out: Out = None,
    ) -> Any:
        dtype = spec.result_type.value if dtype is None else get_converted_type(dtype)  # type: ignore[arg-type]
        if out is not None or np.dtype(dtype) != spec.result_type.value or spec.result_type is UINT:
            abort_trace(f"a draw of dtype {np.dtype(dtype)}, or with out=, is not compiled")
        operands = [
            as_array(value)
            if isinstance(value, np.ndarray | list | tuple | range)
            else to_scalar(value)
            for value in parameters
        ]
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))

        def draw_element(shape: tuple[int, ...]) -> ElementFunction:
            sources = [broadcast_elements(operand, shape) for operand in operands]
            return lambda i: self._draw_scalar(spec, [source(i) for source in sources])

        return self._draw_array(draw_element, shape, size, spec.result_type is not FLOAT)

    def _draw_array(
        self,
        make_drawer: Callable[[tuple[int, ...]], ElementFunction],
        parameter_shape: tuple[int, ...],
        size: Any,
        is_integer: bool,
    ) -> Any:
        """Draw the elements in C order, now: unlike arithmetic, a draw cannot be deferred."""
        if size is None and not parameter_shape:
            return make_drawer(())(0).with_python_scalar(True)
        kind = int if is_integer else float
        lengths = (
            parameter_shape if size is None else size if isinstance(size, tuple | list) else (size,)
        )
        if is_traced(lengths):
            if len(lengths) > 1 or parameter_shape:
                abort_trace("a size that depends on the path needs one axis and scalar parameters")
            check_index_kind(length := to_scalar(lengths[0]))
            deoptimize_if(length < 0)
            deoptimize_above_capacity(length, CAPACITY, "an array of random size")
            length = ScalarTracer(np.clip(ScalarTracer(length.node), 0, CAPACITY).node, int)  # type: ignore[attr-defined]
            return make_prefix(_fill_array((CAPACITY,), kind, length, make_drawer(())), length)
        shape = np.empty(lengths, []).shape
        validate_broadcast(parameter_shape, shape)
        count, draw = math.prod(shape), make_drawer(shape)
        if not count:
            return np.empty(shape, kind)
        if count <= _MAX_UNROLLED_DRAWS:
            return stack_scalars(list(map(draw, range(count))), shape)
        return _fill_array(shape, kind, count, draw)

    def draw_from_table(self, spec: SamplerSpec, table: WordArray, size: Size) -> Any:
        """Draw from a sampler whose only parameter is the address of `table`."""
        node = get_context().add_array_arg(table.view(np.float64))

        def draw(_: ElementIndex) -> ScalarTracer:
            return self._record_draw(spec, [node], TRUE)

        return self._draw_array(lambda _: draw, (), size, spec.result_type is not FLOAT)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        out: Out = None,
    ) -> Any:
        bounds = (0, low) if high is None else (low, high)
        result = self._draw(INTEGERS, (*bounds, int(bool(endpoint))), size, dtype, out)
        is_python_scalar = get_converted_type(dtype) is int  # type: ignore[arg-type]
        return (
            result.with_python_scalar(is_python_scalar) if type(result) is ScalarTracer else result
        )

    def _to_array(self, values: object) -> Any:
        return as_array(values) if is_traced(values) else np.asarray(values)

    def _call_composite(self, function: Any, *args: object) -> Any:
        context = get_context()
        reason = context.deopt_reason  # these functions raise only where a parameter is invalid
        result = UserFunctionProxy(function)(self.tracer, *args)
        context.deopt_reason = reason
        return result

    def _get_item(self, items: Any, index: Any) -> Any:
        if (
            type(index) is ScalarTracer
            and isinstance(items, np.ndarray)
            and items.dtype.kind in "OSU"
        ):
            return next((x for i, x in enumerate(items[:-1]) if index == i), items[-1])
        return getitem(items, index)

    def _reorder_items(self, items: Any, indices: Any) -> Sequence[Any]:
        check_write(items, [indices])
        return super()._reorder_items(items, indices)

    def call_library(
        self, function: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return library_draws.trace_library_draw(self, function, args, kwargs)
