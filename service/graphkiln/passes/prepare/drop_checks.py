"""Drops assertions and numeric checks where XLA's semantics are asked for, as XLA itself does."""

from graphkiln.analysis.compilability import is_strict
from graphkiln.ir import kinds
from graphkiln.passes.unit import Unit


def drop_checks(unit: Unit) -> None:
    importer, options = unit.importer, unit.options
    for graph in unit.graph.walk():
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
