"""The function from which XLA works out the shapes of what the host sends back."""

from dataclasses import replace

from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor, copy_node
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.ir.traversal import producers_of, reached
from graphkiln.passes.host_compute.transfers import (
    FIRST_ORDINAL,
    HAS_TRANSFER,
    Transfers,
    set_ordinal,
)


def add_shape_graph(
    name: str, send: Node, call: str, transfers: Transfers, table: FactTable
) -> None:
    """It holds the send and its data ancestors, and goes into the library: nothing runs it."""
    ancestors = reached([send], producers_of)
    copies = {n: copy_node(replace(n, controls=[]), {}) for n in ancestors if n.op != kinds.ARG}
    inside = list(copies.values())
    graph = Graph(inside.copy(), is_function=True, name=name, result_names=[])
    for arg in (each for each in ancestors if each.op == kinds.ARG):
        if arg is send.inputs[-1].node:
            copies[arg] = transfers.key_placeholder(graph, call)
        else:
            facts = table[arg][0]
            shape = facts.shape if facts.proven and not facts.variable else None
            copies[arg] = transfers.node(
                graph, arg.name, "Placeholder", dtype=arg.dtypes[0], shape=shape
            )
    for node in inside:
        node.inputs = [Tensor(copies[source], port) for source, port in node.inputs]
        if HAS_TRANSFER in node.attrs:
            set_ordinal(node, FIRST_ORDINAL)
    graph.sort()
    for function in Exporter().library(graph, 0).function:
        transfers.importer.library.add(function)
