"""Splits the logarithm of a function into its separate terms and branches.

A term such as ``exp(-(x - m)**2 / s)`` is 0 in floating point nearly everywhere, but its logarithm
leads to its peak from any start. A branch that no point takes has margins that lead into it.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fastmc._search.expression import ORDERINGS, Expression, ExpressionBuilder, list_dependencies
from fastmc._search.logarithms import Differences, LogarithmBuilder

MAX_TERM_COUNT = 512  # for one output
_MAX_PRODUCT_SIZE = 128  # terms from multiplying sums out; beyond this, one sum is split at a time
_MAX_SUM_COUNT = 32  # more sums in one product are the mixtures of a likelihood over data
_MAX_CLAUSE_COUNT = 32
_MAX_GUIDE_COUNT = 32
_STEP_OPS, _STEP_WIDTH = frozenset({"tanh", "erf", "erfc", "ndtr", "expit", "arctan"}), 1.0

Margins = tuple[Expression, ...]  # a region, in which all of these are positive
_LinearForm = dict[Expression, float]  # the coefficient of each expression in a sum


class Term(NamedTuple):
    """A part of a function, whose magnitude is ``exp(log_value)`` where its `margins` hold.

    A `guide` is added to `log_value` only to locate a feature that is not a separate term. A dip
    or a gap is such a feature, so `log_value` is then the level of its surroundings.
    """

    log_value: Expression
    margins: Margins = ()
    guide: Expression | None = None

    @property
    def may_be_multimodal(self) -> bool:
        """Whether an exponent is more complicated than a quadratic."""
        pending = [self.log_value]
        while pending:
            part = pending.pop()
            if part.degree > 2 and not part.op.startswith("log"):
                if part.op not in ("add", "subtract", "negative") and not _is_scaling(part):
                    return True
                pending += part.inputs
        return False


def _is_scaling(expression: Expression) -> bool:
    return expression.op in ("multiply", "divide") and bool(expression.inputs[1].value)


def _add_to_form(form: _LinearForm, expression: Expression, coefficient: float) -> _LinearForm:
    """Return ``form + coefficient * expression``, with every sum around an alternative opened."""
    form, pending = dict(form), {expression: coefficient}
    heap = [(-expression.number, expression)]  # users come first, so a shared part is opened once
    while heap:
        _, part = heapq.heappop(heap)
        factor, op = pending.pop(part), part.op
        if not part.has_alternatives or not (
            op in ("add", "subtract", "negative") or _is_scaling(part)
        ):
            if total := form.pop(part, 0.0) + factor:
                form[part] = total
            continue
        factors = [-factor if op == "negative" else factor, factor if op == "add" else -factor]
        if op in ("multiply", "divide"):
            scale = part.inputs[1].attribute
            factors = [factor * scale if op == "multiply" else factor / scale]
        for operand, operand_factor in zip(part.inputs, factors, strict=False):
            if operand not in pending:
                heapq.heappush(heap, (-operand.number, operand))
            pending[operand] = pending.get(operand, 0.0) + operand_factor
    return form


def _is_sum(part: Expression, coefficient: float) -> bool:
    return part.op in ("log_add", "logaddexp") and coefficient > 0


def _is_selection(part: Expression, coefficient: float) -> bool:
    return part.op in ("where", "maximum" if coefficient > 0 else "minimum")


def _list_leaves(expression: Expression, ops: tuple[str, ...]) -> list[Expression]:
    """Return the operands of a nest of binary operations."""
    leaves, pending, seen = [], [expression], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if part.op in ops:
                pending += part.inputs[1::-1]
            else:
                leaves.append(part)
    return leaves


class _Splitter:
    def __init__(self, builder: ExpressionBuilder) -> None:
        self._builder = builder
        self._clauses: dict[tuple[Expression, bool], list[Margins] | None] = {}
        self.gaps: list[Term] = []  # the regions in which a term is 0

    def get_clauses(self, condition: Expression, is_true: bool) -> list[Margins] | None:
        """Return regions whose union is where `condition` equals `is_true`; None if unknown."""
        if (condition, is_true) not in self._clauses:
            self._clauses[condition, is_true] = self._find_clauses(condition, is_true)
        return self._clauses[condition, is_true]

    def _find_clauses(self, condition: Expression, is_true: bool) -> list[Margins] | None:
        make, op, inputs = self._builder.make, condition.op, condition.inputs
        if op == "const":
            return [()] if bool(condition.value) == is_true else []
        if op == "not":
            return self.get_clauses(inputs[0], not is_true)
        if op in ("and", "or"):
            parts = [self.get_clauses(x, is_true) for x in _list_leaves(condition, (op,))]
            return _combine_clauses(parts, is_conjunction=(op == "and") == is_true)
        if op == "where":
            test, if_true, if_false = inputs
            branches = make("and", test, if_true), make("and", make("not", test), if_false)
            return self.get_clauses(make("or", *branches), is_true)
        if op not in ORDERINGS and op not in ("equal", "not_equal"):
            return None
        if equivalent := self._rewrite_count(condition) or self._rewrite_bin(condition):
            return self.get_clauses(equivalent, is_true)
        if op in ORDERINGS:
            return self._order(*inputs[:: 1 if op.startswith("less") == is_true else -1])
        return None

    def _rewrite_bin(self, comparison: Expression) -> Expression | None:
        """Express the equality of a rounded value and a constant as an interval."""
        make = self._builder.make
        index, constant = sorted(comparison.inputs, key=lambda x: x.op == "const")
        is_floor = index.op == "floor" or (index.op == "trunc" and (constant.value or 0) > 0)
        if comparison.op in ORDERINGS or constant.value is None or not is_floor:
            return None
        (x,) = index.inputs
        is_inside = make("and", make("greater", x, constant), make("less", x, constant.value + 1))
        return is_inside if comparison.op == "equal" else make("not", is_inside)

    def _rewrite_count(self, comparison: Expression) -> Expression | None:
        """Express a threshold on the number of true conditions in terms of those conditions."""
        count, constant = comparison.inputs
        leaves = _list_leaves(count, ("add", "trunc"))
        if constant.value is None or any(leaf.op != "to_float" for leaf in leaves):
            return None
        make, size = self._builder.make, len(leaves)
        holds = [bool(make(comparison.op, k, constant).value) for k in range(size + 1)]
        threshold = holds.count(holds[0])  # the result changes once this many are true
        if holds[0] in holds[threshold:] or math.comb(size, threshold) > _MAX_CLAUSE_COUNT:
            return None
        is_reached = self._builder.make_constant(False)
        for subset in itertools.combinations((leaf.inputs[0] for leaf in leaves), threshold):
            is_reached = make(
                "or", is_reached, functools.reduce(functools.partial(make, "and"), subset)
            )
        return make("not", is_reached) if holds[0] else is_reached

    def _order(self, lesser: Expression, greater: Expression) -> list[Margins] | None:
        """Return the clauses of ``lesser < greater``, with smooth margins where possible."""
        make = self._builder.make
        if lesser.value == -math.inf or greater.value == math.inf:
            return [()]
        if lesser.value == math.inf or greater.value == -math.inf:
            return []
        for side, is_lesser in (lesser, True), (greater, False):
            if side.op in ("maximum", "minimum", "absolute"):
                leaves = _list_leaves(side, (side.op,))
                if side.op == "absolute":
                    leaves = [side.inputs[0], make("negative", side.inputs[0])]
                pairs = ((x, greater) if is_lesser else (lesser, x) for x in leaves)
                parts = [self.get_clauses(make("less", *pair), True) for pair in pairs]
                clauses = _combine_clauses(
                    parts, is_conjunction=(side.op != "minimum") == is_lesser
                )
                if clauses is not None:
                    return clauses
        return [(make("subtract", greater, lesser),)]

    def to_expression(self, form: _LinearForm) -> Expression:
        return self._builder.make_sum(
            self._builder.make("multiply", *item) for item in form.items()
        )

    def _iterate_alternatives(
        self, form: _LinearForm, margins: Margins, part: Expression
    ) -> Iterator[tuple[_LinearForm, Margins]]:
        """Replace `part` in `form` by each of its summands or branches."""
        rest = dict(form)
        coefficient = rest.pop(part)
        if part.op != "where":
            ops = ("log_add", "logaddexp") if part.op.startswith("log") else (part.op,)
            for leaf in _list_leaves(part, ops):
                if leaf.value != -math.inf * coefficient:
                    yield _add_to_form(rest, leaf, coefficient), margins
            return
        condition, if_true, if_false = part.inputs
        for is_true, branch, other in (True, if_true, if_false), (False, if_false, if_true):
            is_gap = branch.value is not None and math.isinf(branch.value)
            branch_form = _add_to_form(rest, other if is_gap else branch, coefficient)
            if (clauses := self.get_clauses(condition, is_true)) is None and not is_gap:
                # The condition stays as an opaque factor, which "log" keeps from being split.
                test = condition if is_true else self._builder.make("not", condition)
                indicator = self._builder.make("log", self._builder.make("to_float", test))
                yield {**branch_form, indicator: 1.0}, margins
            for clause in clauses or ():
                region = tuple(dict.fromkeys(margins + clause))
                if is_gap:
                    guide = self._builder.make_constant(0)
                    self.gaps.append(Term(self.to_expression(branch_form), region, guide))
                else:
                    yield branch_form, region

    def split_form(self, root: _LinearForm) -> list[tuple[_LinearForm, Margins]]:
        """Return alternatives whose sum bounds ``exp(root)``."""
        finished: list[tuple[_LinearForm, Margins]] = []
        queue: list[tuple[_LinearForm, Margins]] = [(root, ())]
        for position, (form, margins) in enumerate(queue):
            # Sums come first, because the maximum that shifts a log-sum-exp then cancels.
            parts = [part for part, coefficient in form.items() if _is_sum(part, coefficient)]
            parts = parts or [part for part in form if _is_selection(part, form[part])]
            open_count = len(finished) + len(queue) - position
            limit = MAX_TERM_COUNT if len(parts) == 1 else _MAX_PRODUCT_SIZE
            if not 0 < len(parts) <= _MAX_SUM_COUNT or open_count > limit:
                finished.append((form, margins))
            elif 2 ** len(parts) <= _MAX_PRODUCT_SIZE:
                queue += self._iterate_alternatives(form, margins, parts[0])
            else:
                for part in parts:
                    finished += self._iterate_alternatives(form, margins, part)
        return finished[:MAX_TERM_COUNT]

    def find_windows(self, log_value: Expression, differences: Differences) -> list[Term]:
        """Return the regions between two steps, smooth or sharp, whose difference is taken."""
        terms: list[Term] = []
        if not differences:
            return terms
        inner_steps: dict[Expression, list[Expression]] = {}  # at most two, to stay linear
        for part in list_dependencies([log_value, *itertools.chain(*differences.values())]):
            found = [step for operand in part.inputs for step in inner_steps[operand]]
            if part.op in _STEP_OPS or part.op in ORDERINGS:
                found.append(part)
            inner_steps[part] = list(dict.fromkeys(found))[:2]
        for part in list_dependencies([log_value]):
            steps = [self._make_sides(inner_steps[each]) for each in differences.get(part, ())]
            if steps and steps[0] and steps[1]:
                zero = self._builder.make_constant(0)
                terms += (Term(log_value, (steps[0][i], steps[1][1 - i]), zero) for i in (0, 1))
        return terms if len(terms) <= _MAX_GUIDE_COUNT else []

    def _make_sides(self, steps: list[Expression]) -> tuple[Expression, Expression] | None:
        """Return margins for the two sides of the only one of `steps`, with its slope."""
        make = self._builder.make
        if len(steps) != 1:
            return None
        (step,) = steps
        if step.op in ORDERINGS:
            return make("subtract", *step.inputs), make("subtract", *step.inputs[::-1])
        return make("add", step.inputs[0], _STEP_WIDTH), make("subtract", _STEP_WIDTH, *step.inputs)

    def find_guided_terms(self, log_value: Expression, parts: list[Expression]) -> list[Term]:
        """Return a term for each curved exponent and each comparison that is inside `parts`."""
        terms: list[Term] = []
        zero = self._builder.make_constant(0)
        for part in list_dependencies(parts):
            if part.op in ("exp", "log_add", "logaddexp"):
                exponents = (x for x in part.inputs[:2] if x.degree > 1 and x.op != part.op)
                terms += (Term(log_value, (), exponent) for exponent in exponents)
            elif part.op in ("where", "to_float"):
                clauses = (self.get_clauses(part.inputs[0], value) for value in (True, False))
                terms += (Term(log_value, c, zero) for each in clauses for c in each or ())
            if len(terms) > _MAX_GUIDE_COUNT:
                return []
        return terms


def _combine_clauses(
    parts: list[list[Margins] | None], *, is_conjunction: bool
) -> list[Margins] | None:
    known = [part for part in parts if part is not None]
    count = (math.prod if is_conjunction else sum)(map(len, known))
    if len(known) < len(parts) or count > _MAX_CLAUSE_COUNT:
        return None
    if is_conjunction:
        return [tuple(itertools.chain(*clauses)) for clauses in itertools.product(*known)]
    return [clause for part in known for clause in part]


def split_terms(logs: LogarithmBuilder, log_value: Expression) -> list[Term]:
    """Return the terms of ``exp(log_value)``, and then those that locate its other features."""
    splitter = _Splitter(logs.builder)
    alternatives = splitter.split_form(_add_to_form({}, log_value, 1.0))
    terms = [Term(splitter.to_expression(form), margins) for form, margins in alternatives]
    guided = splitter.find_guided_terms(log_value, [term.log_value for term in terms])
    guided += splitter.find_windows(log_value, logs.differences)
    gaps = splitter.gaps if len(splitter.gaps) <= _MAX_GUIDE_COUNT else []
    return list(dict.fromkeys(terms + gaps + guided))
