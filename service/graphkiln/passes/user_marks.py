"""What a program's own marks mean for automatic clustering: which ops go together, and how."""

import contextlib
from collections import defaultdict
from collections.abc import Hashable

from graphkiln.analysis import deadness, scopes
from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Cycle, Graph, Node, in_dependency_order
from graphkiln.ir.serde.importer import Importer
from graphkiln.ops import registry
from graphkiln.passes.compiled_calls import COMPILED
from graphkiln.passes.encapsulate import group_name

MUST_COMPILE = "_XlaMustCompile"
CLUSTER = "_XlaCluster"
TAGS = (kinds.COMPILE_ID, CLUSTER)
"""The attributes whose values name a group."""
OUTSIDE = "_xla_outside_compilation"
TPU_LAUNCHES = ("TPUExecute", "TPUExecuteAndUpdateVariables")
"""TensorFlow does not cluster a graph that has one."""

_COMPILE = "_XlaCompile"
_MARKS = frozenset({*TAGS, _COMPILE})
_COMPILING_OPS = ("XlaLaunch", "_XlaCompile")


def function_flag(body: Graph, name: str) -> bool | None:
    if body.definition is None or name not in body.definition.attr:
        return None
    return bool(body.definition.attr[name].b)


def must_compile(node: Node) -> bool:
    if node.attr(MUST_COMPILE):
        return True
    is_call = len(node.bodies) == 1 and node.op not in kinds.CASES
    return is_call and bool(function_flag(node.bodies[0], MUST_COMPILE))


def compiles_whole(node: Node) -> bool:
    """Whether XLA is given the node's functions, so that no launch can stand in them."""
    marked = node.attr(COMPILED) is True or kinds.COMPILE_ID in node.attrs
    return marked or node.op in _COMPILING_OPS or must_compile(node)


def read_marks(graph: Graph) -> None:
    """A node that is in a group already stays there. Marks of two kinds may use one name."""
    if graph.definition is not None and function_flag(graph, MUST_COMPILE):
        for node in graph.nodes:
            _demand(node, f"{MUST_COMPILE}:{graph.definition.signature.name}", jit=True)
    for node in graph.nodes:
        if node.regions or not _MARKS.isdisjoint(node.attrs):
            _read_marks(node)


def _read_marks(node: Node) -> None:
    if name := group_name(node, kinds.COMPILE_ID):
        _demand(node, f"{kinds.COMPILE_ID}:{name}", jit=True)
    # TensorFlow may run a cluster or a scope uncompiled, so those keep its checks and its seeds.
    # A stateless draw takes XLA's numbers, as it does there once it is compiled.
    draws = registry.info(node).stateless_draw
    if name := group_name(node, CLUSTER):
        _demand(node, f"{CLUSTER}:{name}", jit=draws)
    if node.regions and node.attr(COMPILED) is True:
        _demand(node, f"{COMPILED}:{node.name}", jit=False)
    if node.regions and must_compile(node):
        _demand(node, f"{MUST_COMPILE}:{node.name}", jit=True)
    if node.attr(_COMPILE) is True:
        _demand(node, f"{_COMPILE}:{group_name(node, scopes.USER)}", jit=draws)


def _demand(node: Node, group: str, jit: bool) -> None:
    node.group = node.group or group
    node.demanded = True
    node.jit |= jit and OUTSIDE not in node.attrs


def mark_name(group: str) -> str:
    return group.partition(":")[2]


def become_identity(output: Node, importer: Importer) -> None:
    output.become(importer.node(output.name, "Identity", {"T": output.attrs["T"]}, output.inputs))


def hand_down(call: Node, inner: Node) -> None:
    """What a marked node's functions hold belongs to its group."""
    _demand(inner, call.group, call.jit)


def note_inlined(call: Node, tags: attrs.Attrs, node: Node) -> None:
    """The call's `tags` win. Each inlined copy of a function has its groups to itself."""
    if not call.group and mark_name(node.group):
        node.group = node.group.replace(":", f":{call.name}/", 1)
    own = {
        key: attrs.encode("string", f"{call.name}/{name}")
        for key in TAGS
        if key in node.attrs and (name := group_name(node, key))
    }
    if own or tags:
        node.attrs = {**node.attrs, **own, **tags}


def finish_computations(graph: Graph, importer: Importer) -> None:
    """TensorFlow runs a computation whole, so what leaves one has to wait for all of it."""
    tagged = {node for node in graph.nodes if node.group.startswith(kinds.COMPILE_ID)}
    if not any(kinds.COMPILE_ID in node.attrs for node in tagged):
        return
    live = deadness.liveness(graph)
    ends: dict[Hashable, list[Node]] = defaultdict(list)
    followers: list[tuple[Node, Hashable]] = []
    for node in graph.nodes:
        declared = [node.inputs[0].node] if node.op == kinds.CLUSTER_OUTPUT else []
        for source in (*declared, *node.controls):
            if source in tagged and source.group != node.group and source.op not in kinds.SWITCHES:
                ends[source.group, live.get(source)].append(source)
                followers.append((node, (source.group, live.get(source))))
        if node in tagged and node.acts:
            ends[node.group, live.get(node)].append(node)
    signs = {}
    for key, members in ends.items():
        signs[key] = Builder(importer, None, graph, members[0], "end").node("NoOp")
        signs[key].attrs = tags_of(members[0])
        signs[key].wait_for(members)
    waits: dict[Node, list[Node]] = defaultdict(list)
    for node, key in followers:
        waits[node].append(signs[key])
    # One that its own effects wait for, as an op marked for the host may be, cannot wait for them.
    with contextlib.suppress(Cycle):
        graph.nodes = in_dependency_order(
            [*graph.nodes, *signs.values()], lambda node: node.predecessors() + waits.get(node, [])
        )
        for node, each in waits.items():
            node.wait_for(each)


def tags_of(node: Node) -> attrs.Attrs:
    return {key: node.attrs[key] for key in TAGS if key in node.attrs}


def drop_marks(top: Graph, importer: Importer) -> list[Node]:
    """TensorFlow would act on them again. Returns the outputs that became Identities."""
    outputs = []
    for graph in top.walk():
        for node in graph.nodes:
            if node.op == kinds.CLUSTER_OUTPUT:
                become_identity(node, importer)
                outputs.append(node)
            elif node.demanded:
                spent = (*TAGS, COMPILED, _COMPILE) if node.attr(_COMPILE) else (*TAGS, COMPILED)
                drop_attrs(node, *spent)
    return outputs
