"""The `functions` form: each cluster is an ordinary function call."""

from graphkiln.analysis import deadness
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.edits import forbid_inlining
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes.compiled_calls import argument_counts, compiled_calls
from graphkiln.passes.unit import Unit


def build_plain_calls(unit: Unit) -> None:
    for _, call in list(compiled_calls(unit.graph)):
        argument_counts(call)
        finish_as_a_whole(call.bodies[0])
        op = "StatefulPartitionedCall" if call.stateful else "PartitionedCall"
        call.become(partitioned_call(call, op, attrs.encode("func", call.op), unit.importer))
    for graph in unit.graph.walk():
        _drop_xla_attributes(graph)


def partitioned_call(call: Node, op: str, function: bytes, importer: Importer) -> Node:
    (body,) = call.bodies
    given = {
        "Tin": attrs.encode("list(type)", [arg.dtypes[0] for arg in body.args]),
        "Tout": attrs.encode("list(type)", call.dtypes),
        "f": function,
    }
    node = importer.node(call.name, op, given, call.inputs)
    node.regions = {"f": [body]}
    return node


def finish_as_a_whole(body: Graph) -> None:
    """Makes whatever waits for a call wait for all of its function.

    Once TensorFlow has inlined a call, a node that reads one result waits for no other, in spite of
    its control edge. An update that follows the call would overtake a read inside it.
    """
    forbid_inlining(body)
    # A last node may be in a branch that is not taken, and would kill what waits for it.
    if not deadness.has_dataflow_control(body):
        read = {source for node in body.nodes for source in node.predecessors()}
        read.update(body.args, body.effects.values())
        last = [node for node in body.nodes if node not in read]
        body.effects = {node.name: node for node in (*body.effects.values(), *last)}


def _drop_xla_attributes(graph: Graph) -> None:
    marked = [node for node in graph.nodes if any(map(_is_for_xla, node.attrs))]
    for node in marked:
        node.attrs = {key: value for key, value in node.attrs.items() if not _is_for_xla(key)}
    graph.attrs = {key: value for key, value in graph.attrs.items() if not _is_for_xla(key)}
    stale = [key for key in (graph.definition.attr if graph.definition else ()) if _is_for_xla(key)]
    if stale:
        definition = protos.FunctionDef()
        definition.CopyFrom(graph.definition)
        for key in stale:
            del definition.attr[key]
        graph.definition = definition


def _is_for_xla(attribute: str) -> bool:
    # An XlaClusterOutput cannot run without its computation's mark.
    return attribute.startswith(("_Xla", "_xla")) and attribute != kinds.COMPILE_ID
