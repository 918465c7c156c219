"""Inlines calls, and gives each branch and loop its own copy of its functions."""

from collections.abc import Callable

from graphkiln.analysis import deadness
from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in, drop_attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.bodies import read_regions, runs_functions
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes import user_marks
from graphkiln.passes.unit import Unit

_INHERITED_ATTRS = ("_XlaCompile", "_XlaScope", user_marks.OUTSIDE)


def expand(unit: Unit) -> None:
    calls = [each.call for each in unit.clusters if each.call.regions]
    _expand(unit.graph, unit.importer)
    # A request's own list may inline the clusters that it has made.
    inlined = {call for call in calls if not call.regions}
    unit.clusters = [each for each in unit.clusters if each.call not in inlined]
    if any(step.name == "cluster" for step in unit.options.steps()):
        for graph in unit.graph.walk():
            user_marks.finish_computations(graph, unit.importer)


def _expand(graph: Graph, importer: Importer) -> None:
    user_marks.read_marks(graph)

    def prepare(node: Node) -> bool:
        if not node.regions:
            read_regions(node, importer)
        _expand_bodies(node, importer)
        return True

    inline_chosen(graph, importer, prepare)


def inline_chosen(graph: Graph, importer: Importer, choose: Callable[[Node], bool]) -> bool:
    """Asks `choose` about each node that runs functions. Returns whether it inlined a call."""
    strict = deadness.has_dataflow_control(graph)
    fed = {tensor.node for tensor in graph.feeds}
    kept = set(graph.kept)
    tensors: dict[Tensor, Tensor] = {}
    nodes = []
    for node in list(graph.nodes):
        if runs_functions(node, importer) or DIRECT_CALL in node.regions:
            node.inputs = [tensors.get(tensor, tensor) for tensor in node.inputs]
            chosen = choose(node)
            is_call = node.op in kinds.CALLS or DIRECT_CALL in node.regions
            if chosen and is_call and node not in fed and _can_inline(node, graph):
                inliner = _Inliner(graph, node, importer, strict)
                nodes += inliner.inline(tensors, keep_outputs=node in kept)
        nodes.append(node)
    inlined = len(nodes) > len(graph.nodes)
    graph.nodes = nodes
    graph.rewire(tensors, {})
    graph.prune()
    return inlined


def _expand_bodies(node: Node, importer: Importer) -> None:
    for body in node.bodies:
        body.name = ""
        body.keep_as_submitted(False)
        inherited = {each: node.attrs[each] for each in _INHERITED_ATTRS if each in node.attrs}
        if user_marks.function_flag(body, "_XlaCompile") is False:
            inherited["_XlaCompile"] = attrs.encode("bool", False)
        for inner in body.nodes if inherited else ():
            inner.attrs = {**inherited, **inner.attrs}
        for inner in body.nodes if node.demanded else ():
            user_marks.hand_down(node, inner)
        _expand(body, importer)
    drop_attrs(node, user_marks.MUST_COMPILE)


def _can_inline(call: Node, graph: Graph) -> bool:
    (body,) = call.bodies
    # TensorFlow marks each function with jit_compile=True not to be inlined.
    if (
        user_marks.function_flag(body, "_noinline") or call.attr("_noinline")
    ) and not call.demanded:
        return False
    # Two copies of a loop would share a frame. A GraphDef numbers outputs, and only an op's
    # definition can turn a function's names for them into numbers.
    return not deadness.has_dataflow_control(body) and (
        graph.is_function or all(node.registered for node in body.nodes)
    )


class _Inliner:
    """Replaces one call by its body, keeping the order that the call gave its effects.

    The body's effects start after all of the call's inputs, and the call's readers after all of
    the body's effects. Where tensors can be dead, the whole body waits for all of the inputs.
    """

    def __init__(self, graph: Graph, call: Node, importer: Importer, strict: bool) -> None:
        self._graph = graph
        self._call = call
        (self._body,) = call.bodies
        self._strict = strict
        self._importer = importer

    def inline(self, tensors: dict[Tensor, Tensor], keep_outputs: bool) -> list[Node]:
        """Returns the nodes that go before the call's, which becomes the sign of its end."""
        call, body = self._call, self._body
        inputs = call.inputs
        before = self._builder("start")
        start = before.node("NoOp")
        start.wait_for([*call.controls, *(self._arrival(each, before) for each in inputs)])
        before.nodes.append(before.nodes.pop(0))
        inside = [node for node in body.nodes if node.op != kinds.ARG]
        for node in inside:
            self._adopt(node, start)
        arguments = {Tensor(arg): tensor for arg, tensor in zip(body.args, inputs, strict=True)}
        body.rewire(arguments, dict.fromkeys(body.args, start))

        after = self._builder("end")
        end = after.node("NoOp")
        end.wait_for([start, *body.effects.values(), *(n for n in inside if n.stateful)])
        results = body.results
        if call.demanded and not self._graph.is_function:
            # The call ran whole, so fetching one of its results need not split it.
            own = set(inside)
            end.wait_for(result.node for result in results if result.node in own)
        if len(end.controls) > 1 or call.controls or self._strict:
            after.after([end])
            results = [Tensor(after.node("Identity", result)) for result in results]
        tensors.update(zip(call.outputs, results, strict=True))
        tags = user_marks.tags_of(call)
        become_stand_in(call, results if keep_outputs else [], self._importer)
        call.controls = [end]
        nodes = [*before.nodes, *inside, *after.nodes]
        for node in (*nodes, call):
            if node.group:
                user_marks.note_inlined(call, tags, node)
        return nodes

    def _builder(self, scope: str) -> Builder:
        return Builder(self._importer, None, self._graph, self._call, scope)

    def _arrival(self, tensor: Tensor, builder: Builder) -> Node:
        if tensor.node.op in kinds.SWITCHES or tensor in self._graph.feeds:
            return builder.node("Identity", tensor)
        return tensor.node

    def _adopt(self, node: Node, start: Node) -> None:
        node.name = self._graph.fresh_name(f"{self._call.name}/{node.name}")
        if not node.device:
            node.device = self._call.device
            node.colocated = node.colocated or self._call.colocated
        if "_class" in node.attrs:
            drop_attrs(node, "_class")
        is_first = all(each.op in (kinds.ARG, "Const") for each in node.predecessors())
        waits = self._strict or (bool(self._call.controls) and node.op != "Const")
        if node.stateful or (is_first and waits):
            node.wait_for([start])
