"""Moves groups of nodes into functions, and puts calls in their place."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from graphkiln import dtypes
from graphkiln.analysis import constants
from graphkiln.analysis.facts import Facts, FactTable
from graphkiln.ir import attrs, kinds
from graphkiln.ir.exporter import DIRECT_CALL
from graphkiln.ir.graph import Graph, Node, Tensor, copy_node
from graphkiln.ir.importer import Importer

_LARGEST_INLINED_INTEGERS = 64


@dataclass(eq=False)
class Subgraph:
    """A copy of a group as a function. Making one leaves the graph as it is."""

    members: list[Node]
    body: Graph = field(default_factory=lambda: Graph(is_function=True))
    inputs: list[Tensor] = field(default_factory=list)
    """What each argument of the body stands for: constants, then others, then resources."""
    required_by: list[str] = field(default_factory=list)
    """For each constant argument, a node that needs it to be constant."""
    outputs: list[Tensor] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    originals: dict[Node, Node] = field(default_factory=dict)
    """The member that each node of the body comes from."""


def extract(graph: Graph, groups: Sequence[list[Node]], table: FactTable) -> list[Subgraph]:
    group_of = {node: index for index, group in enumerate(groups) for node in group}
    leaving = {*graph.results, *(tensor for node in graph.kept for tensor in node.outputs)}
    for node in graph.nodes:
        home = group_of.get(node)
        leaving.update(tensor for tensor in node.inputs if group_of.get(tensor.node) != home)
    return [_extract(group, leaving, table) for group in groups]


def _extract(members: list[Node], leaving: set[Tensor], table: FactTable) -> Subgraph:
    subgraph = Subgraph(members)
    body = subgraph.body
    copies: dict[Node, Node] = {}
    args: dict[Hashable, Node] = {}
    sources: dict[Node, Tensor] = {}
    controls: list[Node] = []
    for member in members:
        copy = copy_node(member, copies)
        subgraph.originals[copy] = member
        copy.device = ""
        copy.attrs = {key: value for key, value in member.attrs.items() if key[0] != "_"}
        copy.controls = [copies[each] for each in member.controls if each in copies]
        controls += [each for each in member.controls if each not in copies]
        copy.inputs = []
        for tensor in member.inputs:
            if tensor.node in copies:
                copy.inputs.append(Tensor(copies[tensor.node], tensor.port))
                continue
            facts = table.of(tensor)
            # XlaLaunch refuses to take one variable twice.
            key = facts.variable.identity if facts.variable else tensor
            if key not in args:
                args[key] = Node(tensor.node.name, kinds.ARG, dtypes=(facts.dtype,))
                sources[args[key]] = tensor
                table[args[key]] = (facts,)
            elif sources[args[key]] != tensor:
                controls.append(tensor.node)
            copy.inputs.append(Tensor(args[key]))
        body.nodes.append(copy)
        subgraph.outputs += [tensor for tensor in member.outputs if tensor in leaving]
    table.update({copy: table[original] for original, copy in copies.items()})
    body.results = [Tensor(copies[node], port) for node, port in subgraph.outputs]
    body.effects = {
        node.name: node for node in body.nodes if node.stateful and node.op not in kinds.READS
    }
    body.args = list(sources)
    controls += _arrange_args(subgraph, sources, table)
    subgraph.controls = list(dict.fromkeys(controls))
    return subgraph


def _arrange_args(subgraph: Subgraph, sources: dict[Node, Tensor], table: FactTable) -> list[Node]:
    """Copies small constants in and orders the rest. Returns what the copied ones waited for."""
    body = subgraph.body
    demanded = constants.constant_args(body, table)
    inlined, waits = [], []
    for arg, tensor in sources.items():
        if tensor.node.op == "Const" and (arg in demanded or _is_code(table.of(tensor))):
            arg.become(tensor.node)
            arg.attrs = {key: arg.attrs[key] for key in ("dtype", "value")}
            arg.origin = tensor.node.origin
            inlined.append(arg)
            waits += tensor.node.controls
    body.args = sorted(
        (arg for arg in sources if arg.op == kinds.ARG),
        key=lambda arg: (arg not in demanded, arg.dtypes[0] == dtypes.RESOURCE),
    )
    body.nodes = [*body.args, *inlined, *body.nodes]
    subgraph.inputs = [sources[arg] for arg in body.args]
    subgraph.required_by = [demanded[arg].name for arg in body.args if arg in demanded]
    return waits


def _is_code(constant: Facts) -> bool:
    """Weights enter as arguments, so that two checkpoints of a model share their executables."""
    if constant.dtype in dtypes.FLOATS or constant.dtype in dtypes.COMPLEX:
        return constant.shape == ()
    return math.prod(constant.shape or ()) <= _LARGEST_INLINED_INTEGERS


def direct_call(name: str, subgraph: Subgraph) -> Node:
    """A node whose op is the subgraph's function."""
    body = subgraph.body
    return Node(
        name,
        body.name or name,
        list(subgraph.inputs),
        dtypes=tuple(each.dtype for each in body.results),
        stateful=any(node.stateful for node in body.nodes),
        regions={DIRECT_CALL: [body]},
    )


def replace_by_calls(graph: Graph, calls: dict[Subgraph, Node], importer: Importer) -> None:
    """Each call already reads its subgraph's inputs. A kept member leaves a node of its name."""
    tensors: dict[Tensor, Tensor] = {}
    call_of: dict[Node, Node] = {}
    for subgraph, call in calls.items():
        call.controls = subgraph.controls
        tensors.update(zip(subgraph.outputs, call.outputs, strict=True))
        call_of.update(dict.fromkeys(subgraph.members, call))
    stand_ins = {
        node: _stand_in(node, call_of[node], importer) for node in graph.kept if node in call_of
    }
    nodes = [call_of.get(node, node) for node in graph.nodes]
    graph.nodes = [*dict.fromkeys(nodes), *stand_ins.values()]
    graph.kept = [stand_ins.get(node, node) for node in graph.kept]
    graph.rewire(tensors, call_of)
    graph.sort()
    graph.prune()


def _stand_in(node: Node, call: Node, importer: Importer) -> Node:
    if len(node.dtypes) == 1:
        op, given = "Identity", {"T": attrs.encode("type", node.dtypes[0])}
    elif node.dtypes:
        op, given = "IdentityN", {"T": attrs.encode("list(type)", node.dtypes)}
    else:
        op, given = "NoOp", {}
    stand_in = importer.node(node.name, op, given, node.outputs)
    stand_in.controls = [] if node.dtypes else [call]
    stand_in.origin = node.origin
    return stand_in
