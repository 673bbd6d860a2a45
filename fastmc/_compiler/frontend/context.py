"""The state of one trace: the graph under construction, and the exceptions that end a trace.

The user's scalars and arrays are kernel arguments, not parts of the graph, so that equal formulas
can share machine code.
"""

import builtins
import contextvars
import sys
import types
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastmc._compiler.frontend.guards.symbolic_constants import get_variable_name, record_call
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import FALSE, TRUE, DType, Node
from fastmc._compiler.ir.ops import OPS
from fastmc._runtime.type_aliases import FloatArray

if TYPE_CHECKING:
    from fastmc._compiler.frontend.guards.recorder import GuardRecorder
    from fastmc._compiler.frontend.list_tracer import ListLayout
    from fastmc._compiler.frontend.state import Journal

Interval = tuple[float, float]
AllocationSite = tuple[types.CodeType, int]  # the code and the offset of an instruction

FROZENDICT: type | None = getattr(builtins, "frozendict", None)  # from Python 3.15
ABSENT = object()  # the result of a path that raised, or the value of a dead variable
TRACED_GLOBALS = "__traced__"  # marks the globals of a user's function while it is traced
FRONTEND_PACKAGE = __name__.rpartition(".")[0]  # it defines every tracer, proxy and rule
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
EXACT_INTEGER_RANGE = (-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
# Direct execution unrolls every loop, so it gives up early in favor of the bytecode interpreter.
_MAX_DIRECT_NODE_COUNT = 3_000
_MAX_INTERPRETED_NODE_COUNT = 500_000  # before repeated terms are rolled into loops
MAX_NODE_COUNT = 10_000  # of the final graph; it bounds the compile time
_STRUCTURE_CHECK_PERIOD = 4096
_SCALAR_ARG_STRUCTURE = -1  # the structure id that all scalar arguments share
EXPENSIVE_OP_COST = 16  # in units of one addition


class TraceInterrupt(BaseException):
    """Ends a traced call. It is a `BaseException` so that ``except Exception`` ignores it."""


class TraceError(TraceInterrupt):
    """The function cannot be compiled."""


class NeedsInterpreter(TraceError):
    """The function may compile if it is traced by the bytecode interpreter."""


class NeedsInlining(TraceError):
    """A callee or a loop body cannot be traced in isolation from the enclosing code."""


class RestartTrace(TraceInterrupt):
    """The trace must start again, because `TraceContext.traced_sites` has grown."""


class Deoptimize(TraceInterrupt):
    """The points that take the current path must be evaluated in Python."""


class TraceContext(GraphBuilder):
    """Builds the graph, and holds everything else that one trace accumulates."""

    def __init__(
        self,
        guards: "GuardRecorder",
        make_proxy: Callable[[object], Any],
        traced_sites: set[Hashable],
        *,
        is_interpreting: bool,
        merges_conditionals: bool,
    ) -> None:
        # The graph and its arguments.
        super().__init__()
        self.constants: list[float] = []  # some may be instances of `SymbolicConstant`
        self.arrays: list[FloatArray] = []
        self.host_functions: dict[tuple[Hashable, str], int] = {}  # by (function, description)
        self.deopt_conditions: list[int] = []  # where one holds, Python evaluates the point
        self._structure_ids: list[int] = []  # by node id
        self._structure_table: dict[Hashable, int] = {}
        self.intervals: dict[int, Interval | None] = {}  # by node id; see `intervals.get_interval`
        self.total_cost = 0  # of the operations so far, counting a repeated one again
        self.max_iteration_count = 2**24  # of one loop; a point that needs more runs in Python
        self._size_nodes: dict[int, int] = {}
        self._max_node_count = (
            _MAX_INTERPRETED_NODE_COUNT if is_interpreting else _MAX_DIRECT_NODE_COUNT
        )
        # Identifies the execution history. When code runs again for another path, it reuses its
        # argument nodes, but values that are equal only by coincidence get separate ones.
        self.trace_position = FALSE
        self._positions: dict[Hashable, int] = {}

        # Path enumeration. Keys and items are the ids of branch conditions.
        self.path_condition: dict[int, bool] = {}  # the branches taken so far
        self.forced_branches: dict[int, bool] = {}  # those that this run must take
        self.max_path_count = 0  # of one function or loop body
        self.pending_branches: list[int] = []  # those whose False side is not traced yet

        # Mutable objects.
        self.journal: Journal | None = None  # of the innermost branch or loop body
        self.state_count = 0
        # The instructions that make a NumPy array into which traced values are written, and every
        # new array that may turn out to be one, by id.
        self.traced_sites = traced_sites
        self.allocations: dict[int, tuple[np.ndarray, AllocationSite]] = {}
        # Likewise for lists, if `list_layouts` is set: see `interpreter.growing_lists`.
        self.may_need_lists = False  # whether setting `list_layouts` could make the trace succeed
        self.list_layouts: dict[AllocationSite, ListLayout] | None = None
        self.list_allocations: dict[int, tuple[list[object], AllocationSite]] = {}
        self.possible_arrays: set[int] = set()  # scalar nodes that are 0-d arrays on some path
        self.changed_lists: list[object] = []  # read-only copies that the code tried to change
        self.draw_count = 0  # of random draws so far, counting a repeated one again

        # Diagnostics.
        self.trace_error: TraceError | None = None  # stored in case the user's code catches it
        self.deopt_reason = ""  # why some path is evaluated in Python
        self.last_inner_error = ""  # why the last loop or callee could not be traced in isolation
        self.source_location = ""  # of the instruction being interpreted
        self.callee = "this line"  # or the library function that is running without a rule

        # The traced code and the objects that it reads.
        self.guards = guards
        self.make_proxy = make_proxy
        self.proxies: dict[int, tuple[object, object]] = {}  # (original, proxy) by id(original)
        self.is_interpreting = is_interpreting
        self.codes: list[types.CodeType] = []  # of the user functions that were traced
        # The functions, and the conditionals in them, that cannot be traced in isolation.
        self.inlined_codes: set[types.CodeType | tuple[types.CodeType, int]] = set()
        self.merges_conditionals, self.has_merged_conditional = merges_conditionals, False
        self.local_ids: set[int] = set()  # of the instances that traced code created
        self.snapshots: list[tuple[object, object]] = []  # objects that must not change, and copies
        self.outer_exception = sys.exception()  # one that the caller of fastmc is handling
        self.may_be_outdated = False  # whether the function may use stale copies of what was read

        # Numeric types.
        self.is_in_numba = False  # whether the code being traced has Numba's arithmetic
        self.has_untyped_arrays = False  # whether some array is int or float depending on x
        self.has_single_precision = False
        self.integer_range = EXACT_INTEGER_RANGE  # intersected over the NumPy integer types in use

    def add(
        self, op: str, *inputs: int, attribute: Hashable = None, dtype: DType | None = None
    ) -> int:
        self.total_cost += EXPENSIVE_OP_COST if OPS[op].is_expensive else 1
        return super().add(op, *inputs, attribute=attribute, dtype=dtype)

    def append(self, node: Node) -> int:
        if len(self.nodes) > self._max_node_count:
            abort_trace(f"the graph exceeds {self._max_node_count} nodes", NeedsInterpreter)
        if len(self.nodes) % _STRUCTURE_CHECK_PERIOD == 0:
            self.update_structure_ids()
            if len(self._structure_table) > 2 * MAX_NODE_COUNT:  # some of them are dead
                abort_trace(f"it has more steps outside loops than the limit of {MAX_NODE_COUNT}")
        return super().append(node)

    def update_structure_ids(self) -> list[int]:
        """Return an id for each node, equal for nodes that differ only in scalar arguments."""
        ids = self._structure_ids
        for node in range(len(ids), len(self.nodes)):
            op, dtype, inputs, attribute = self.nodes[node]
            if op == "scalar_arg":
                ids.append(_SCALAR_ARG_STRUCTURE)
            elif not inputs or dtype in (DType.BUFFER, DType.TUPLE):
                ids.append(node)
            else:
                key = (op, attribute, *(ids[operand] for operand in inputs))
                ids.append(self._structure_table.setdefault(key, node))
        return ids

    def _add_argument[T](self, key: Hashable, op: str, arguments: list[T], value: T) -> int:
        count = len(self.nodes)
        node_id = self._positions.setdefault((self.trace_position, key), count)
        self.trace_position = node_id
        if node_id == count:
            self.append(Node(op, OPS[op].dtype or DType.FLOAT, (), len(arguments)))
            arguments.append(value)
        return node_id

    def add_size_arg(self, size: int) -> int:
        """Return the id of the one run-time argument for this length, stride or position."""
        if size not in self._size_nodes:
            self._size_nodes[size] = self.append(
                Node("scalar_arg", DType.FLOAT, (), len(self.constants))
            )
            self.constants.append(float(size))
        return self._size_nodes[size]

    def add_scalar_arg(self, number: float) -> int:
        """Return the id of a node for a number that is passed to the kernel at run time."""
        value = record_call(float, number) if get_variable_name(number) else float(number)
        key = get_variable_name(value) or value or repr(value)  # repr separates -0.0 from 0.0
        return self._add_argument(key, "scalar_arg", self.constants, value)

    def add_array_arg(self, values: ArrayLike) -> int:
        """Return the id of a node for a flat copy of `values`, passed to the kernel at run time."""
        contents = np.asarray(values, np.float64).tobytes()
        return self._add_argument(contents, "array_arg", self.arrays, np.frombuffer(contents))

    def add_bounded_index(self, max_count: float) -> int:
        """Return the induction variable of a new loop of at most `max_count` iterations."""
        index = self.trace_position = self.add("index", attribute=(self.trace_position, max_count))
        self.intervals[index] = 0.0, max(max_count - 1.0, 0.0)
        return index

    def advance_position(self, is_taken: bool) -> None:
        """Extend `trace_position` by a branch. The new position is negative, unlike a node id."""
        key = (self.trace_position, str(is_taken))  # True would equal the scalar argument 1.0
        self.trace_position = self._positions.setdefault(key, -1 - len(self._positions))

    def get_constant_value(self, node: int) -> float | None:
        """Return the value of a literal or a scalar argument, or None for any other node."""
        op, dtype, _, attribute = self.nodes[node]
        if op == "scalar_arg":
            return self.constants[attribute]  # type: ignore[call-overload]
        return attribute if op == "const" and dtype is DType.FLOAT else None  # type: ignore[return-value]

    def pop_deopt_conditions(self, start: int) -> list[int]:
        """Remove and return ``deopt_conditions[start:]``."""
        conditions = self.deopt_conditions[start:]
        del self.deopt_conditions[start:]
        return conditions


CURRENT_CONTEXT: contextvars.ContextVar[TraceContext] = contextvars.ContextVar("trace_context")
get_context = CURRENT_CONTEXT.get


def format_location(code: types.CodeType, line: int | None) -> str:
    return f"{code.co_name}, line {line}: "


def add_location(message: str) -> str:
    """Prefix `message` with the location of the user's line that is running."""
    frame: types.FrameType | None = sys._getframe()
    while frame and TRACED_GLOBALS not in frame.f_globals:
        frame = frame.f_back
    if frame:
        return format_location(frame.f_code, frame.f_lineno) + message
    return get_context().source_location + message


def abort_trace(message: str, error_type: type[TraceError] = TraceError) -> NoReturn:
    """Raise a `TraceError`, or the earlier one if the user's code has caught that."""
    context = get_context()
    context.trace_error = context.trace_error or error_type(add_location(message))
    raise context.trace_error


def deoptimize(message: str) -> NoReturn:
    """End the current path, and have Python evaluate the points that take it."""
    get_context().deopt_conditions.append(TRUE)
    raise Deoptimize(add_location(message))
