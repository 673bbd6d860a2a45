"""The specification of an elementwise sampler, and constraints on its parameters."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import LOOKAHEAD_WORDS
from fastmc._runtime.pickling import restore_function
from fastmc._simd import (
    FLOAT,
    INT,
    Pointer,
    Vector,
    as_int,
    as_uint,
    get_vector_width,
    to_vector,
    where,
)
from fastmc._simd.vector import ElementType

# Draws one value in each lane: ``sampler(bits)``.
Sampler = Callable[[DrawBits], Vector]


class ScalarFastPath(NamedTuple):
    """The fast path for one regime of scalar parameters. It has its own loop."""

    applies: Vector
    draw: Sampler
    is_wide: bool = False  # the loop has `SamplerSpec.max_width` lanes instead of `width`


@dataclasses.dataclass(frozen=True)
class ParameterConstraint:
    """A condition on parameters, with the error to raise if it does not hold."""

    parameter_names: tuple[str, ...]
    is_violated: Callable[..., Vector]  # takes those parameters, and is true in the invalid lanes
    message: str
    error_type: type[Exception] = ValueError


def make_constraint(
    is_violated: Callable[..., Vector], message: str, error_type: type[Exception] = ValueError
) -> ParameterConstraint:
    """Return a constraint on the parameters that have the names of `is_violated`'s arguments."""
    names = tuple(inspect.signature(is_violated).parameters)
    return ParameterConstraint(names, is_violated, message, error_type)


def is_negative(x: Vector) -> Vector:
    """Test for a negative value as NumPy does: true for -0.0, false for NaN."""
    return (as_int(x) < 0) & (x <= 0.0)


def require_non_negative(name: str) -> ParameterConstraint:
    return ParameterConstraint((name,), is_negative, f"{name} < 0: it must be zero or more")


def require_positive(name: str) -> ParameterConstraint:
    return ParameterConstraint((name,), lambda x: x <= 0.0, f"{name} <= 0: it must be positive")


def declare_floats(*names: str) -> dict[str, ElementType]:
    """Return `SamplerSpec.parameters` for floating-point parameters."""
    return dict.fromkeys(names, FLOAT)


@dataclasses.dataclass(frozen=True, eq=False)
class SamplerSpec:
    """An elementwise sampler, from which the scalar and array kernels are generated.

    Attributes
    ----------
    name
        A unique name, which identifies the sampler in pickles and in the kernel cache.
    draw
        ``draw(bits, *prepare(*parameters))`` emits one draw in each lane, without validation.
    parameters
        The name and element type of each parameter, in order.
    constraints
        Checked in order before any draw. The first that is violated is reported.
    prepare
        Emits the setup that depends only on the parameters. It runs once if they are scalars.
    words_per_draw
        The number of 64-bit words by which each draw advances the stream, for any parameters.
    result_type
        The element type that `draw` returns.
    clamp_to_float32
        ``clamp_to_float32(value, *prepared)`` adjusts a draw so that it is still in the support
        after rounding to float32.
    values_per_draw
        The number of consecutive results that one draw returns, interleaved in one vector.
    registers
        The number of vector registers that hold one value in the main loop (`get_vector_width`).
    wide_registers
        Like `registers`, for a wide `ScalarFastPath`.
    scalar_fast_paths
        ``scalar_fast_paths(draw_count, *prepared)`` returns the variants that replace the fast path
        of `draw` for scalar parameters, and give the same values. Exactly one of them applies.
    """

    name: str
    draw: Callable[..., Vector]
    parameters: Mapping[str, ElementType] = dataclasses.field(default_factory=dict)
    constraints: Sequence[ParameterConstraint] = ()
    prepare: Callable[..., tuple[Any, ...]] = lambda *parameters: parameters
    words_per_draw: int = 1
    result_type: ElementType = FLOAT
    clamp_to_float32: Callable[..., Vector] = lambda value, *prepared: value
    values_per_draw: int = 1
    registers: int = 2
    wide_registers: int = 0
    scalar_fast_paths: Callable[..., Sequence[ScalarFastPath]] | None = None

    def __post_init__(self) -> None:
        if SAMPLER_SPECS.setdefault(self.name, self) is not self:
            raise ValueError(
                f"a SamplerSpec with name={self.name!r} already exists: choose another name, "
                "because kernels are cached by name"
            )

    def __reduce__(self) -> tuple[Callable[[str], "SamplerSpec"], tuple[str]]:
        return _restore_sampler_v1, (self.name,)

    def __dask_tokenize__(self) -> str:
        """Identify the sampler to Dask, which would otherwise pickle each of its functions."""
        return self.name

    def _get_width(self, register_count: int) -> int:
        """Return the vector width, reduced until one vector's words fit the stream's lookahead."""
        width = get_vector_width(register_count)
        while width * self.words_per_draw > LOOKAHEAD_WORDS:
            width //= 2
        return width

    @property
    def width(self) -> int:
        """The number of lanes in the loop that calls `draw`."""
        return self._get_width(self.registers)

    @property
    def max_width(self) -> int:
        """The number of lanes in the widest loop, which is that of a wide `ScalarFastPath`."""
        return self._get_width(max(self.registers, self.wide_registers))

    def emit_draw(
        self, bits: DrawBits, prepared: Sequence[Vector | Pointer], dtype: np.dtype
    ) -> Vector:
        """Emit one draw in each lane, ready to be stored as `dtype`."""
        values = self.draw(bits, *prepared).broadcast(bits.width * self.values_per_draw)
        return self.convert_draws(values, prepared, dtype)

    def convert_draws(
        self, values: Vector, prepared: Sequence[Vector | Pointer], dtype: np.dtype
    ) -> Vector:
        """Make the results of `draw` ready to be stored as `dtype`."""
        if dtype == np.float32:
            return self.clamp_to_float32(values, *prepared)
        return as_uint(values) if dtype.kind in "bu" else values

    def find_violated_constraint(self, parameters: Sequence[Vector]) -> Vector:
        """Emit the number, counted from 1, of the first violated constraint; 0 if there is none."""
        by_name = dict(zip(self.parameters, parameters, strict=True))
        first_violated = to_vector(0, INT)
        for number, constraint in reversed(list(enumerate(self.constraints, 1))):
            arguments = [by_name[name] for name in constraint.parameter_names]
            first_violated = where(constraint.is_violated(*arguments), number, first_violated)
        return first_violated

    def make_parameter_error(
        self, number: int, parameters: Sequence[ArrayLike], location: str = ""
    ) -> Exception:
        """Return the error for constraint `number`, listing the parameters that violate it."""
        constraint = self.constraints[number - 1]
        by_name = dict(zip(self.parameters, parameters, strict=True))
        values = ", ".join(f"{name}={by_name[name]}" for name in constraint.parameter_names)
        return constraint.error_type(f"{constraint.message} (got {values}{location})")


SAMPLER_SPECS: dict[str, SamplerSpec] = {}


@restore_function
def _restore_sampler_v1(name: str) -> SamplerSpec:
    return SAMPLER_SPECS[name]
