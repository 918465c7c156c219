"""Drops assertions and numeric checks where XLA's semantics are asked for, as XLA itself does."""

from graphkiln.analysis.compilability import is_strict
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph
from graphkiln.ir.importer import Importer
from graphkiln.options import Options


def drop_checks(top: Graph, importer: Importer, options: Options) -> None:
    for graph in top.walk():
        checks = [n for n in graph.nodes if n.op in kinds.CHECKS and not is_strict(n, options)]
        for node in checks:
            if node.op == "Assert":
                node.wait_for([node.inputs[0].node])
                node.become(importer.node(node.name, "NoOp", {}))
            else:
                typed = {"T": node.attrs["T"]}
                node.become(importer.node(node.name, "Identity", typed, node.inputs))
        if checks:
            graph.prune()
