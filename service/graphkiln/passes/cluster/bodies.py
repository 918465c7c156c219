"""Turns a subgraph into what XLA compiles: one argument for each variable, and constants first."""

import math
from collections.abc import Hashable, Sequence

from graphkiln import dtypes
from graphkiln.analysis import constants
from graphkiln.ir.facts import Facts, FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.encapsulate import Subgraph, extract

_LARGEST_INLINED_INTEGERS = 64


def extract_clusters(
    graph: Graph, groups: Sequence[list[Node]], table: FactTable
) -> list[Subgraph]:
    """The bodies hold nothing that does not affect results, so that equal clusters share a key."""
    subgraphs = extract(graph, groups)
    for subgraph in subgraphs:
        _strip(subgraph)
        demanded = arrange_args(subgraph, table)
        _inline_constants(subgraph, demanded, table)
    return subgraphs


def arrange_args(subgraph: Subgraph, table: FactTable) -> dict[Node, Node]:
    """Orders them constants, others, resources. Returns who needs each constant one.

    The table learns the body's facts.
    """
    body = subgraph.body
    _copy_facts(subgraph.originals, table)
    for arg, tensor in zip(body.args, subgraph.inputs, strict=True):
        table[arg] = (table.of(tensor),)
    _merge_handles(subgraph, table)
    demanded = constants.constant_args(body, table)
    subgraph.sort_args(lambda arg: (arg not in demanded, arg.dtypes[0] == dtypes.RESOURCE))
    subgraph.required_by = [demanded[arg].name for arg in body.args if arg in demanded]
    return demanded


def _copy_facts(originals: dict[Node, Node], table: FactTable) -> None:
    for copy, original in originals.items():
        table[copy] = table[original]
        if copy.regions:
            table.trips[copy] = table.trips.get(original)
            for ours, theirs in zip(copy.bodies, original.bodies, strict=True):
                _copy_facts(dict(zip(ours.nodes, theirs.nodes, strict=True)), table)


def _merge_handles(subgraph: Subgraph, table: FactTable) -> None:
    """XlaLaunch refuses to take one variable twice."""
    body = subgraph.body
    first: dict[Hashable, Node] = {}
    repeated: dict[Tensor, Tensor] = {}
    for arg, tensor in zip(body.args, subgraph.inputs, strict=True):
        variable = table.of(tensor).variable
        if variable and variable.identity and first.setdefault(variable.identity, arg) is not arg:
            repeated[Tensor(arg)] = Tensor(first[variable.identity])
            subgraph.controls.append(tensor.node)
    if repeated:
        body.rewire(repeated, {})
        body.nodes = [node for node in body.nodes if Tensor(node) not in repeated]
        drop_args(subgraph, {tensor.node for tensor in repeated})


def drop_args(subgraph: Subgraph, dropped: set[Node]) -> None:
    pairs = zip(subgraph.body.args, subgraph.inputs, strict=True)
    subgraph.inputs = [tensor for arg, tensor in pairs if arg not in dropped]
    subgraph.body.args = [arg for arg in subgraph.body.args if arg not in dropped]


def _strip(subgraph: Subgraph) -> None:
    body = subgraph.body
    for node in subgraph.originals:
        node.device = ""
        node.attrs = {key: value for key, value in node.attrs.items() if key[0] != "_"}
    for arg, tensor in zip(body.args, subgraph.inputs, strict=True):
        arg.name = tensor.node.name
    position = {member: index for index, member in enumerate(subgraph.members)}
    subgraph.sort_results(lambda tensor: (position[tensor.node], tensor.port))
    body.result_names = None
    body.effects = {node.name: node for node in body.nodes if node.acts}


def _inline_constants(subgraph: Subgraph, demanded: dict[Node, Node], table: FactTable) -> None:
    body = subgraph.body
    sources = dict(zip(body.args, subgraph.inputs, strict=True))
    inlined = []
    for arg in body.nodes[: len(sources)]:
        tensor = sources[arg]
        if tensor.node.op == "Const" and (arg in demanded or _is_code(table.of(tensor))):
            arg.become(tensor.node)
            arg.attrs = {key: arg.attrs[key] for key in ("dtype", "value")}
            arg.origin = tensor.node.origin
            inlined.append(arg)
            subgraph.controls += tensor.node.controls
            subgraph.waits += [(source, tensor.node) for source in tensor.node.controls]
    drop_args(subgraph, set(inlined))
    body.nodes = [*body.args, *inlined, *subgraph.originals]
    subgraph.required_by = [demanded[arg].name for arg in body.args if arg in demanded]


def _is_code(constant: Facts) -> bool:
    """Weights enter as arguments, so that two checkpoints of a model share their executables."""
    if constant.dtype in dtypes.FLOATS or constant.dtype in dtypes.COMPLEX:
        return constant.shape == ()
    return math.prod(constant.shape or ()) <= _LARGEST_INLINED_INTEGERS
