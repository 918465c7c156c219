"""The `lazy` form: each cluster runs as a plain call until it has been compiled."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Graph, Node, Tensor, copy_node
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes.compiled_calls import (
    HAS_REFERENCES,
    argument_counts,
    compiled_calls,
    keep_functional,
)
from graphkiln.passes.forms.functions import finish_as_a_whole, partitioned_call
from graphkiln.passes.unit import Unit
from graphkiln.placement import Device
from graphkiln.tf_bridge import memory

_PRINTS_PER_OUTPUT = 1000


class _Switches(NamedTuple):
    strict: bool
    check_inputs: bool
    check_outputs: bool
    print: bool


def build_xla_ops(
    unit: Unit, strict: bool, check_inputs: bool, check_outputs: bool, print: bool
) -> None:
    switches = _Switches(strict, check_inputs, check_outputs, print)
    calls: dict[Graph, list[Node]] = defaultdict(list)
    for graph, call in compiled_calls(unit.graph):
        calls[graph].append(call)
        keep_functional(call.bodies[0])
    for graph, held in calls.items():
        conditional = _behind_switches(graph) if graph is unit.graph else set(held)
        _replace_calls(graph, held, conditional, unit.importer, switches)


def _behind_switches(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op in kinds.SWITCHES or not found.isdisjoint(node.predecessors()):
            found.add(node)
    return found


def _replace_calls(
    graph: Graph, calls: list[Node], conditional: set[Node], importer: Importer, switches: _Switches
) -> None:
    named = {*graph.kept, *(tensor.node for tensor in graph.feeds)}
    read = {*graph.results, *(tensor for node in graph.nodes for tensor in node.inputs)}
    awaited = {*graph.effects.values(), *(each for node in graph.nodes for each in node.controls)}
    tensors: dict[Tensor, Tensor] = {}
    controls: dict[Node, Node] = {}
    replacements: dict[Node, list[Node]] = {}
    for call in calls:
        wanted = [tensor for tensor in call.outputs if tensor in read or call in named]
        # What a fetched call leaves behind has to wait only if it has no result to wait for.
        signals_end = call in awaited or (call in named and not wanted)
        ops = _XlaOps(graph, call, importer, switches)
        # Grappler aborts the process if it meets an _XlaMerge in a branch that is never taken.
        merge = "Merge" if call in conditional else "_XlaMerge"
        results, end = ops.build(wanted, signals_end, merge)
        replacements[call] = ops.nodes
        if call in named:
            become_stand_in(call, results, importer)
            call.controls = [end] if end else []
            ops.nodes.append(call)
        else:
            tensors.update(zip(wanted, results, strict=True))
            controls.update({call: end} if end else {})
    graph.nodes = [each for node in graph.nodes for each in replacements.get(node, [node])]
    graph.rewire(tensors, controls)
    for call in calls:  # The report names a cluster's arguments by these.
        call.inputs = [tensors.get(tensor, tensor) for tensor in call.inputs]


class _XlaOps:
    """The nodes that take one call's place, in dependency order."""

    def __init__(self, graph: Graph, call: Node, importer: Importer, switches: _Switches) -> None:
        self._graph = graph
        self._call = call
        self._importer = importer
        self._switches = switches
        self._device = _device_of(call)
        self._scope = graph.fresh_name(call.name)
        self._builder = Builder(importer, None, graph, call, "lazy")
        self.nodes = self._builder.nodes

    def build(
        self, wanted: list[Tensor], signals_end: bool, merge: str
    ) -> tuple[list[Tensor], Node | None]:
        """Returns what stands for each wanted output, and the node to wait for."""
        call = self._call
        first, count = argument_counts(call)
        last = len(call.inputs) - count
        constants, args, resources = (
            call.inputs[:first],
            call.inputs[first:last],
            call.inputs[last:],
        )
        if any(tensor.dtype != dtypes.RESOURCE for tensor in resources):
            raise InvalidInput(f"The last {count} inputs of the call {call} are not all resources.")
        strict = (
            self._switches.strict
            or Device.parse(self._device).type.startswith("XLA_")
            # The fallback would not give what jit_compile=True gives.
            or any(node.jit for body in call.bodies[0].walk() for node in body.nodes)
        )
        compiled = self._compile(constants, args, resources, strict)
        key = compiled.outputs[0]
        if not strict:
            missing, key = self._add(
                "predicated_compilation_key", "Switch", *compiled.outputs
            ).outputs
        if self._switches.check_inputs:
            args = [self._checked(each, "input", index) for index, each in enumerate(args)]
        run = self._add("xla_run", "_XlaRun", [*args, *resources], key, Tresults=call.dtypes)
        if strict:
            return [Tensor(run, tensor.port) for tensor in wanted], run

        # The control merge takes the plain name, as in TensorFlow.
        gate = self._add("data_as_ctrl_1" if signals_end else "data_as_ctrl", "Identity", missing)
        fallback = self._fallback(gate)
        results = [self._merged(fallback, run, tensor.port, merge) for tensor in wanted]
        return results, self._control_merge(fallback, run) if signals_end else None

    def _compile(
        self, constants: list[Tensor], args: list[Tensor], resources: list[Tensor], strict: bool
    ) -> Node:
        call = self._call
        if call.bodies[0].is_as_submitted and type(call.attr(HAS_REFERENCES)) is not bool:
            raise InvalidInput(f"The compiled call {call} lacks {HAS_REFERENCES}.")
        node = self._add(
            "xla_compile",
            "_XlaCompile",
            constants,
            args,
            resources,
            must_compile=strict,
            function=call.op,
        )
        # Where nothing is known, assume reference variables, as XlaLaunch does.
        has_references = attrs.encode("bool", call.attr(HAS_REFERENCES) is not False)
        node.attrs = {
            **node.attrs,
            "function": _function_with_attributes(call),
            HAS_REFERENCES: has_references,
        }
        node.regions = {"function": call.bodies}
        node.controls = list(call.controls)
        if not strict:
            finish_as_a_whole(call.bodies[0])
        return node

    def _fallback(self, gate: Node) -> Node:
        function = _function_with_attributes(self._call)
        copy = copy_node(self._call, {})
        node = partitioned_call(copy, "StatefulPartitionedCall", function, self._importer)
        # The call wants int32 in host memory, and the copy there should happen only if it runs.
        moved = [
            index
            for index, tensor in enumerate(node.inputs)
            if tensor.dtype == dtypes.INT32 and not memory.writes_host_memory(tensor)
        ]
        if moved:
            held = self._add("int32_id_n", "IdentityN", [node.inputs[index] for index in moved])
            held.controls = [gate]
            for index, tensor in zip(moved, held.outputs, strict=True):
                node.inputs[index] = tensor
        node.controls = [gate]
        node.origin = gate.origin
        self.nodes.append(self._place(node, "stateful_partitioned_call"))
        return node

    def _merged(self, fallback: Node, run: Node, port: int, op: str) -> Tensor:
        result = Tensor(run, port)
        if self._switches.print:
            printed = self._add(
                f"print_{port}",
                "Print",
                result,
                [result],
                message=f"Output {port} of {self._call.name}: ",
                first_n=_PRINTS_PER_OUTPUT,
                summarize=-1,
            )
            printed.device = str(Device.parse(self._device)._replace(type="CPU", number="0"))
            result = Tensor(printed)
        if self._switches.check_outputs:
            result = self._checked(result, "output", port)
        both = [Tensor(fallback, port), result]
        return Tensor(self._add(f"merge_oidx_{port}", op, *([both] if op == "Merge" else both)))

    def _control_merge(self, fallback: Node, run: Node) -> Node:
        signs = []
        for name, source in (("ctrl_as_data", fallback), ("ctrl_as_data_1", run)):
            signs.append(self._builder.const([], dtypes.INT32))
            self._place(signs[-1].node, name).controls = [source]
        return self._add(
            "data_as_ctrl", "Identity", Tensor(self._add("ctrl_merge", "Merge", signs))
        )

    def _checked(self, tensor: Tensor, side: str, index: int) -> Tensor:
        if dtypes.base(tensor.dtype) not in dtypes.FLOATS:
            return tensor
        message = f"The {side} {index} of {self._call.name}"
        return Tensor(self._add(f"check_{side}_{index}", "CheckNumerics", tensor, message=message))

    def _add(self, name: str, op: str, *inputs: Tensor | Sequence[Tensor], **given: Any) -> Node:
        return self._place(self._builder.node(op, *inputs, **given), name)

    def _place(self, node: Node, name: str) -> Node:
        node.name = self._graph.fresh_name(f"{self._scope}/{name}")
        node.device = self._device
        return node


def _device_of(call: Node) -> str:
    """The call's own device, or else its body's, where an accelerator wins over a CPU."""
    named = (node.device for node in call.bodies[0].nodes if node.device)
    return call.device or max(named, key=lambda each: Device.parse(each).type != "CPU", default="")


def _function_with_attributes(call: Node) -> bytes:
    value = protos.AttrValue()
    value.func.name = call.op
    attrs.to_proto(call.attrs, value.func.attr)
    return protos.serialize(value)
