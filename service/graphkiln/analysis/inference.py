"""Shape and value inference over a graph, through its functions, branches and loops."""

import functools
import math
from collections.abc import Hashable, Sequence

from graphkiln import dtypes, specs
from graphkiln.analysis import loops, references, tensor_arrays, tensor_lists
from graphkiln.analysis.op_facts import OpFacts
from graphkiln.ir import attrs, kinds, limits, values
from graphkiln.ir.facts import Facts, FactTable, Source, Variable, either, unknown
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.specs import Spec

_FORWARDS_FIRST_INPUT = (kinds.DATAFLOW_CONTROL - kinds.MERGES - {"ControlTrigger"}) | {
    "Identity",
    "Snapshot",
    "StopGradient",
}
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name under which a VarHandleOp makes a new variable each time."""
_PATIENT_SWEEPS = 6
_LONGEST_FED_SIZES = 8


class Inference:
    def __init__(self, *, fed_sizes: bool) -> None:
        """With `fed_sizes`, a small integer feed counts as a size, not as data."""
        self.table = FactTable()
        self.doomed: set[Node] = set()
        """The nodes whose shapes TensorFlow rejects, and those that need their results."""
        self._fed_sizes = fed_sizes
        self._ops = OpFacts()
        self._arrays = tensor_arrays.TensorArrays()
        self._carried: dict[Node, list[Facts]] = {}
        self._reshaped: set[Node] = set()
        self._legacy = False

    @property
    def errors(self) -> dict[Node, str]:
        return self._ops.errors

    def fed(self, name: str, spec: Spec, identity: object) -> Facts:
        """The facts of a feed or of an argument. `identity` tells handles apart."""
        if spec.is_variable:
            variable = Variable(identity, spec.dtype)
            # A variable that declares a partial shape may change it with each assignment.
            varies = not specs.is_static(spec.shape)
            return Facts(dtypes.RESOURCE, spec.shape, varies, variable=variable)
        if spec.dtype == dtypes.RESOURCE:
            return Facts(spec.dtype, feeds=(name,), variable=Variable(identity))
        facts = Facts(spec.dtype, spec.shape)
        if self._fed_sizes and _could_be_sizes(spec):
            return facts._replace(source=Source.FEED, feeds=(name,))
        return facts if facts.is_static else facts._replace(feeds=(name,))

    def run(self, graph: Graph, args: Sequence[Facts] = ()) -> list[Facts]:
        """Fills the table for the graph and its bodies. Returns the facts of its results."""
        if not graph.is_function:
            self._legacy = graph.legacy_shapes
            self._reshaped = references.reshaped_variables(graph)
        self.table.update({arg: (facts,) for arg, facts in zip(graph.args, args, strict=True)})
        inside = [node for node in graph.nodes if node.op != kinds.ARG or not graph.is_function]
        fed_nodes = {tensor.node for tensor in graph.feeds}
        merges = [node for node in inside if node.op in kinds.MERGES]
        sweeps = 0
        while not sweeps or self._widen(merges, give_up=sweeps > _PATIENT_SWEEPS):
            for node in inside:
                self.visit(node)
                if node in fed_nodes:
                    self._feed(node, graph)
            sweeps += 1
        return [self.table.of(result) for result in graph.results]

    def visit(self, node: Node) -> None:
        """Infers one node whose inputs are already in the table."""
        outputs = self._merge(node) if node.op in kinds.MERGES else self._outputs(node)
        if "_output_shapes" in node.attrs and any(each.varies for each in outputs):
            outputs = _annotated(outputs, node.attr("_output_shapes"))
        self.table[node] = tuple(outputs)
        if self.errors or self.doomed:
            follows = (all if node.op in kinds.MERGES else any)(
                tensor.node in self.doomed for tensor in node.inputs
            )
            (self.doomed.add if follows or node in self.errors else self.doomed.discard)(node)

    def _one_of(self, choices: Sequence[Tensor]) -> Facts:
        """A branch whose shapes TensorFlow rejects is one that these shapes do not take."""
        likely = [tensor for tensor in choices if tensor.node not in self.doomed]
        facts = functools.reduce(either, map(self.table.of, choices))
        if facts.varies and facts.dtype in dtypes.NUMERIC and 0 < len(likely) < len(choices):
            rest = functools.reduce(either, map(self.table.of, likely))
            return facts._replace(
                shape=rest.shape, varies=rest.varies, feeds=rest.feeds, proven=False
            )
        return facts

    def _outputs(self, node: Node) -> list[Facts]:
        if node.op == "Const":
            return [_constant(node)]
        inputs = self.table.inputs(node)
        if node.op in _FORWARDS_FIRST_INPUT:
            return [inputs[0]] * len(node.dtypes)
        if node.op == "IdentityN":
            return inputs
        if node.regions:
            return (self._loop if node.op in kinds.WHILES else self._branches)(node, inputs)
        if not node.dtypes:
            return []
        if not node.registered or not node.ports:
            return [unknown(dtype) for dtype in node.dtypes]
        if node.op in kinds.PLACEHOLDERS:
            return [self.fed(node.name, self._declared(node), node)]
        if node.op == "VarHandleOp" or node.op in kinds.REF_VARIABLES:
            return [self._variable(node)]
        if node.op in tensor_lists.OPS or node.dtypes[0] == dtypes.VARIANT:
            return tensor_lists.outputs(node, inputs) or [unknown(each) for each in node.dtypes]
        if node.stateful and node.inputs and dtypes.is_ref(node.dtypes[0]):
            return [inputs[0].without_value(), *map(unknown, node.dtypes[1:])]
        outputs = self._ops.outputs(node, inputs)
        if node.op in tensor_arrays.OPS:
            return self._arrays.refine(node, inputs, outputs)
        return outputs

    def _declared(self, placeholder: Node) -> Spec:
        shape = placeholder.attr("shape")
        if self._legacy and shape == () and placeholder.op == "Placeholder":
            shape = None
        return Spec(placeholder.dtypes[0], shape)

    def _feed(self, node: Node, graph: Graph) -> None:
        outputs = list(self.table[node])
        for tensor in node.outputs:
            if tensor in graph.feeds:
                spec = graph.feeds[tensor]
                if spec is None and node.op in kinds.PLACEHOLDERS:
                    continue
                spec = spec or Spec(dtypes.base(tensor.dtype))
                name = tensor.name if tensor.port else node.name
                outputs[tensor.port] = self.fed(name, spec, tensor)
        self.table[node] = tuple(outputs)

    def _variable(self, node: Node) -> Facts:
        dtype = node.attr("dtype")
        shape = None if node in self._reshaped else node.attr("shape")
        facts = Facts(dtype, shape, varies=not specs.is_static(shape))
        if node.op != "VarHandleOp":
            # The oldest variable op writes an unknown shape as an empty one.
            return facts._replace(proven=node.op != "Variable" or shape != ())
        identity: Hashable | None = None
        # A session makes one variable of all that have no name; tf.saved_model.load does not.
        if name := node.attr("shared_name"):
            identity = node if name == _ANONYMOUS else (node.attr("container"), name)
        return facts._replace(dtype=dtypes.RESOURCE, variable=Variable(identity, dtype))

    def _branches(self, node: Node, inputs: list[Facts]) -> list[Facts]:
        """A call is a choice of one."""
        args = inputs[1:] if node.op in kinds.IFS or node.op in kinds.CASES else inputs
        for body in node.bodies:
            self.run(body, args)
        if node.op == "_XlaCompile":  # It gives a key, not its function's results.
            return [unknown(dtype) for dtype in node.dtypes]
        results = zip(*(body.results for body in node.bodies), strict=True)
        return [self._one_of(choices) for choices in results]

    def _loop(self, node: Node, initial: list[Facts]) -> list[Facts]:
        changing = [port for port in range(len(initial)) if not loops.is_invariant(node, port)]

        def absorbing(carried: list[Facts], new: Sequence[Facts]) -> list[Facts]:
            joined = list(carried)
            for port in changing:
                joined[port] = either(carried[port], new[port], repeated=True).without_value()
            return joined

        # Starting from the last visit's answer keeps nested loops from taking exponential time.
        carried = absorbing(initial, self._carried.get(node, initial))
        while True:
            self.run(node.regions["cond"][0], carried)
            progress = loops.progress(node, initial, carried, self.table)
            inside = [progress.inside.get(port, facts) for port, facts in enumerate(carried)]
            widened = absorbing(carried, self.run(node.regions["body"][0], inside))
            if widened == carried:
                self._carried[node] = carried
                self.table.trips[node] = progress.trips
                return [progress.after.get(port, facts) for port, facts in enumerate(carried)]
            carried = widened

    def _merge(self, node: Node) -> list[Facts]:
        forward = [t for t in node.inputs if t.node.op not in kinds.NEXT_ITERATIONS]
        merged = self._one_of(forward) if forward else unknown(node.dtypes[0])
        if len(forward) < len(node.inputs):
            earlier = self._carried.get(node, [merged])[0]
            merged = either(earlier, merged, repeated=True).without_value()
            self._carried[node] = [merged]
        return [merged, Facts(dtypes.INT32, ())]

    def _widen(self, merges: list[Node], give_up: bool) -> bool:
        """Takes in the back edges of TensorFlow 1's loops. Says whether that changed anything."""
        changed = False
        for merge in merges:
            for tensor in merge.inputs:
                if tensor.node.op in kinds.NEXT_ITERATIONS:
                    current = self._carried[merge][0]
                    widened = either(current, self.table.of(tensor), repeated=True).without_value()
                    if give_up:
                        widened = unknown(current.dtype)._replace(proven=False, feeds=widened.feeds)
                    changed |= widened != current
                    self._carried[merge] = [widened]
        return changed


def _constant(node: Node) -> Facts:
    tensor = node.attr("value")
    facts = Facts(node.dtypes[0], attrs.shape_from_proto(tensor.tensor_shape), source=Source.SHAPES)
    value = values.from_proto(tensor) if tensor.dtype == facts.dtype else None
    return facts.with_value(value) if value else facts


def _could_be_sizes(spec: Spec) -> bool:
    if spec.dtype not in (dtypes.INT32, dtypes.INT64) or spec.shape is None:
        return False
    return len(spec.shape) < 2 and 0 <= math.prod(spec.shape) <= _LONGEST_FED_SIZES


def _annotated(outputs: list[Facts], shapes: object) -> list[Facts]:
    """Takes the static shapes that `set_shape` left on a node, where nothing else tells."""
    if not isinstance(shapes, tuple) or len(shapes) != len(outputs):
        return outputs
    return [
        facts._replace(shape=shape, varies=False, feeds=(), proven=False)
        if facts.varies
        and facts.variable is None
        and isinstance(shape, tuple)
        and specs.is_static(shape)
        and not limits.oversize(shape)
        and specs.compatible(facts.shape, shape)
        else facts
        for facts, shape in zip(outputs, shapes, strict=True)
    ]
