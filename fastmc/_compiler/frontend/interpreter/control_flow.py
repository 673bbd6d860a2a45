"""The control-flow graph of a function: basic blocks, natural loops and live variables."""

import itertools
import types
from typing import NamedTuple

from fastmc._compiler.frontend.interpreter.bytecode import Instruction, decode

BRANCHES = frozenset(
    {"FOR_ITER", *(f"POP_JUMP_IF_{test}" for test in ("TRUE", "FALSE", "NONE", "NOT_NONE"))}
)
_EXITS = frozenset({"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"})
TERMINATORS = BRANCHES | _EXITS | {"JUMP"}
_USES = frozenset({"LOAD_FAST", "LOAD_FAST_AND_CLEAR", "LOAD_DEREF", "DELETE_FAST"})
_DEFINITIONS = frozenset({"STORE_FAST", "LOAD_FAST_AND_CLEAR", "STORE_DEREF", "DELETE_FAST"})
ENTRY = 0


class Block(NamedTuple):
    """`successors` lists the terminator's jump target, then the block that follows in the code."""

    body: tuple[Instruction, ...]
    terminator: Instruction
    successors: tuple[int, ...]


class Loop(NamedTuple):
    """A natural loop. `header`, `body` and `exits` are block labels."""

    header: int
    body: frozenset[int]
    exits: tuple[int, ...]
    assigned: frozenset[int]  # variable indices
    rebound: frozenset[int]  # those assigned other than by an in-place operator
    opnames: frozenset[str]


class Conditional(NamedTuple):
    """The blocks between a branch and `join`, the first block that all of its paths reach."""

    join: int
    assigned: frozenset[int]
    rebound: frozenset[int]


def is_in_place_operator(instruction: Instruction) -> bool:
    symbol = instruction.value if instruction.opname == "BINARY_OP" else ""
    return symbol.endswith("=") and symbol not in ("==", "!=", "<=", ">=")


def _find_assigned_variables(blocks: list[Block]) -> tuple[frozenset[int], frozenset[int]]:
    """Return the variables that `blocks` assign, and those not only by an in-place operator."""
    assignments = [
        (instruction.arg, is_in_place_operator(previous))
        for block in blocks
        for previous, instruction in itertools.pairwise([block.terminator, *block.body])
        if instruction.opname in _DEFINITIONS
    ]
    rebound = frozenset(index for index, is_in_place in assignments if not is_in_place)
    return frozenset(index for index, _ in assignments), rebound


def _split_blocks(instructions: tuple[Instruction, ...]) -> dict[int, Block]:
    """Return every basic block, by the offset of its first instruction."""
    labels = {ENTRY}
    for instruction, following in itertools.pairwise(instructions):
        if instruction.opname in TERMINATORS:
            labels.add(following.offset)
    labels.update(i.value for i in instructions if i.opname in TERMINATORS - _EXITS)
    groups: dict[int, list[Instruction]] = {}
    label = ENTRY
    for instruction in instructions:
        label = instruction.offset if instruction.offset in labels else label
        groups.setdefault(label, []).append(instruction)
    blocks = {}
    for label, next_label in itertools.pairwise([*groups, -1]):
        group = [instruction for instruction in groups[label] if instruction.opname != "NOP"]
        if not group or group[-1].opname not in TERMINATORS:
            group.append(Instruction("JUMP", value=next_label))
        *body, last = group
        targets = () if last.opname in _EXITS else (last.value,)
        fallthrough = (next_label,) if last.opname in BRANCHES else ()
        blocks[label] = Block(tuple(body), last, targets + fallthrough)
    return blocks


class ControlFlowGraph:
    """The blocks that can be reached without an exception."""

    def __init__(self, code: types.CodeType) -> None:
        self.blocks: dict[int, Block] = {}
        back_edges = self._visit_blocks(_split_blocks(decode(code)))
        self._predecessors: dict[int, list[int]] = {label: [] for label in self.blocks}
        for label, block in self.blocks.items():
            for successor in block.successors:
                self._predecessors[successor].append(label)
        self.loops = {header: self._find_loop(header, ends) for header, ends in back_edges.items()}
        self.live = self._compute_live_variables()
        self._post_dominators: dict[Loop | None, dict[int, set[int]]] = {}

    def _compute_post_dominators(self, loop: Loop | None) -> dict[int, set[int]]:
        """Return the blocks on every path from each block to the end of the iteration or call.

        A path that raises does not count.
        """
        labels = set(self.blocks if loop is None else loop.body)
        inner = labels - {loop.header} if loop else labels
        dominators, is_changed = dict.fromkeys(labels, labels), True
        while is_changed:
            is_changed = False
            for label in sorted(labels, reverse=True):
                block = self.blocks[label]
                common = set() if block.terminator.opname == "RETURN_VALUE" else labels
                for successor in block.successors:
                    if successor in inner:
                        common = common & dominators[successor]
                    elif self.blocks[successor].terminator.opname != "RAISE_VARARGS":
                        common = set()
                is_changed |= common | {label} != dominators[label]
                dominators[label] = common | {label}
        return dominators

    def find_conditional(self, label: int) -> Conditional | None:
        """Return the region of the branch that ends block `label`, if its paths join again."""
        enclosing = [loop for loop in self.loops.values() if label in loop.body]
        loop = min(enclosing, key=lambda each: len(each.body), default=None)
        if loop not in self._post_dominators:
            self._post_dominators[loop] = self._compute_post_dominators(loop)
        dominators = self._post_dominators[loop]
        later = dominators[label] - {label}
        join = next((each for each in later if dominators[each] == later), None)
        if join is None:
            return None
        region, pending = set(), list(self.blocks[label].successors)
        while pending:
            if (each := pending.pop()) != join and each not in region:
                region.add(each)
                pending += self.blocks[each].successors
        return Conditional(join, *_find_assigned_variables([self.blocks[each] for each in region]))

    def _visit_blocks(self, blocks: dict[int, Block]) -> dict[int, list[int]]:
        """Search depth first. Return the sources of the back edges to each loop header."""
        back_edges: dict[int, list[int]] = {}
        self.blocks[ENTRY] = blocks[ENTRY]
        path = {ENTRY: iter(blocks[ENTRY].successors)}
        while path:
            label = next(reversed(path))
            successor = next(path[label], None)
            if successor is None:
                del path[label]
            elif successor in path:
                back_edges.setdefault(successor, []).append(label)
            elif successor not in self.blocks:
                self.blocks[successor] = blocks[successor]
                path[successor] = iter(blocks[successor].successors)
        return back_edges

    def _find_loop(self, header: int, back_edge_sources: list[int]) -> Loop:
        body, pending = {header}, list(back_edge_sources)
        while pending:
            label = pending.pop()
            if label not in body:
                body.add(label)
                pending += self._predecessors[label]
        blocks = [self.blocks[label] for label in body]
        exits = {successor for block in blocks for successor in block.successors} - body
        assigned, rebound = _find_assigned_variables(blocks)
        instructions = [instruction for block in blocks for instruction in block.body]
        opnames = frozenset(instruction.opname for instruction in instructions)
        return Loop(header, frozenset(body), tuple(sorted(exits)), assigned, rebound, opnames)

    def _compute_live_variables(self) -> dict[int, set[int]]:
        """Return the indices of the variables that are live on entry to each block."""
        live: dict[int, set[int]] = {label: set() for label in self.blocks}
        pending = list(self.blocks)
        while pending:
            label = pending.pop()
            block = self.blocks[label]
            variables: set[int] = set().union(*(live[s] for s in block.successors))
            for instruction in reversed(block.body):
                if instruction.opname in _USES:
                    variables.add(instruction.arg)
                elif instruction.opname in _DEFINITIONS:
                    variables.discard(instruction.arg)
            if variables != live[label]:
                live[label] = variables
                pending += self._predecessors[label]
        return live
