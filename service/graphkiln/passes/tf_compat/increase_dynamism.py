"""Rewrites a marked Slice so that only its size, and not its beginning, has to be constant."""

from collections.abc import Sequence
from typing import Any

from graphkiln import dtypes
from graphkiln.analysis.constants import OVERRIDE
from graphkiln.ir import attrs, values
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.traversal import innermost_first
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import CLUSTER
from graphkiln.placement import Device


def increase_dynamism(unit: Unit) -> None:
    for graph in innermost_first(unit.graph):
        _rewrite_slices(graph, unit.importer)


def _rewrite_slices(graph: Graph, importer: Importer) -> None:
    kept = set(graph.kept)
    moved: dict[Node, Node] = {}
    nodes = []
    for node in graph.nodes:
        sizes = _static_sizes(node)
        if sizes is None:
            nodes.append(node)
            continue
        rewrite = _SliceRewrite(graph, node, importer)
        moved[node] = rewrite.build(sizes)
        nodes += rewrite.nodes
        if node in kept:
            node.become(importer.node("", "Identity", {"T": node.attrs["T"]}, moved[node].outputs))
            nodes.append(node)
    graph.nodes = nodes
    graph.rewire({Tensor(old): Tensor(new) for old, new in moved.items()}, moved)


def _static_sizes(node: Node) -> list[int] | None:
    if node.op != "Slice" or CLUSTER not in node.attrs or OVERRIDE in node.attrs:
        return None
    _, begin, size = (tensor.node for tensor in node.inputs)
    value = values.from_proto(size.attr("value")) if size.op == "Const" else None
    if begin.op == "Const" or not value or len(value.shape) != 1:
        return None
    sizes = [int(each) for each in value.array] if value.dtype in dtypes.INTEGERS else [-2]
    return sizes if min(sizes, default=0) >= -1 else None


class _SliceRewrite:
    def __init__(self, graph: Graph, old: Node, importer: Importer) -> None:
        self._graph = graph
        self._old = old
        self._builder = Builder(importer, None, graph, old, "dynamic")
        self._constants: dict[int, Tensor] = {}
        self.nodes = self._builder.nodes

    def build(self, sizes: list[int]) -> Node:
        old = self._old
        source, begin, size = old.inputs
        begin = self._wide("begin_s64", begin)
        size = self._computed(sizes, source, begin) if -1 in sizes else self._wide("size_s64", size)
        new = self._add("static_shaped_slice", "Slice", source, begin, size).node
        new.attrs = {**old.attrs, **new.attrs, OVERRIDE: attrs.encode("list(string)", [b"size"])}
        new.device, new.controls, new.origin = old.device, list(old.controls), old.origin
        return new

    def _computed(self, sizes: list[int], source: Tensor, begin: Tensor) -> Tensor:
        """A size of -1 reaches to the end."""
        shape = self._add("input_shape", "Shape", source, out_type=dtypes.INT64)
        parts = []
        for axis, size in enumerate(sizes):
            if size >= 0:
                parts.append(self._vector(size))
                continue
            position = self._vector(axis), self._vector(1)
            start = self._add(f"begin_{axis}", "Slice", begin, *position)
            whole = self._add(f"input_shape_{axis}", "Slice", shape, *position)
            parts.append(self._add(f"slice_size_{axis}", "Sub", whole, start))
        if len(parts) == 1:
            return parts[0]
        return self._add(
            "slice_size", "ConcatV2", parts, self._const("concat_axis", 0, dtypes.INT32)
        )

    def _wide(self, name: str, tensor: Tensor) -> Tensor:
        if dtypes.base(tensor.dtype) == dtypes.INT64:
            return tensor
        return self._add(name, "Cast", tensor, DstT=dtypes.INT64)

    def _vector(self, value: int) -> Tensor:
        if value not in self._constants:
            self._constants[value] = self._const(f"const_{value}", [value], dtypes.INT64)
        return self._constants[value]

    def _const(self, name: str, data: Any, dtype: int) -> Tensor:
        """It waits for what the old size did, which keeps it in the same loop and branch."""
        constant = self._builder.const(data, dtype).node
        constant.controls = list(self._old.inputs[2].node.controls)
        return self._place(constant, name)

    def _add(self, name: str, op: str, *inputs: Tensor | Sequence[Tensor], **given: Any) -> Tensor:
        return self._place(self._builder.node(op, *inputs, **given), name)

    def _place(self, node: Node, name: str) -> Tensor:
        old = self._old
        node.name = self._graph.fresh_name(f"{old.name}/static_shaped_slice/{name}")
        node.device = str(Device.parse(old.device)._replace(type="CPU", number="0"))
        node.attrs = {**node.attrs, CLUSTER: old.attrs[CLUSTER]}
        return Tensor(node)
