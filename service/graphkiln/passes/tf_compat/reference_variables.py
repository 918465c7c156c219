"""Marks the nodes that are connected with a reference variable, as TensorFlow does."""

from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, protos
from graphkiln.ir.graph import Graph, Node, Origin
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.traversal import reached, readers, sources_of
from graphkiln.passes.compiled_calls import HAS_REFERENCES

_DEEPEST_CALL = 10


def mark_reference_variables(graph: Graph, importer: Importer) -> None:
    """The mark spreads to all that follows a seed, and then to all that comes before those."""
    seeds = (node for node in graph.nodes if _is_seed(node, importer, 0))
    marked = reached(reached(seeds, readers(graph.nodes, sources_of).__getitem__), sources_of)
    values = {flag: attrs.encode("bool", flag) for flag in (False, True)}
    for node in graph.nodes:
        node.attrs = {**node.attrs, HAS_REFERENCES: values[node in marked]}


def _is_seed(node: Node, importer: Importer, depth: int) -> bool:
    if any(map(dtypes.is_ref, node.dtypes)):
        return True
    try:
        return any(
            depth >= _DEEPEST_CALL or any(_is_seed(n, importer, depth + 1) for n in body.nodes)
            for body in node.bodies or _callees(node, importer)
        )
    except InvalidInput:
        return True


def _callees(node: Node, importer: Importer) -> Iterator[Graph]:
    """The functions of a node whose bodies have not been read."""
    library = importer.library
    if node.op in library:
        yield importer.read_function(node.op, node.attrs, Origin())
    for value in node.attrs.values() if node.op in library.registry.take_functions else ():
        for each in attrs.functions_in(protos.AttrValue.FromString(value)):
            if each.name and each.name not in library.registry:
                yield importer.read_function(each.name, attrs.from_proto(each.attr), Origin())
