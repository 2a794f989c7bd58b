"""Drops what no output depends on."""

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.passes.base import graph_pass
from microkiln.compiler.passes.substitution import without_dead_nodes


@graph_pass(opt_level=1)
def remove_dead_nodes(graph: Graph) -> Graph:
    return without_dead_nodes(graph)
