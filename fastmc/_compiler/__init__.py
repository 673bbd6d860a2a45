"""Compiles a user's Python function to vector code, or arranges to call it as it is.

The front end traces the function into a graph, the passes rewrite the graph, and a back end turns
it into machine code. `make_evaluator` is the entry point.
"""

from fastmc._compiler.api import Evaluator, make_evaluator
from fastmc._compiler.gradient import NotCompiledError, make_gradient_evaluator
from fastmc._compiler.output_kind import OutputKind
from fastmc._scipy_compat.introspection import ScipySpec, identify_distribution

__all__ = [
    "Evaluator",
    "NotCompiledError",
    "OutputKind",
    "ScipySpec",
    "identify_distribution",
    "make_evaluator",
    "make_gradient_evaluator",
]
