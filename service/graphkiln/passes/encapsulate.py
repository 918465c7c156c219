"""Moves groups of nodes into functions, and puts calls in their place."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node, Tensor, copy_node
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes import group_checks

GUARANTEED = "_is_guaranteed_constant"


@dataclass(eq=False)
class Subgraph:
    """A copy of a group as a function. Making one leaves the graph as it is."""

    members: list[Node]
    body: Graph = field(default_factory=lambda: Graph(is_function=True))
    inputs: list[Tensor] = field(default_factory=list)
    """What each argument of the body stands for."""
    required_by: list[str] = field(default_factory=list)
    """For each constant argument, once those come first, a node that needs it to be constant."""
    outputs: list[Tensor] = field(default_factory=list)
    """What each result of the body stands for."""
    controls: list[Node] = field(default_factory=list)
    """What the call has to wait for."""
    originals: dict[Node, Node] = field(default_factory=dict)
    """The member that each node of the body comes from."""
    waits: list[tuple[Node, Node]] = field(default_factory=list)
    """Each control edge that enters: its source, and the member that waits."""
    awaited: list[tuple[Node, Node]] = field(default_factory=list)
    """Each control edge that leaves: its member, and the node that waits."""

    def sort_args(self, key: Callable[[Node], Any]) -> None:
        """Reorders the arguments stably, and the call's inputs with them."""
        sources = dict(zip(self.body.args, self.inputs, strict=True))
        self.body.args = sorted(self.body.args, key=key)
        self.inputs = [sources[arg] for arg in self.body.args]

    def sort_results(self, key: Callable[[Tensor], Any]) -> None:
        """Reorders the results stably, by a key of what each stands for."""
        body = self.body
        order = sorted(range(len(self.outputs)), key=lambda index: key(self.outputs[index]))
        self.outputs = [self.outputs[index] for index in order]
        body.results = [body.results[index] for index in order]
        if body.result_names is not None:
            body.result_names = [body.result_names[index] for index in order]


Hook = Callable[[Subgraph, Node], None]


def encapsulate_subgraphs(
    graph: Graph, attribute: str, importer: Importer, hook: Hook | None = None, reuse: bool = False
) -> dict[Subgraph, Node]:
    """Replaces each group with one value of `attribute` by a call. Leaves nested bodies alone.

    The hook sees each group, in order of name, while the graph is still whole. It may change the
    body, the order of its arguments and results, and the call. The call's op, or else the body's
    name, names the function. A call that it turns into another op has to keep its outputs.

    With `reuse`, a function takes another name if a different one has its own.
    """
    groups = _groups(graph, attribute)
    if not groups:
        return {}
    subgraphs = extract(graph, list(groups.values()), graph.only_run)
    group_checks.refuse_reentry(graph, groups)
    group_checks.refuse_mixed_liveness(graph, groups)
    guaranteed = _guaranteed_constants(graph)
    names = call_names(graph, list(groups.items()))
    calls = {}
    for group, name, subgraph in zip(groups, names, subgraphs, strict=True):
        group_checks.refuse_bad_types(group, subgraph.members, subgraph.outputs, importer)
        body = subgraph.body
        body.name, body.name_may_change = group, reuse
        for node in subgraph.originals:
            drop_attrs(node, attribute)
        for arg, tensor in zip(body.args, subgraph.inputs, strict=True):
            if tensor.node in guaranteed:
                arg.attrs = {GUARANTEED: attrs.encode("bool", True)}
        call = calls[subgraph] = direct_call(name, subgraph)
        call.device = group_checks.device_of(group, subgraph.members)
        call.origin = subgraph.members[0].origin
        if hook:
            hook(subgraph, call)
        if DIRECT_CALL in call.regions:
            body.name = body.name if call.op == group else call.op
            given = call.attrs
            call.become(direct_call(name, subgraph))
            call.attrs = given
            if body.name in importer.library.registry:
                raise InvalidInput(f"The group {quoted(body.name)} has the name of an op.")
    replace_by_calls(graph, calls, importer)
    return calls


def _groups(graph: Graph, attribute: str) -> dict[str, list[Node]]:
    """What a session or a caller feeds has to stay where it can be reached."""
    fed = {tensor.node for tensor in graph.feeds}
    groups: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if name := group_name(node, attribute):
            if node in fed or node.op in (kinds.ARG, "_Retval"):
                drop_attrs(node, attribute)
            else:
                group_checks.refuse_unmovable(name, node, graph)
                groups.setdefault(name, []).append(node)
    return dict(sorted(groups.items()))


def group_name(node: Node, attribute: str) -> str:
    """Empty for a node in no group."""
    value = node.attr(attribute, b"")
    if not isinstance(value, bytes):
        raise InvalidInput(f"The attribute {quoted(attribute)} of {node} is not a string.")
    return value.decode(errors="backslashreplace")


def _guaranteed_constants(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op == "GuaranteeConst" or (
            node.inputs
            and not node.stateful
            and all(each.node in found and each not in graph.feeds for each in node.inputs)
        ):
            found.add(node)
    return found


def extract(
    graph: Graph, groups: Sequence[list[Node]], unfetched: Container[str] = ()
) -> list[Subgraph]:
    """Gives TensorFlow's names and orders. A kept node returns its outputs unless `unfetched`."""
    subgraphs = [Subgraph(members) for members in groups]
    home = {node: subgraph for subgraph in subgraphs for node in subgraph.members}
    leaving: dict[Tensor, None] = {}
    for node in graph.nodes:
        own = home.get(node)
        for tensor in node.inputs:
            if home.get(tensor.node, own) is not own:
                leaving[tensor] = None
        for source in node.controls:
            if home.get(source, own) is not own:
                home[source].awaited.append((source, node))
    fetched = (t for node in graph.kept if node.name not in unfetched for t in node.outputs)
    for tensor in dict.fromkeys([*leaving, *graph.results, *fetched]):
        if tensor.node in home:
            home[tensor.node].outputs.append(tensor)
    run = {*graph.effects.values(), *(node for node in graph.kept if node.name in unfetched)}
    for subgraph in subgraphs:
        _copy_members(subgraph, run)
    return subgraphs


def _copy_members(subgraph: Subgraph, run: set[Node]) -> None:
    body = subgraph.body
    copies: dict[Node, Node] = {}
    subgraph.originals = {copy_node(member, copies): member for member in subgraph.members}
    args: dict[Tensor, Node] = {}
    used = {tensor.node for tensor in subgraph.outputs}
    for copy, member in subgraph.originals.items():
        copy.inputs = []
        for tensor in member.inputs:
            source, port = tensor
            if source in copies:
                used.add(source)
                copy.inputs.append(Tensor(copies[source], port))
                continue
            if tensor not in args:
                name = f"{source.name}_{port}_arg"
                args[tensor] = Node(name, kinds.ARG, dtypes=(dtypes.base(tensor.dtype),))
            copy.inputs.append(Tensor(args[tensor]))
        copy.controls = []
        for source in member.controls:
            used.add(source)
            if source in copies:
                copy.controls.append(copies[source])
            else:
                subgraph.waits.append((source, member))
    subgraph.inputs, body.args = list(args), list(args.values())
    subgraph.controls = list(dict.fromkeys(source for source, _ in subgraph.waits))
    body.nodes = [*body.args, *subgraph.originals]
    body.results = [Tensor(copies[node], port) for node, port in subgraph.outputs]
    body.result_names = [result_name(tensor) for tensor in subgraph.outputs]
    awaited = {member for member, _ in subgraph.awaited}
    body.effects = {
        member.name: copy
        for copy, member in subgraph.originals.items()
        if member not in used or member in awaited or member in run
    }


def result_name(tensor: Tensor) -> str:
    return f"{tensor.node.name}_{tensor.port}_retval"


def call_names(graph: Graph, groups: Sequence[tuple[str, list[Node]]]) -> list[str]:
    """Each group's own name, with a number after it if a node that stays has that one."""
    gone = {node for _, members in groups for node in members}.difference(graph.kept)
    taken = {node.name for node in graph.nodes if node not in gone}
    names = []
    for wanted, _ in groups:
        names.append("" if wanted in taken else wanted)
        taken.add(wanted)
    graph.reserve(taken)
    return [name or graph.fresh_name(group[0]) for name, group in zip(names, groups, strict=True)]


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
        call.wait_for(subgraph.controls)
        tensors.update(zip(subgraph.outputs, call.outputs, strict=True))
        call_of.update(dict.fromkeys(subgraph.members, call))
    stand_ins = {
        node: _stand_in(node, call_of[node], all(t in tensors for t in node.outputs), importer)
        for node in graph.kept
        if node in call_of
    }
    nodes = [call_of.get(node, node) for node in graph.nodes]
    graph.nodes = [*dict.fromkeys(nodes), *stand_ins.values()]
    graph.kept = [stand_ins.get(node, node) for node in graph.kept]
    graph.rewire(tensors, call_of)
    graph.sort()


def _stand_in(node: Node, call: Node, is_returned: bool, importer: Importer) -> Node:
    outputs = node.outputs if is_returned else []
    if len(outputs) == 1:
        op, given = "Identity", {"T": attrs.encode("type", node.dtypes[0])}
    elif outputs:
        op, given = "IdentityN", {"T": attrs.encode("list(type)", node.dtypes)}
    else:
        op, given = "NoOp", {}
    stand_in = importer.node(node.name, op, given, outputs)
    stand_in.controls = [] if outputs else [call]
    stand_in.origin = node.origin
    return stand_in
