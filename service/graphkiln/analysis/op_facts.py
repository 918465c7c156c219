"""The facts of an ordinary op's outputs, from those of its inputs."""

import math
from collections.abc import Sequence

from graphkiln import dtypes, specs
from graphkiln.ir import values
from graphkiln.ir.facts import Bounds, Facts, Source, Variable, feeds_of, type_range, unknown
from graphkiln.ir.graph import Node
from graphkiln.ir.values import Value
from graphkiln.ops import registry
from graphkiln.ops.records import Evaluation
from graphkiln.specs import Shape
from graphkiln.tf_bridge import definitions, evaluation
from graphkiln.tf_bridge.shape_functions import Operand, ShapeFunctions

_SIZE_DTYPES = (dtypes.INT32, dtypes.INT64)
_SAMPLE_SIZE = 2
_LONGEST_SIZES = 32


class OpFacts:
    def __init__(self) -> None:
        self._shape_functions = ShapeFunctions()
        self._xla_ops = definitions.xla_kernels()
        self.errors: dict[Node, str] = {}
        """What TensorFlow's shape function had against a node."""

    def outputs(self, node: Node, inputs: Sequence[Facts]) -> list[Facts]:
        shapes = self._shapes(node, inputs)
        if isinstance(shapes, str):
            self.errors[node] = shapes
            return [unknown(dtype) for dtype in node.dtypes]
        self.errors.pop(node, None)
        record = registry.info(node)
        is_guess = record.guesses_shapes and record.guesses_shapes(node, inputs)
        proven = not is_guess and all(each.proven for each in inputs)
        # EnsureShape raises unless its result has the shape that it declares.
        proven |= node.op == "EnsureShape" and specs.is_static(node.attr("shape"))
        outputs = []
        for port, (dtype, shape) in enumerate(zip(node.dtypes, shapes, strict=True)):
            facts = Facts(dtypes.base(dtype), shape, proven=proven)
            if dtype == dtypes.RESOURCE:
                facts = unknown(dtype)._replace(variable=Variable(None))
            elif dtype == dtypes.VARIANT:
                facts = unknown(dtype)
            elif record.gives_batches and not facts.is_static:
                facts = facts._replace(feeds=(f"{node.name}:{port}",))
            elif not facts.is_static:
                varies = self._depends_on_data(node, inputs, port)
                facts = facts._replace(varies=varies, feeds=feeds_of(inputs))
            if facts.dtype in dtypes.INTEGERS:
                bounds = record.bounds(node, inputs, port) if record.bounds else None
                facts = facts._replace(
                    bounds=bounds if bounds and _fits(bounds, facts.dtype) else None,
                    sizes=record.sizes(inputs, port) if record.sizes else None,
                )
            outputs.append(facts)
        if record.reads_only_shapes:
            return [_described(node.op, *pair) for pair in zip(inputs, outputs, strict=True)]
        if record.evaluation is Evaluation.NEVER:
            return outputs
        return _computed(node, inputs, outputs)

    def _shapes(self, node: Node, inputs: Sequence[Facts]) -> tuple[Shape, ...] | str:
        # Most answers need no values, and are then shared by more nodes.
        demanded = registry.constant_inputs(node)
        few = tuple(_operand(each, index in demanded) for index, each in enumerate(inputs))
        shapes = self._shape_functions.infer(node.op, node.attrs, few)
        if isinstance(shapes, str) or all(map(specs.is_static, shapes)):
            return shapes
        every = tuple(_operand(each, with_value=True) for each in inputs)
        shapes = self._shape_functions.infer(node.op, node.attrs, every)
        refine = registry.info(node).shapes
        return refine(node, inputs, shapes) if refine and not isinstance(shapes, str) else shapes

    def _depends_on_data(self, node: Node, inputs: Sequence[Facts], port: int) -> bool:
        if registry.info(node).pads_its_result or any(each.varies for each in inputs):
            return True
        if node.op in self._xla_ops and not any(each.dtype == dtypes.VARIANT for each in inputs):
            demanded = registry.constant_inputs(node)
            return not node.inputs or any(inputs[i].source == Source.DATA for i in demanded)
        # If sample sizes for the inputs settle the result's, then so will the real ones.
        shapes = self._shapes(node, [_sample(each) for each in inputs])
        return isinstance(shapes, str) or not specs.is_static(shapes[port])


def _fits(bounds: Bounds, dtype: int) -> bool:
    lowest, highest = type_range(dtype)
    return lowest <= bounds[0] <= bounds[1] <= highest


def _operand(facts: Facts, with_value: bool) -> Operand:
    if facts.variable and facts.variable.dtype:
        return Operand(facts.variable.dtype, facts.shape, is_variable=True)
    if facts.dtype in (dtypes.RESOURCE, dtypes.VARIANT):
        return Operand(facts.dtype, None)
    if with_value:
        return Operand(facts.dtype, facts.shape, facts.value, facts.sizes)
    return Operand(facts.dtype, facts.shape)


def _sample(facts: Facts) -> Facts:
    known = (-1,) if facts.shape is None else facts.shape
    shape = tuple(_SAMPLE_SIZE if size < 0 else size for size in known)
    is_sizes = facts.dtype in _SIZE_DTYPES and math.prod(shape) <= _LONGEST_SIZES and len(shape) < 2
    if facts.value is None and facts.source != Source.DATA and is_sizes:
        sizes = [_SAMPLE_SIZE] * shape[0] if shape else _SAMPLE_SIZE
        return facts.with_value(Value.of(sizes, facts.dtype))
    return facts._replace(shape=shape)


def _described(op: str, tensor: Facts, output: Facts) -> Facts:
    """The result of Shape, Size or Rank."""
    shape = tensor.shape
    if tensor.dtype == dtypes.VARIANT or (tensor.dtype == dtypes.RESOURCE) != (
        op == "VariableShape"
    ):
        return output
    if shape is not None and (op == "Rank" or tensor.is_static):
        answer = {"Rank": len(shape), "Size": math.prod(shape)}.get(op, shape)
        largest = answer if isinstance(answer, int) else max(answer, default=0)
        if largest <= type_range(output.dtype)[1]:
            return output.with_value(Value.of(answer, output.dtype))
        return output
    return output._replace(
        source=Source.DATA if tensor.varies else Source.SHAPES,
        feeds=tensor.feeds,
        sizes=None if op == "Size" else shape,
    )


def _computed(node: Node, inputs: Sequence[Facts], outputs: list[Facts]) -> list[Facts]:
    source, kind = max(each.source for each in inputs), registry.info(node).evaluation
    if all(each.value for each in inputs):
        results = _evaluate(node, [each.value for each in inputs if each.value], outputs)
        if results:
            return [facts.with_value(value) for facts, value in zip(outputs, results, strict=True)]
    elif kind is Evaluation.MOVES_SIZES:
        outputs = _moved_sizes(node, inputs, outputs)
    is_arithmetic = kind in (Evaluation.ARITHMETIC, Evaluation.MOVES_SIZES)
    if source == Source.DATA or (source == Source.FEED and not is_arithmetic):
        return outputs
    feeds = feeds_of(inputs)
    return [each if each.value else each._replace(source=source, feeds=feeds) for each in outputs]


def _evaluate(node: Node, known: list[Value], outputs: list[Facts]) -> tuple[Value, ...] | None:
    small = registry.info(node).evaluation is Evaluation.NEVER_GROWS or all(
        each.is_static and values.is_small(each.shape or ()) for each in outputs
    )
    if not small or any(each.dtype not in dtypes.NUMERIC for each in outputs):
        return None
    return evaluation.evaluate(node.op, tuple(node.attrs.items()), tuple(known), len(outputs))


def _moved_sizes(node: Node, inputs: Sequence[Facts], outputs: list[Facts]) -> list[Facts]:
    """Follows partly known sizes by running the op with -1 standing for each unknown one."""
    moved = node.attr("N", 1)
    if outputs[0].dtype not in _SIZE_DTYPES or not all(each.value for each in inputs[moved:]):
        return outputs
    known = []
    for each in inputs:
        shape = each.shape
        if each.dtype not in _SIZE_DTYPES or shape is None or not each.is_static:
            return outputs
        if len(shape) > 1 or math.prod(shape) > _LONGEST_SIZES or max(each.sizes or (0,)) >= 2**31:
            return outputs
        blank = [-1] * shape[0] if shape else -1
        known.append(each.value or Value.of(each.sizes or blank, each.dtype))
    results = _evaluate(node, known, outputs)
    if results is None:
        return outputs
    return [_partly_known(facts, value) for facts, value in zip(outputs, results, strict=True)]


def _partly_known(facts: Facts, value: Value) -> Facts:
    array = value.array
    if (array >= 0).all():
        return facts.with_value(value)
    return facts._replace(sizes=tuple(max(int(n), -1) for n in array)) if array.ndim == 1 else facts
