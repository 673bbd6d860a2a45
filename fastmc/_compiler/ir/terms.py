"""`Term`: writes formulas into a graph with Python's operators."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastmc._compiler.ir.builder import GraphBuilder


class Term:
    """A node of the graph that `builder` is building. A number becomes a constant."""

    __slots__ = ("builder", "node")

    def __init__(self, builder: "GraphBuilder", node: int) -> None:
        self.builder, self.node = builder, node

    def _to_node(self, value: "Term | float") -> int:
        return value.node if isinstance(value, Term) else self.builder.add_literal(value)

    def apply(self, op: str, *others: "Term | float") -> "Term":
        """Return ``op(self, *others)``."""
        return Term(self.builder, self.builder.add(op, self.node, *map(self._to_node, others)))

    def _apply_reflected(self, op: str, other: float) -> "Term":
        return Term(self.builder, self._to_node(other)).apply(op, self)

    def where(self, if_true: "Term | float", if_false: "Term | float") -> "Term":
        nodes = map(self._to_node, (if_true, if_false))
        return Term(self.builder, self.builder.select(self.node, *nodes))

    def __add__(self, other: "Term | float") -> "Term":
        return self.apply("add", other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self.apply("subtract", other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.apply("divide", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Term":
        return self._apply_reflected("subtract", other)

    def __rtruediv__(self, other: float) -> "Term":
        return self._apply_reflected("divide", other)

    def __neg__(self) -> "Term":
        return self.apply("negative")

    def __abs__(self) -> "Term":
        return self.apply("absolute")

    def __invert__(self) -> "Term":
        return self.apply("not")

    def __lt__(self, other: "Term | float") -> "Term":
        return self.apply("less", other)

    def __gt__(self, other: "Term | float") -> "Term":
        return self.apply("greater", other)

    def equals(self, other: "Term | float") -> "Term":
        return self.apply("equal", other)
