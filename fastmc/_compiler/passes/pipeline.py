"""The passes between the front end's graph and code generation, in order."""

from fastmc._compiler.ir.nodes import Graph
from fastmc._compiler.ir.verifier import verify_graph
from fastmc._compiler.passes.autodiff import add_gradient
from fastmc._compiler.passes.log_domain import rewrite_log_domain


def run_passes(graph: Graph, gradient_size: int = 0) -> Graph:
    """Rewrite a normalized graph in the log domain or, if `gradient_size` > 0, add its gradient."""
    graph = add_gradient(graph, gradient_size) if gradient_size else rewrite_log_domain(graph)
    verify_graph(graph)
    return graph
