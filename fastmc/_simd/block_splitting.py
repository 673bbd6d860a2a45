"""Splits long basic blocks, because LLVM's time is quadratic in the length of a block."""

from llvmlite import ir

_MAX_BLOCK_LENGTH = 1024  # instructions; a block up to this length is left whole
_PIECE_LENGTH = 256


def _append_barrier(block: ir.Block) -> list[ir.Block]:
    """End `block` with a branch that is never taken, and return its target and the next block.

    The next block has two predecessors, so LLVM neither merges it nor sinks instructions into it.
    """
    detour, following = (ir.Block(block.function, name) for name in ("detour", "piece"))
    builder, int32 = ir.IRBuilder(block), ir.IntType(32)
    opaque_zero = builder.asm(ir.FunctionType(int32, [int32]), "", "=r,0", [int32(0)], True)
    is_set = builder.icmp_unsigned("!=", opaque_zero, int32(0))
    builder.cbranch(is_set, detour, following).set_weights([1, 99])
    builder.position_at_end(detour)
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)
    builder.branch(following)
    return [detour, following]


def _split_block(block: ir.Block) -> list[ir.Block]:
    pinned_types = ir.PhiInstr, ir.AllocaInstr  # these must stay in the first piece
    instructions, terminator = block.instructions, block.terminator
    pinned = (i for i, each in enumerate(instructions) if isinstance(each, pinned_types))
    start = max(pinned, default=0) + _PIECE_LENGTH
    block.instructions, block.terminator = instructions[:start], None
    blocks = [block]
    for i in range(start, len(instructions), _PIECE_LENGTH):
        blocks += _append_barrier(blocks[-1])
        blocks[-1].instructions += instructions[i : i + _PIECE_LENGTH]
    blocks[-1].terminator = terminator
    return blocks


def split_long_blocks(function: ir.Function) -> None:
    """Split the blocks of a complete `function`, which has not been converted to text yet."""
    blocks, last_pieces = [], {}
    for block in function.blocks:
        if len(block.instructions) > _MAX_BLOCK_LENGTH:
            blocks += _split_block(block)
            last_pieces[block] = blocks[-1]
        else:
            blocks.append(block)
    if last_pieces:
        function.blocks[:] = blocks
        for phi in (each for block in blocks for each in block.instructions):
            if isinstance(phi, ir.PhiInstr):
                phi.incomings = [(value, last_pieces.get(b, b)) for value, b in phi.incomings]
