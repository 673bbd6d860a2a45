"""Data-flow analyses of a graph."""

from collections.abc import Callable, Iterable, Sequence

from fastmc._compiler.ir.nodes import TRUE, Carry, DType, Graph, Node
from fastmc._compiler.ir.regions import Regions

PathCondition = frozenset[tuple[int, bool]]  # condition nodes, each with the value that it has

_MAX_PATH_CONDITION_SIZE = 8  # keeps the analysis linear in a long chain of selections
_POINT_DEPENDENT_OPS = frozenset({"input", "loop", "intrinsic", "index", "carry"})
_DISCONTINUOUS_OPS = frozenset(
    {"less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "floor"}
)
_ROUNDING_SENSITIVE_OPS = frozenset(
    {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
    | {"floor", "ceil", "trunc", "rint", "floor_divide", "remainder", "fmod"}
)
# The operation that combines partial results of a reduction, for each operation in one. A product
# is not reordered, because a partial product may underflow where the running product does not.
_REDUCTION_KINDS = {name: name for name in ("add", "maximum", "minimum", "store")}
_REDUCTION_KINDS["subtract"] = "add"


def find_point_dependent_nodes(nodes: Iterable[Node]) -> list[bool]:
    """Return whether each node must be evaluated for each point, and not once for all points."""
    flags: list[bool] = []
    for node in nodes:
        is_source = node.op in _POINT_DEPENDENT_OPS or node.dtype is DType.BUFFER
        flags.append(is_source or any(flags[operand] for operand in node.inputs))
    return flags


def compute_path_conditions(graph: Graph) -> dict[int, PathCondition]:
    """Return, for each live node, conditions that hold wherever its value is used."""
    conditions: dict[int, PathCondition] = dict.fromkeys(graph.roots, frozenset())
    for index in reversed(range(len(graph.nodes))):
        if (inherited := conditions.get(index)) is None:
            continue
        node = graph.nodes[index]
        if node.op == "loop" or node.dtype is DType.BUFFER:
            inherited = frozenset()
        is_branch = node.op == "where" and len(inherited) < _MAX_PATH_CONDITION_SIZE
        for position, operand in enumerate(node.inputs):
            at_use = inherited
            if is_branch and position:
                at_use |= {(node.inputs[0], position == 1)}
            conditions[operand] = conditions.get(operand, at_use) & at_use
    return conditions


def find_discontinuous_nodes(nodes: Iterable[Node]) -> list[bool]:
    """Return whether each node depends on a comparison with the point, or on a rounding of it."""
    depends_on_point: list[bool] = []
    is_discontinuous: list[bool] = []
    for op, _, inputs, _ in nodes:
        depends_on_point.append(
            op in ("input", "carry") or any(depends_on_point[i] for i in inputs)
        )
        is_step = op == "host_call" or (op in _DISCONTINUOUS_OPS and depends_on_point[-1])
        is_discontinuous.append(is_step or any(is_discontinuous[i] for i in inputs))
    return is_discontinuous


def find_rounding_sensitive_nodes(regions: Regions) -> set[int]:
    """Return the nodes that a comparison, a rounding to an integer or a remainder depends on."""
    nodes = regions.nodes
    carries = {c.variable: c for loop in regions.loops.values() for c in loop.carries}
    pending = [each for node in nodes if node.op in _ROUNDING_SENSITIVE_OPS for each in node.inputs]
    sensitive: set[int] = set()
    while pending:
        if (node_id := pending.pop()) in sensitive:
            continue
        sensitive.add(node_id)
        node = nodes[node_id]
        if node.op == "result" and node.inputs[0] in regions.loops:
            pending.append(get_carry(regions, node_id).variable)
        else:
            pending += carries.get(node_id, node.inputs)
    return sensitive


def classify_carries(regions: Regions, loop_id: int) -> list[str | None]:
    """Return, for each carry, the operation by which it reduces terms that depend on no carry.

    That is "store" for a buffer that the body writes once and never reads, and None for a carry
    that is a true recurrence, or that something else in the body reads.
    """
    loop, nodes = regions.loops[loop_id], regions.nodes
    sources = {carry.variable: 1 << position for position, carry in enumerate(loop.carries)}
    kinds: dict[int, set[str]] = {bit: set() for bit in sources.values()}
    recurrences = 0
    for node_id in regions.bodies[loop_id]:
        operand_bits = [sources.get(n, 0) for n in regions.get_dependencies(node_id)]
        bits = 0
        for each in operand_bits:
            bits |= each
        if not bits:
            continue
        sources[node_id] = bits
        node, pattern = nodes[node_id], tuple(map(bool, operand_bits))
        if node.op == "where":
            is_reduction = pattern == (False, True, True)
        elif node.op == "store":
            is_reduction = pattern == (True, False, False) and nodes[node.inputs[0]].op == "carry"
        else:
            allowed = [(True, False)] if node.op == "subtract" else [(True, False), (False, True)]
            is_reduction = node.op in _REDUCTION_KINDS and pattern in allowed
        if not is_reduction or bits not in kinds:
            recurrences |= bits
        elif node.op != "where":
            kinds[bits].add(_REDUCTION_KINDS[node.op])
    recurrences |= sources.get(loop.continue_condition, 0)
    for bit, carry in zip(kinds, loop.carries, strict=True):
        if sources.get(carry.updated, 0) != bit:
            recurrences |= bit | sources.get(carry.updated, 0)
    return [
        ops.pop() if len(ops) == 1 and not bit & recurrences else None for bit, ops in kinds.items()
    ]


def find_parallel_loops(regions: Regions) -> dict[int, list[str]]:
    """Return the loops whose iterations are independent, with each one's `classify_carries`."""
    parallel = {}
    for loop_id, loop in regions.loops.items():
        kinds = classify_carries(regions, loop_id)
        if loop.continue_condition == TRUE and all(kinds):
            parallel[loop_id] = [kind for kind in kinds if kind]
    return parallel


def is_lane_source(node: Node) -> bool:
    """Return whether a node differs between lanes that hold points, whatever its inputs are."""
    return node.op in ("input", "intrinsic") or node.dtype is DType.BUFFER


def find_varying_nodes(
    regions: Regions, region: Sequence[int], is_source: Callable[[Node], bool], varying: set[int]
) -> None:
    """Add to `varying` the nodes of `region` and its loops whose value may differ between lanes.

    A loop is added if lanes may leave it at different times.
    """
    nodes = regions.nodes

    def is_carry_varying(loop_id: int, carry: Carry) -> bool:
        inputs = loop_id, carry.initial, carry.updated
        return is_source(nodes[carry.variable]) or not varying.isdisjoint(inputs)

    for node_id in region:
        node = nodes[node_id]
        if node.op == "loop":
            loop, count = regions.loops[node_id], -1
            while count != len(varying):
                count = len(varying)
                exit_inputs = loop.trip_count, loop.entry_condition, loop.continue_condition
                if not varying.isdisjoint(exit_inputs):
                    varying.add(node_id)
                varying.update(c.variable for c in loop.carries if is_carry_varying(node_id, c))
                find_varying_nodes(regions, regions.bodies[node_id], is_source, varying)
        elif node.op == "result" and node.inputs[0] in regions.loops:
            if get_carry(regions, node_id).variable in varying:
                varying.add(node_id)
        elif is_source(node) or not (node.op == "uniform" or varying.isdisjoint(node.inputs)):
            varying.add(node_id)


def get_carry(regions: Regions, result_id: int) -> Carry:
    """Return the carry whose final value is the node `result_id`, in a normalized graph."""
    _, _, (loop_id,), number = regions.nodes[result_id]
    return regions.loops[loop_id].carries[number]  # type: ignore[call-overload]
