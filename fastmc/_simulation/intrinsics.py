"""The operations that a path's graph has besides those of any function: seeding and drawing.

Integers are floats in the graph. A sampler's are converted exactly below `MAX_INTEGER`.
"""

import dataclasses
import math
from collections.abc import Sequence

from fastmc._compiler.ir.nodes import DType
from fastmc._math.arithmetic import ROUNDING_SHIFT
from fastmc._simd import (
    FLOAT,
    INT,
    Pointer,
    Vector,
    as_float,
    as_int,
    as_uint,
    get_active_mask,
    where,
)
from fastmc._simd.vector import get_builder, use_builder
from fastmc._simulation.path_state import STATE_WORDS, emit_draw, take_words
from fastmc._variates.algorithms.integer_conversion import round_to_int
from fastmc._variates.sampler_spec import SAMPLER_SPECS, SamplerSpec

MAX_INTEGER = 2**51
MAX_ITERATIONS = 2**40  # of one loop in one path, which takes hours


def has_bounded_result(spec: SamplerSpec) -> bool:
    """Return whether an integer sampler's result is bounded by an integer parameter or a table."""
    return any(element_type is not FLOAT for element_type in spec.parameters.values())


def _convert_parameters(spec: SamplerSpec, values: Sequence[Vector | Pointer]) -> list[Vector]:
    return [
        as_uint(value.address)
        if isinstance(value, Pointer)
        else round_to_int(value)
        if element_type is INT
        else value
        for value, element_type in zip(values, spec.parameters.values(), strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class InitialState:
    """Has no inputs. The code generator supplies the words of each lane's state."""

    result_dtypes = (DType.WORD,) * STATE_WORDS


@dataclasses.dataclass(frozen=True)
class Advance:
    """From a state, gives `word_count` words and the next state. Branches can share this node."""

    word_count: int

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        return (DType.WORD,) * (self.word_count + STATE_WORDS)

    def emit(self, *state: Vector) -> tuple[Vector, ...]:
        words, state = take_words(state, self.word_count)
        return *words, *state


@dataclasses.dataclass(frozen=True)
class CheckParameters:
    """Gives whether the parameters meet the constraints of the sampler named `name`."""

    name: str
    result_dtypes = (DType.BOOL,)

    def emit(self, *parameters: Vector) -> tuple[Vector]:
        spec = SAMPLER_SPECS[self.name]
        by_name = dict(zip(spec.parameters, _convert_parameters(spec, parameters), strict=True))
        first, *others = (
            ~constraint.is_violated(*map(by_name.get, constraint.parameter_names))
            for constraint in spec.constraints
        )
        for other in others:
            first &= other
        return (first,)


@dataclasses.dataclass(frozen=True)
class Draw:
    """From a validity flag, words, counter words and parameters, gives a sampler's value.

    An integer that is not below `MAX_INTEGER` becomes infinite.
    """

    name: str
    result_dtypes = (DType.FLOAT,)

    def emit(self, is_valid: Vector, *inputs: Vector) -> tuple[Vector]:
        spec = SAMPLER_SPECS[self.name]
        split = len(inputs) - len(spec.parameters)
        # With invalid parameters a rejection loop might not end.
        with use_builder(get_builder(), get_active_mask(is_valid)):
            value = emit_draw(spec, [*inputs[:split], *_convert_parameters(spec, inputs[split:])])
        if spec.result_type is FLOAT:
            return (value,)
        converted = as_float(value + as_int(ROUNDING_SHIFT)) - ROUNDING_SHIFT
        is_exact = has_bounded_result(spec) or as_uint(value) >> 51 == 0
        return (where(is_exact, converted, math.inf),)
