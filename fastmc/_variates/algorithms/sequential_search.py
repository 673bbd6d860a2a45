"""Inversion by sequential search, for a distribution on 0, 1, 2, ... with a recurrent pmf.

The search accumulates probabilities until they exceed a uniform. For many draws with the same
parameters, a guide table stores the result for each cell of [0, 1) on which the cdf has no jump.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import (
    INT,
    ConstantTable,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    for_range,
    get_active_mask,
    if_uniform,
    select_min,
    to_int,
    to_vector,
    while_uniform,
)
from fastmc._simd.vector import ElementType
from fastmc._variates.sampler_spec import ParameterConstraint, SamplerSpec, ScalarFastPath

MAX_SEARCH_MEAN = 28.0  # from this mean on, rejection is faster

_MAX_SEARCH_LENGTH = 1024  # the mass at or above this value must be negligible
_UNROLL_COUNT = 4
_CELL_BITS = 13
_CELL_COUNT = 2**_CELL_BITS
_MAX_CELL_VALUE = np.iinfo(np.int8).max
_CELLS_PER_STORE = 32
_NEEDS_SEARCH = -1  # the value of a cell that contains a jump of the cdf
_MIN_GUIDE_TABLE_DRAWS = 256  # fewer draws do not repay the cost of building the table


@ConstantTable
def _counts_and_reciprocals() -> NDArray[np.float64]:
    return np.array([(k, 1 / (k + 1)) for k in range(_MAX_SEARCH_LENGTH)])


@dataclasses.dataclass(frozen=True)
class Recurrence:
    """A pmf given by P(0) and the ratios of consecutive probabilities."""

    applies: Vector  # the lanes whose parameters suit a sequential search
    zero_probability: Vector
    # ``ratio(k, 1 / (k + 1))`` is P(k + 1) / P(k), which is 0 at the end of a finite support.
    ratio: Callable[[Vector, Vector], Vector]
    to_result: Callable[[Vector], Vector] = lambda k: k

    def _add_next_term(self, k: Vector, pmf: Variable, cdf: Variable) -> None:
        """Advance `pmf` and `cdf` from `k` to ``k + 1``."""
        pmf.value *= self.ratio(*_counts_and_reciprocals.pointer.gather_pairs(k * 2))
        cdf.value += pmf.value

    def _attempt_search(self, bits: DrawBits) -> tuple[Vector, Vector]:
        u = bits.uniform()
        pmf = Variable(self.zero_probability)
        cdf = Variable(self.zero_probability)
        k = Variable(0)
        result = Variable(to_vector(0).broadcast(u.width))
        is_running = Variable(True)
        with while_uniform(lambda: is_running.value):
            for _ in range(_UNROLL_COUNT):
                result.value += as_int(cdf.value <= u)
                self._add_next_term(k.value, pmf, cdf)
                k.value += 1
            is_unresolved = any_lane(get_active_mask(cdf.value <= u))
            is_running.value = is_unresolved & (k.value < _MAX_SEARCH_LENGTH)
        # Rounding can leave the total below u. Rejecting such draws renormalises the pmf.
        return result.value, result.value < _MAX_SEARCH_LENGTH

    def draw_by_search(self, bits: DrawBits) -> Vector:
        return self.to_result(bits.sample_until_accepted(self._attempt_search))

    def _fill_guide_table(self, cells: Pointer) -> None:
        pmf = Variable(self.zero_probability)
        cdf = Variable(self.zero_probability)
        k = Variable(0)
        next_cell = Variable(0)

        def fill_cells(stop: Vector | int, value: Vector | int) -> None:
            for i in for_range(next_cell.value, stop, _CELLS_PER_STORE):
                cells.store(i, to_vector(value).broadcast(_CELLS_PER_STORE))

        with while_uniform(lambda: (next_cell.value < _CELL_COUNT) & (k.value <= _MAX_CELL_VALUE)):
            jump_cell = select_min(to_int(cdf.value * float(_CELL_COUNT)), _CELL_COUNT - 1)
            fill_cells(jump_cell, k.value)
            cells[jump_cell] = _NEEDS_SEARCH
            next_cell.value = jump_cell + 1
            self._add_next_term(k.value, pmf, cdf)
            k.value += 1
        fill_cells(_CELL_COUNT, _NEEDS_SEARCH)

    def make_table_fast_path(self, draw_count: Vector) -> ScalarFastPath:
        """Emit code that builds the guide table. Cells with a jump take the slow path."""
        has_table = self.applies & (draw_count >= _MIN_GUIDE_TABLE_DRAWS)
        cells = allocate_stack(_CELL_COUNT + _CELLS_PER_STORE, np.int8)
        with if_uniform(has_table):
            self._fill_guide_table(cells)

        def draw_from_table(bits: DrawBits) -> Vector:
            k = cells[bits.next_word() >> 64 - _CELL_BITS]
            bits.mark_slow_path(k < 0)
            return self.to_result(k)

        return ScalarFastPath(has_table, draw_from_table, is_wide=True)


def make_search_spec(
    name: str,
    make_recurrence: Callable[..., Recurrence],
    draw_fallback: Callable[..., Vector],
    parameters: Mapping[str, ElementType],
    constraints: Sequence[ParameterConstraint],
    prepare: Callable[..., tuple[Vector, ...]],
    words_per_draw: int = 1,
    registers: int = 4,
) -> SamplerSpec:
    """Return a sampler that searches ``make_recurrence(*prepared)`` in the lanes where it applies.

    The other lanes use ``draw_fallback(bits, *prepared)``.
    """

    def draw(bits: DrawBits, *prepared: Vector) -> Vector:
        recurrence = make_recurrence(*prepared)
        return bits.select_sampler(
            recurrence.applies,
            lambda: recurrence.draw_by_search(bits),
            lambda: draw_fallback(bits, *prepared),
            prototype=0,
        )

    def list_fast_paths(draw_count: Vector, *prepared: Vector) -> list[ScalarFastPath]:
        recurrence = make_recurrence(*prepared)
        table = recurrence.make_table_fast_path(draw_count)
        uses_search = recurrence.applies & ~table.applies
        return [
            table,
            ScalarFastPath(uses_search, recurrence.draw_by_search),
            ScalarFastPath(
                ~recurrence.applies, lambda bits: draw_fallback(bits, *prepared), is_wide=True
            ),
        ]

    return SamplerSpec(
        name,
        draw,
        parameters,
        constraints,
        prepare,
        words_per_draw,
        result_type=INT,
        registers=registers,
        wide_registers=4,
        scalar_fast_paths=list_fast_paths,
    )
