"""The computations that `tf.xla.experimental.compile` marks, as functions and then as launches."""

import hashlib

from graphkiln import dtypes
from graphkiln.analysis import constants
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.serde.exporter import DIRECT_CALL, Exporter
from graphkiln.passes.encapsulate import GUARANTEED, Subgraph, group_name, result_name
from graphkiln.passes.forms.launch import become_launch
from graphkiln.passes.tf_compat.encapsulate_groups import (
    encapsulate_everywhere,
    rewrite_host_graphs,
)
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import become_identity

FIRST_VARIABLE = "_variable_start_index"


def encapsulate_computations(unit: Unit) -> None:
    def arrange(subgraph: Subgraph, call: Node) -> None:
        body = subgraph.body
        for arg, tensor in zip(body.args, subgraph.inputs, strict=True):
            if GUARANTEED in arg.attrs:
                raise InvalidInput(
                    f"The computation {quoted(body.name)} cannot take {quoted(tensor.name)}, "
                    "which is a guaranteed constant."
                )
        subgraph.sort_args(lambda arg: (_is_resource(arg), arg.name))
        subgraph.sort_results(result_name)
        call.attrs = {
            kinds.COMPILE_ID: attrs.encode("string", body.name),
            FIRST_VARIABLE: attrs.encode("int", sum(not _is_resource(a) for a in body.args)),
        }
        _name_by_contents(body, body.name, unit.importer.library)

    rewrite_host_graphs(unit.graph, kinds.COMPILE_ID, _refuse_undeclared_outputs)
    encapsulate_everywhere(unit, kinds.COMPILE_ID, arrange, reuse=True)


def _refuse_undeclared_outputs(graph: Graph) -> bool:
    for node in graph.nodes:
        for tensor in () if node.op == kinds.CLUSTER_OUTPUT else node.inputs:
            name = group_name(tensor.node, kinds.COMPILE_ID)
            if name and name != group_name(node, kinds.COMPILE_ID):
                raise InvalidInput(
                    f"Node {node} reads {quoted(tensor.name)} of the computation {quoted(name)}, "
                    f"which does not declare it as an output with {kinds.CLUSTER_OUTPUT}."
                )
    return False


def _is_resource(arg: Node) -> bool:
    return arg.dtypes[0] == dtypes.RESOURCE


def _name_by_contents(body: Graph, computation: str, library: FunctionLibrary) -> None:
    """The fingerprint covers the functions that the body calls."""
    body.name = computation
    written = Exporter().library(body, 0)
    own = {function.signature.name for function in written.function}
    node_defs = (node for function in written.function for node in function.node_def)
    written.MergeFrom(library.subset(library.referenced_by(node_defs, own)))
    digest = hashlib.sha256(protos.serialize(written)).digest()
    body.name = f"{computation}_{int.from_bytes(digest[:8])}"


def launch_computations(unit: Unit) -> None:
    def launch(graph: Graph) -> bool:
        calls = [node for node in graph.nodes if group_name(node, kinds.COMPILE_ID)]
        for call in calls:
            _launch(call, unit)
        _drop_outputs(graph, set(calls), unit)
        return bool(calls)

    rewrite_host_graphs(unit.graph, kinds.COMPILE_ID, launch)


def _launch(call: Node, unit: Unit) -> None:
    first = call.attr(FIRST_VARIABLE)
    if DIRECT_CALL not in call.regions or type(first) is not int:
        raise InvalidInput(
            f"Node {call} has {kinds.COMPILE_ID} and is not a computation's call; "
            "run encapsulate-computations first."
        )
    (body,) = call.bodies
    resources = [_is_resource(arg) for arg in body.args]
    if not 0 <= first <= len(resources) or any(resources[:first]) or not all(resources[first:]):
        raise InvalidInput(f"The resources of the call {call} do not start at input {first}.")
    # XlaLaunch reads a variable whose value is needed for compiling by itself.
    needed = constants.constant_args(body, unit.inference.table).keys() & body.args[:first]
    ordered = sorted(body.args, key=lambda arg: arg not in needed)
    if ordered != body.args:
        sources = dict(zip(body.args, call.inputs, strict=True))
        body.args, call.inputs = ordered, [sources[arg] for arg in ordered]
        if body.result_names is None:
            body.result_names = [port.partition(":")[0] for port in call.ports]
        _name_by_contents(body, group_name(call, kinds.COMPILE_ID), unit.importer.library)
    become_launch(call, len(needed), sum(resources), unit.importer)


def _drop_outputs(graph: Graph, launches: set[Node], unit: Unit) -> None:
    """One that is fetched, fed or has to wait for something else stays as an Identity."""
    named = {*graph.kept, *(tensor.node for tensor in graph.feeds)}
    dropped: dict[Node, Tensor] = {}
    for node in graph.nodes:
        if node.op == kinds.CLUSTER_OUTPUT and node.inputs[0].node in launches:
            if node in named or any(each is not node.inputs[0].node for each in node.controls):
                become_identity(node, unit.importer)
            else:
                dropped[node] = node.inputs[0]
    graph.nodes = [node for node in graph.nodes if node not in dropped]
    graph.rewire(
        {Tensor(node): source for node, source in dropped.items()},
        {node: source.node for node, source in dropped.items()},
    )
