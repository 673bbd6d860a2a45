"""Emits the loads of a sampler's parameters, which are scalars or have a value for each draw."""

from collections.abc import Sequence
from typing import Protocol

from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    if_uniform,
    where,
    while_uniform,
)
from fastmc._variates.sampler_spec import SamplerSpec


class ParameterSource(Protocol):
    """Supplies the results of `SamplerSpec.prepare` to the fill loop."""

    def prepare_range(self, start: Vector, width: int) -> Sequence[Vector | Pointer]:
        """Return the prepared parameters of the `width` consecutive draws from index `start`."""

    def prepare_indices(self, indices: Vector) -> Sequence[Vector | Pointer]:
        """Return the prepared parameters of the draws at `indices`."""


class PreparedParameters:
    """Prepared parameters that are the same for every draw."""

    def __init__(self, prepared: Sequence[Vector | Pointer]) -> None:
        self._prepared = prepared

    def prepare_range(self, start: Vector, width: int) -> Sequence[Vector | Pointer]:
        return self._prepared

    def prepare_indices(self, indices: Vector) -> Sequence[Vector | Pointer]:
        return self._prepared


def load_scalar_parameters(spec: SamplerSpec, packed: Pointer) -> list[Vector]:
    """Load one value for each parameter from consecutive 64-bit slots of `packed`."""
    element_types = spec.parameters.values()
    return [packed.view(element_type.value)[i] for i, element_type in enumerate(element_types)]


class ArrayParameters:
    """Parameters packed as an address and a step each: 1 for an array, 0 for a scalar."""

    def __init__(self, spec: SamplerSpec, packed: Pointer) -> None:
        self._spec = spec
        self._columns = []
        for i, element_type in enumerate(spec.parameters.values()):
            dtype = element_type.value
            data = Pointer.from_address(packed[2 * i], dtype)
            step = as_int(packed[2 * i + 1])
            # A scalar is copied to every lane, so that one vector load serves both cases.
            repeated = allocate_stack(spec.width, dtype)
            repeated.store(0, data[0].broadcast(spec.width))
            address = where(step == 0, repeated.address, data.address)
            self._columns.append((Pointer.from_address(address, dtype), step))

    def load_range(self, start: Vector, width: int) -> list[Vector]:
        """Return the parameters of the `width` consecutive draws from index `start`."""
        return [column.load(start * step, width) for column, step in self._columns]

    def prepare_range(self, start: Vector, width: int) -> Sequence[Vector]:
        return self._spec.prepare(*self.load_range(start, width))

    def prepare_indices(self, indices: Vector) -> Sequence[Vector]:
        return self._spec.prepare(*(column[indices * step] for column, step in self._columns))

    def find_violation(self, start: Vector, stop: Vector) -> Vector:
        """Return ``index * len(constraints) + number`` for the first violated constraint, or 0."""
        spec = self._spec
        index = Variable(start)
        status = Variable(0)
        is_valid = Variable(True)
        # Skip valid vectors, then search one draw at a time.
        with while_uniform(lambda: is_valid.value & (index.value + spec.width <= stop)):
            numbers = spec.find_violated_constraint(self.load_range(index.value, spec.width))
            is_valid.value = ~any_lane(numbers != 0)
            with if_uniform(is_valid.value):
                index.value += spec.width
        with while_uniform(lambda: (status.value == 0) & (index.value < stop)):
            number = spec.find_violated_constraint(self.load_range(index.value, 1))
            status.value = where(number == 0, 0, index.value * len(spec.constraints) + number)
            index.value += 1
        return status.value


class TypedParameters:
    """Parameters that are known at compile time to be arrays (`Pointer`) or scalars (`Vector`)."""

    def __init__(self, spec: SamplerSpec, columns: Sequence[Pointer | Vector]) -> None:
        self._prepare = spec.prepare
        self._columns = columns

    def prepare_range(self, start: Vector, width: int) -> Sequence[Vector]:
        values = (c.load(start, width) if isinstance(c, Pointer) else c for c in self._columns)
        return self._prepare(*values)

    def prepare_indices(self, indices: Vector) -> Sequence[Vector]:
        return self._prepare(*(c[indices] if isinstance(c, Pointer) else c for c in self._columns))
