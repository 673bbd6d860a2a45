"""Runs a function of `Vector` over arrays."""

import functools

import numba
import numpy as np

from fastmc._simd import for_range, make_intrinsic


@functools.cache
def compile_loop(function, arity, width):
    def loop(arguments, out):
        for start in for_range(0, out.size, width):
            vectors = (arguments.load(start + out.size * j, width) for j in range(arity))
            out.store(start, function(*vectors).broadcast(width))

    intrinsic = make_intrinsic(loop)
    return numba.njit("void(f8[:, ::1], f8[::1])")(lambda arguments, out: intrinsic(arguments, out))


def evaluate(function, *arguments, width=16):
    table = np.array(np.broadcast_arrays(*arguments), dtype=float).reshape(len(arguments), -1)
    count = table.shape[1]
    padded = np.ascontiguousarray(np.pad(table, [(0, 0), (0, -count % width)], mode="edge"))
    out = np.empty(padded.shape[1])
    compile_loop(function, len(arguments), width)(padded, out)
    return out[:count]
