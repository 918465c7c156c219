"""Turns `for batch in dataset` and `dataset.reduce` into a While over an iterator.

tf.data keeps the loop's body in a function of its own, which it optimizes and instantiates again
on every call. In a While the body is clustered like any other, and is prepared once.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.analysis.loops import unwrapped
from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Call, Graph, Node, Origin, Tensor
from graphkiln.ir.serde.bodies import attach_bodies
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.traversal import all_nodes
from graphkiln.ops import registry
from graphkiln.passes.unit import Unit
from graphkiln.specs import Shape

OVER_A_DATASET = "_graphkiln_dataset_loop"
_LOWERED = {"_lower_using_switch_merge": attrs.encode("bool", True)}
_HOST = "/device:CPU:0"
_NO_PREFETCH = b"\x1a\x03\x98\x01\x00"
"""tf.data's Options, with `optimization_options.inject_prefetch` off. A prefetch would let the
dataset's functions overtake the updates of the loop's body."""


class _Loop(NamedTuple):
    runner: Node
    """The op whose function `f` is the body. It takes the dataset, the state and the captures."""
    body: Graph
    stops_early: bool = False
    """The body's last result says whether to go on."""
    stages: Sequence[Node] = ()
    """The datasets that only serve the loop."""


def open_dataset_loops(unit: Unit) -> None:
    for graph in unit.graph.walk():
        ends = [node for node in graph.nodes if node.op == "ReduceDataset"]
        uses = Counter(each.node for node in graph.nodes if ends for each in node.inputs)
        uses.update([*graph.kept, *(each.node for each in (*graph.results, *graph.feeds))])
        for end in ends:
            loop = _for_loop(end, unit.importer) or _Loop(end, _read(end, "f", unit.importer))
            if all(uses[each] == 1 for each in loop.stages) and _can_move(loop, end):
                graph.nodes += _Writer(unit.importer, loop, end).replace(graph)
        if ends:
            graph.sort()


def _read(node: Node, key: str, importer: Importer) -> Graph:
    function = node.attr(key)
    origin = Origin((*node.origin.calls, Call(node.name, function.name)), node.origin.stack)
    body = importer.read_function(function.name, attrs.from_proto(function.attr), origin)
    attach_bodies(body, importer)
    return body


def _for_loop(end: Node, importer: Importer) -> _Loop | None:
    """AutoGraph scans the dataset, perhaps takes while a flag holds, and keeps the last state."""
    last = end.inputs[0].node
    stages = [last.inputs[0].node, last] if last.op == "TakeWhileDataset" else [last]
    scan, count = stages[0], len(end.dtypes)
    if scan.op != "ScanDataset" or scan.attr("use_default_device"):
        return None
    body, keeper = _read(scan, "f", importer), _read(end, "f", importer)
    results = list(map(unwrapped, body.results))
    is_plain = (
        list(map(_identity, scan.inputs[1 : 1 + count])) == list(map(_identity, end.inputs[1:]))
        and len(results) == 2 * count + 1
        and results[:count] == results[count:-1]
        and _only_returns(keeper, keeper.args[count : 2 * count])
    )
    if last is not scan:
        test = _read(last, "predicate", importer)
        is_plain &= len(last.inputs) == 1 and _only_returns(test, test.args[-1:])
    return _Loop(scan, body, last is not scan, stages) if is_plain else None


def _identity(tensor: Tensor) -> object:
    """A Python number becomes a new constant each time that it is passed."""
    source = unwrapped(tensor)
    return source.node.attrs["value"] if source.node.op == "Const" else source


def _only_returns(body: Graph, args: list[Node]) -> bool:
    is_idle = not any(node.acts for node in body.nodes)
    return is_idle and [unwrapped(each).node for each in body.results] == args


def _can_move(loop: _Loop, end: Node) -> bool:
    state, captured = loop.runner.attr("Tstate"), loop.runner.attr("Targuments")
    taken, given = [e.dtypes[0] for e in loop.body.args], [e.dtype for e in loop.body.results]
    fits = (
        len(taken) > len(state) + len(captured)
        and (*taken[: len(state)], *taken[len(taken) - len(captured) :]) == (*state, *captured)
        and tuple(given[: len(state)]) == state == end.dtypes
        and (not loop.stops_early or given[-1] == dtypes.BOOL)
    )
    feeder = loop.runner.inputs[0].node
    is_half_a_loop = feeder.op in ("ScanDataset", "TakeWhileDataset") and loop.runner is end
    return fits and not is_half_a_loop and not any(map(_relies_on_tf_data, all_nodes(loop.body)))


def _relies_on_tf_data(node: Node) -> bool:
    """There, OutOfRangeError becomes another error, and a seeded draw restarts with each call."""
    record = registry.info(node)
    reads_input = record.gives_batches and node.op != "OptionalGetValue"
    may_run_out = reads_input or record.calls_python or "CountUpTo" in node.op
    return may_run_out or not node.registered or bool(node.attr("seed") or node.attr("seed2"))


class _Writer:
    def __init__(self, importer: Importer, loop: _Loop, end: Node) -> None:
        self._importer = importer
        self._loop = loop
        self._end = end
        self._count = len(end.dtypes)
        elements = loop.body.args[self._count :][
            : len(loop.body.args) - len(loop.runner.inputs) + 1
        ]
        self._shapes = [self._traced_shape(loop.body.args.index(each)) for each in elements]
        # An iterator would raise on a shape that the program had declared wrongly.
        self._element = {
            "output_types": [each.dtypes[0] for each in elements],
            "output_shapes": [None] * len(elements),
        }

    def replace(self, graph: Graph) -> list[Node]:
        """Returns the new nodes. The loop carries a flag, the iterator, the state and the rest."""
        end, (dataset, *passed) = self._end, self._loop.runner.inputs
        build = self._builder(graph)
        build.after([*end.controls, *(e for stage in self._loop.stages for e in stage.controls)])
        iterator = Tensor(_on_the_host(build.node("AnonymousIteratorV3", **self._element)))
        paced = build.node(
            "OptionsDataset", dataset, serialized_options=_NO_PREFETCH, **self._element
        )
        start = _on_the_host(build.node("MakeIterator", Tensor(_on_the_host(paced)), iterator))
        start.origin = end.origin
        build.after([start])
        carried = [build.const(True, dtypes.BOOL), iterator, *passed]
        loop = build.node("While", carried, cond="", body="", parallel_iterations=1)
        loop.attrs = {**loop.attrs, **_LOWERED, OVER_A_DATASET: attrs.encode("bool", True)}
        cond, (flag, *_) = _function(carried)
        cond.results = [flag]
        loop.regions = {"cond": [cond], "body": [self._iteration(carried)]}
        for stage in self._loop.stages:
            become_stand_in(stage, [], self._importer)
        become_stand_in(end, loop.outputs[2 : 2 + self._count], self._importer)
        end.controls = [loop]
        return build.nodes

    def _iteration(self, carried: list[Tensor]) -> Graph:
        graph, (flag, iterator, *passed) = _function(carried)
        build = self._builder(graph)
        build.after([flag])  # It is ready once the iteration before has had all its effects.
        fetch = _on_the_host(build.node("IteratorGetNextAsOptional", iterator, **self._element))
        taken = [Tensor(fetch), *passed]
        types = [dtypes.BOOL, *self._end.dtypes]
        has_more = Tensor(_on_the_host(build.node("OptionalHasValue", Tensor(fetch))))
        branch = build.node("If", has_more, taken, Tout=types, then_branch="", else_branch="")
        branch.attrs = {**branch.attrs, **_LOWERED}
        branch.regions = {"then_branch": [self._step(taken)], "else_branch": [self._stop(taken)]}
        goes_on, *state = branch.outputs
        graph.results = [goes_on, iterator, *state, *passed[self._count :]]
        graph.nodes += build.nodes
        graph.effects = {branch.name: branch}
        return graph

    def _step(self, taken: list[Tensor]) -> Graph:
        graph, (optional, *passed) = _function(taken)
        build, body = self._builder(graph), self._loop.body
        element = _on_the_host(build.node("OptionalGetValue", optional, **self._element))
        element.attrs = {
            **element.attrs,
            "_output_shapes": attrs.encode("list(shape)", self._shapes),
        }
        inputs = [*passed[: self._count], *element.outputs, *passed[self._count :]]
        types = [each.dtype for each in body.results]
        call = build.node("StatefulPartitionedCall", inputs, Tout=types, f="")
        call.regions = {"f": [body]}
        build.after([call])
        flag = call.outputs[-1] if self._loop.stops_early else build.const(True, dtypes.BOOL)
        graph.results = [Tensor(build.node("Identity", flag)), *call.outputs[: self._count]]
        graph.nodes += build.nodes
        graph.effects = {call.name: call}
        return graph

    def _stop(self, taken: list[Tensor]) -> Graph:
        graph, (_, *passed) = _function(taken)
        build = self._builder(graph)
        graph.results = [build.const(False, dtypes.BOOL), *passed[: self._count]]
        graph.nodes += build.nodes
        return graph

    def _builder(self, graph: Graph) -> Builder:
        return Builder(self._importer, None, graph, self._end, "loop")

    def _traced_shape(self, position: int) -> Shape:
        definition = self._loop.body.definition
        listed = definition.arg_attr.get(position) if definition else None
        shapes = listed.attr.get("_output_shapes") if listed else None
        return (
            attrs.shape_from_proto(shapes.list.shape[0]) if shapes and shapes.list.shape else None
        )


def _function(like: list[Tensor]) -> tuple[Graph, list[Tensor]]:
    args = [Node(f"arg{i}", kinds.ARG, dtypes=(each.dtype,)) for i, each in enumerate(like)]
    return Graph(list(args), is_function=True, args=args), list(map(Tensor, args))


def _on_the_host(node: Node) -> Node:
    node.device = node.device if "CPU" in node.device.upper() else _HOST
    return node
