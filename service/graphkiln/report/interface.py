"""What a graph takes and gives, and which of its inputs' shapes the clusters wait for."""

from graphkiln import dtypes, specs
from graphkiln.ir import attrs, kinds
from graphkiln.ir.facts import MOST_FEEDS_NAMED
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.files import Input
from graphkiln.ir.serde.importer import split_tensor_name
from graphkiln.ir.serde.meta_graphs import offered_signatures
from graphkiln.ir.serde.signature_defs import key_by_tensor, tensors_of, with_port
from graphkiln.ir.serde.signatures import traced_specs
from graphkiln.ops import registry
from graphkiln.passes.prepare.select import Selection
from graphkiln.passes.unit import Unit
from graphkiln.specs import Spec
from graphkiln_client.v1 import report_pb2


class Interface:
    """Made before the first pass, since passes replace and remove the nodes that it names."""

    def __init__(self, unit: Unit, request: Input, selection: Selection) -> None:
        self._unit, self._request, self._selection = unit, request, selection
        graph = unit.graph
        self._batches: dict[str, Tensor] = {}
        if graph.definition is not None:
            given = unit.options.arg_specs() or traced_specs(graph.definition)
            self._inputs = {arg.name: spec for arg, spec in zip(graph.args, given, strict=False)}
            names = unit.importer.signature(request.function, {}).ports
            self._outputs = [
                (name.removesuffix(":0"), tensor)
                for name, tensor in zip(names, graph.results, strict=True)
            ]
        else:
            self._inputs = {
                tensor.name: spec or _declared(tensor, graph.legacy_shapes)
                for tensor, spec in graph.feeds.items()
            }
            kept = {node.name: node for node in graph.kept}
            places = map(split_tensor_name, selection.fetches)
            fetched = [Tensor(kept[name], port or 0) for name, port in places]
            self._outputs = [(tensor.name, tensor) for tensor in fetched]
            self._batches = {
                tensor.name: tensor
                for node in graph.nodes
                if _gives_batches(node)
                for tensor in node.outputs
                if tensor not in graph.feeds
            }
        self._output_dtypes = [dtypes.base(tensor.dtype) for _, tensor in self._outputs]

    def describe(self, clusters: list[report_pb2.Cluster]) -> report_pb2.Report:
        request, selection = self._request, self._selection
        return report_pb2.Report(
            function=request.function,
            feeds=selection.feeds,
            fetches=selection.fetches,
            kept=selection.kept,
            input_format=request.input_format,
            inputs=self._described_inputs(clusters),
            outputs=self._described_outputs(),
            signatures=_signatures(request),
        )

    def _described_inputs(self, clusters: list[report_pb2.Cluster]) -> list[report_pb2.Endpoint]:
        is_function = bool(self._request.function)
        missing = {name for each in clusters for name in each.missing_feeds}
        if not is_function:
            missing = set(map(with_port, missing))
        # A cluster names only so many, so with a full list any other may be missing as well.
        may_be_more = any(len(each.missing_feeds) >= MOST_FEEDS_NAMED for each in clusters)
        batches = {name: self._unit.unclustered.facts(t).spec for name, t in self._batches.items()}
        required, keys = set(self._selection.feeds), key_by_tensor(self._request.keys.inputs)
        found = []
        for name, spec in (self._inputs | batches).items():
            endpoint = _endpoint(name, keys.get(name, ""), spec)
            has_shape = spec.dtype not in (dtypes.RESOURCE, dtypes.VARIANT)
            is_awaited = name in missing or (may_be_more and has_shape)
            endpoint.needs_shape = is_awaited and not specs.is_static(spec.shape)
            if is_function or name in required or endpoint.needs_shape:
                found.append(endpoint)
        return found

    def _described_outputs(self) -> list[report_pb2.Endpoint]:
        keys, unclustered = key_by_tensor(self._request.keys.outputs), self._unit.unclustered
        tensors = [tensor for _, tensor in self._outputs]
        if self._request.function:
            # Inlining a call puts other tensors in place of its results.
            tensors = [*unclustered.results(self._unit.graph), *tensors][: len(tensors)]
        found = []
        for (name, _), tensor, dtype in zip(
            self._outputs, tensors, self._output_dtypes, strict=True
        ):
            spec = unclustered.facts(tensor).spec
            spec = spec if spec.tensor_dtype == dtype else Spec(dtype)
            found.append(_endpoint(name, keys.get(name, ""), spec))
        return found


def _gives_batches(node: Node) -> bool:
    return node.registered and registry.info(node).gives_batches


def _declared(tensor: Tensor, legacy_shapes: bool) -> Spec:
    node = tensor.node
    shape = node.attr("shape") if node.op in kinds.PLACEHOLDERS else None
    is_unknown = legacy_shapes and shape == () and node.op == "Placeholder"
    return Spec(dtypes.base(tensor.dtype), None if is_unknown else shape)


def _signatures(request: Input) -> list[report_pb2.Signature]:
    if request.meta_graph is None:
        return []
    definitions, selected = request.meta_graph.signature_def, set(request.signatures)
    return [
        report_pb2.Signature(
            name=name,
            selected=name in selected,
            inputs=_signature_endpoints(definitions[name].inputs),
            outputs=_signature_endpoints(definitions[name].outputs),
        )
        for name in offered_signatures(request.meta_graph)
    ]


def _signature_endpoints(infos: Message) -> list[report_pb2.Endpoint]:
    found = []
    for key, info in tensors_of(infos):
        is_declared = info.HasField("tensor_shape")
        shape = attrs.shape_from_proto(info.tensor_shape) if is_declared else None
        found.append(_endpoint(with_port(info.name), key, Spec(dtypes.base(info.dtype), shape)))
    return found


def _endpoint(name: str, key: str, spec: Spec) -> report_pb2.Endpoint:
    return report_pb2.Endpoint(
        name=name,
        key=key,
        spec=str(spec),
        dtype=str(Spec(spec.dtype, is_variable=spec.is_variable)),
        shape=spec.shape,
        unknown_rank=spec.shape is None,
    )
