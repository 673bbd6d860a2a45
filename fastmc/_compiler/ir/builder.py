"""`GraphBuilder`: appends nodes to a graph, with hash-consing and a little constant folding."""

from collections.abc import Callable, Hashable, Sequence

from fastmc._compiler.ir.nodes import FALSE, TRUE, Carry, DType, Graph, Loop, Node
from fastmc._compiler.ir.ops import OPS


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes = [Node("const", DType.BOOL, (), value) for value in (False, True)]
        self._node_ids: dict[tuple[str, tuple[int, ...], Hashable, DType | None], int] = {}

    def add(
        self, op: str, *inputs: int, attribute: Hashable = None, dtype: DType | None = None
    ) -> int:
        """Return the id of a node, appending it if it is new.

        `dtype` defaults to the operation's, or else to that of the last input.
        """
        nodes = self.nodes
        node_id = self._node_ids.setdefault((op, inputs, attribute, dtype), len(nodes))
        if node_id == len(nodes):
            dtype = dtype or OPS[op].dtype or nodes[inputs[-1]].dtype
            self.append(Node(op, dtype, inputs, attribute))
        return node_id

    def append(self, node: Node) -> int:
        """Append a node that is distinct from every other, and return its id."""
        self.nodes.append(node)
        return len(self.nodes) - 1

    def add_copy(self, node: Node, inputs: Sequence[int]) -> int:
        """Return the id of a node like `node`, which is of another graph, with these inputs."""
        if node.op == "const" and node.dtype is DType.BOOL:
            return TRUE if node.attribute else FALSE
        has_explicit_dtype = node.op in ("const", "carry", "result")
        dtype = node.dtype if has_explicit_dtype else None
        return self.add(node.op, *inputs, attribute=node.attribute, dtype=dtype)

    def add_literal(self, value: float) -> int:
        """Return the id of a node for a number that is compiled into the kernel."""
        return self.add("const", attribute=float(value), dtype=DType.FLOAT)

    def select(self, condition: int, if_true: int, if_false: int) -> int:
        """Return the id of ``if_true if condition else if_false``."""
        if condition == TRUE or if_true == if_false:
            return if_true
        return if_false if condition == FALSE else self.add("where", condition, if_true, if_false)

    def fetch(self, buffer: int, index: int) -> int:
        """Return the id of ``buffer[index]``, which is the stored value if that is evident."""
        op, _, inputs, _ = self.nodes[buffer]
        if op == "store" and inputs[1] == index:
            return inputs[2]
        if op == "buffer" and len(inputs) == 2:
            return inputs[1]
        return self.add("fetch", buffer, index)

    def add_induction_variable(self) -> int:
        """Return the id of the induction variable of a new loop."""
        return self.append(Node("index", DType.FLOAT, (), len(self.nodes)))

    def add_carry(self, index: int, number: int, dtype: DType = DType.FLOAT) -> int:
        """Return carried variable `number` of the loop whose induction variable is `index`."""
        return self.add("carry", index, attribute=number, dtype=dtype)

    def add_loop(self, loop: Loop, is_long: bool = False) -> list[int]:
        """Add a loop, and return the final value of each carry."""
        node = self.add("loop", *loop.to_inputs(), attribute=is_long)

        def add_result(carry: Carry) -> int:
            if carry.updated == carry.variable:
                return carry.initial
            variable = self.nodes[carry.variable]
            return self.add("result", node, attribute=variable.attribute, dtype=variable.dtype)

        return list(map(add_result, loop.carries))

    def add_fold(self, count: int, initial: int, update: Callable[[int, int], int]) -> int:
        """Add ``for i in range(count): value = update(i, value)``, and return the last value."""
        index = self.add_induction_variable()
        variable = self.add_carry(index, 0, self.nodes[initial].dtype)
        carry = Carry(variable, initial, update(index, variable))
        return self.add_loop(Loop(index, count, TRUE, TRUE, (carry,)))[0]

    def build(self, outputs: Sequence[int], deopt: int = FALSE) -> Graph:
        return Graph(tuple(self.nodes), tuple(outputs), deopt)
