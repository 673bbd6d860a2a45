"""The data types of the graph.

A graph is in SSA form: a node's id is its index, and its inputs are earlier nodes. Every operation
is pure, so a `store` gives a new version of its buffer; the scheduler makes it act in place. The
graph describes one point. Integers are represented as floats.

A loop has no nested graph. Its body is the nodes that depend on its induction variable, so a node
belongs to the outermost position that its inputs allow.
"""

import enum
from collections.abc import Hashable
from typing import NamedTuple

FALSE, TRUE = 0, 1  # the ids of the two boolean constants, in every graph


class DType(enum.StrEnum):
    FLOAT = "float"
    BOOL = "bool"
    WORD = "word"  # uint64
    BUFFER = "buffer"  # floats that belong to one point
    TABLE = "table"  # an array argument, which all points share
    TUPLE = "tuple"  # several values, each read by a "result" node


class Node(NamedTuple):
    """An operation of `ops.OPS`. `attribute` is the part of it that is known at compile time."""

    op: str
    dtype: DType
    inputs: tuple[int, ...] = ()
    attribute: Hashable = None


class Graph(NamedTuple):
    """Each of `outputs` is a float, or a buffer of them. Python evaluates where `deopt` holds."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    deopt: int = FALSE

    @property
    def roots(self) -> tuple[int, ...]:
        return *self.outputs, self.deopt


class Carry(NamedTuple):
    """A loop-carried variable, its value before the loop, and its value after the body."""

    variable: int
    initial: int
    updated: int


class Loop(NamedTuple):
    """The inputs of a "loop" node.

    If `entry_condition` holds, the body runs up to `trip_count` times, and stops after an iteration
    in which `continue_condition` fails. The node's attribute says whether the loop is long enough
    for vector lanes to share its iterations.
    """

    induction_variable: int
    trip_count: int
    entry_condition: int
    continue_condition: int
    carries: tuple[Carry, ...]

    @classmethod
    def from_node(cls, node: Node) -> "Loop":
        index, count, entry, proceed, *rest = node.inputs
        carries = map(Carry, rest[::3], rest[1::3], rest[2::3])
        return cls(index, count, entry, proceed, tuple(carries))

    def to_inputs(self) -> tuple[int, ...]:
        return *self[:4], *(node for carry in self.carries for node in carry)

    @property
    def header(self) -> list[int]:
        """The nodes that are evaluated before the loop."""
        return [self.trip_count, self.entry_condition, *(c.initial for c in self.carries)]

    @property
    def body_results(self) -> list[int]:
        return [self.continue_condition, *(carry.updated for carry in self.carries)]


class HostCall(NamedTuple):
    """The attribute of a "host_call" node. `backends.host` describes the layout of its buffers."""

    function_index: int
    operand_count: int
    output_count: int
    differentiable: tuple[int, ...]  # the positions of the operands that are traced floats
    is_jacobian: bool = False  # if so, it gives the derivatives by each of `differentiable`
