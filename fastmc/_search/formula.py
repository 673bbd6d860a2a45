"""`Formula`: what the graph of a compiled function shows about its outputs."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from fastmc._compiler.frontend.trace import Trace
from fastmc._search.expression import Expression, ExpressionBuilder, Program, list_dependencies
from fastmc._search.intervals import compute_intervals
from fastmc._search.logarithms import LogarithmBuilder
from fastmc._search.modes import TermFunction
from fastmc._search.optimizer import Bounds
from fastmc._search.terms import MAX_TERM_COUNT, Term, split_terms
from fastmc._search.unroll import UnrollError, unroll_trace

MAX_STEP_COUNT = 40_000  # of an unrolled graph
_MAX_NESTED_STEP_COUNT = 2000  # a search evaluates each step up to about 1,000 times
_MAX_SEPARATE_OUTPUTS = 16


class Formula:
    """The `outputs` of a function as expressions. Those of a density are logarithms."""

    def __init__(
        self, logs: LogarithmBuilder, outputs: Sequence[Expression], is_density: bool
    ) -> None:
        self.outputs = outputs
        self._logs = logs
        self._is_density = is_density

    @functools.cached_property
    def log_outputs(self) -> Sequence[Expression]:
        """The logarithms of the magnitudes of the function's values."""
        return self.outputs if self._is_density else [*map(self._logs.make_log, self.outputs)]

    @functools.cached_property
    def terms(self) -> dict[Term, int]:
        """The terms of all outputs, each with the index of an output that has it.

        Among many outputs, a lone branch is a bin of a histogram, and has no term: if no point
        takes it, that shows in the output's count of nonzero values.
        """
        terms: dict[Term, int] = {}
        for output, log_value in enumerate(self.log_outputs):
            found = split_terms(self._logs, log_value)
            if len(self.outputs) > _MAX_SEPARATE_OUTPUTS:
                found = [term for term in found if term.guide is None]
                if len(found) < 2 or len(terms) > MAX_TERM_COUNT:
                    continue
            terms |= {term: output for term in found if term.log_value.value != -math.inf}
        return terms

    def make_output_program(self, output: int) -> Program:
        """Return the program of two rows: the log of an output's magnitude, and its sign."""
        if self._is_density:
            return Program([self.outputs[output], self._logs.builder.make_constant(1)])
        return Program(self._logs.make_signed_log(self.outputs[output]))

    def find_constant_outputs(self, bounds: Bounds) -> frozenset[int]:
        """Return the outputs that have one value at every point inside `bounds`."""
        intervals = compute_intervals(self.outputs, bounds)
        return frozenset(output for output, (low, high) in enumerate(intervals) if low == high)


def may_be_taken(term: Term, bounds: Bounds) -> bool:
    """Return False if a margin of `term` is provably not positive anywhere inside `bounds`."""
    return not term.margins or all(high > 0 for _, high in compute_intervals(term.margins, bounds))


def list_roots(term: Term) -> list[Expression]:
    """Return the expressions of the rows of a `TermFunction`."""
    return [term.log_value, *([term.guide] if term.guide else []), *term.margins]


def select_searchable_terms(terms: Iterable[Term]) -> list[Term]:
    """Return `terms`, but only the earliest of those whose condition depends on another branch.

    Every branch of a recurrence gives such a term, which is as long as all earlier iterations.
    """

    def list_conditions(term: Term) -> list[Expression]:
        return list_roots(term)[1:]

    terms = list(terms)
    nested = [term for term in terms if any(c.has_alternatives for c in list_conditions(term))]
    nested.sort(key=lambda term: max(c.number for c in list_conditions(term)))
    step_count, omitted = 0, set(nested)
    for term in nested:
        if step_count < _MAX_NESTED_STEP_COUNT:
            step_count += len(list_dependencies(list_roots(term)))
            omitted.remove(term)
    return [term for term in terms if term not in omitted]


def make_term_function(term: Term) -> TermFunction:
    return TermFunction(Program(list_roots(term)), term.guide is not None, len(term.margins))


@np.errstate(all="ignore")
def build_formula(
    trace: Trace, *, is_density: bool, max_step_count: int = MAX_STEP_COUNT
) -> Formula | None:
    """Return None if the graph cannot be unrolled in `max_step_count` operations."""
    logs = LogarithmBuilder(ExpressionBuilder())
    try:
        return Formula(logs, unroll_trace(logs, trace, max_step_count), is_density)
    except UnrollError:
        return None
