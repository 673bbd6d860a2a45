"""Evaluates a trace's graph on NumPy arrays, so that a table's set-up needs no compiling."""

__lazy_modules__ = ["scipy"]

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.ir.ops import OPS
from fastmc._runtime.type_aliases import FloatArray

_LEAF_OPS = ("const", "scalar_arg", "input")
_MAX_BATCH_SIZE = 2**14  # bounds the memory, since every node's values are kept


@functools.cache
def get_numpy_function(op: str) -> Callable[..., FloatArray]:
    """Return the function of NumPy or SciPy that computes an elementwise operation."""
    function = OPS[op].numpy_function
    if isinstance(function, str):
        return getattr(np if hasattr(np, function) and function != "i0" else special, function)
    return function  # type: ignore[return-value]


def is_supported_by_numpy(trace: Trace) -> bool:
    """Return whether `evaluate_with_numpy` can run the graph: it has no loops and no arrays."""
    return not trace.has_single_precision and all(
        node.op in _LEAF_OPS or OPS[node.op].numpy_function for node in trace.graph.nodes
    )


def evaluate_with_numpy(trace: Trace, x: FloatArray) -> FloatArray:
    """Return the graph's one output at each of `x`, or NaN where a point is deoptimized."""
    if x.size > _MAX_BATCH_SIZE:
        return np.concatenate([evaluate_with_numpy(trace, half) for half in np.array_split(x, 2)])
    graph, values = trace.graph, list[object]()
    for op, _, inputs, attribute in graph.nodes:
        if op not in _LEAF_OPS:
            values.append(get_numpy_function(op)(*[values[node] for node in inputs]))
        elif op == "scalar_arg":
            values.append(trace.constants[attribute])  # type: ignore[call-overload]
        else:
            values.append(x if op == "input" else attribute)
    results = np.full(x.shape, values[graph.outputs[0]], np.float64)
    np.copyto(results, np.nan, where=values[graph.deopt])
    return results
