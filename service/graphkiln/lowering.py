"""Lowers a cluster's canonical function for given shapes and constants."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln import dtypes, specs
from graphkiln.analysis.compilability import Rules
from graphkiln.analysis.constants import oversized_demand
from graphkiln.analysis.inference import Inference
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, limits, protos
from graphkiln.ir.debug_info import Traces
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.bodies import attach_bodies
from graphkiln.ir.serde.exporter import CONSTANT_ARG, canonical_name
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.traversal import all_nodes
from graphkiln.ir.values import Value, is_small
from graphkiln.ops.records import Action
from graphkiln.options import Options
from graphkiln.specs import Spec
from graphkiln.tf_bridge import definitions
from graphkiln.tf_bridge.lowering import LoweringError, check_admitted, to_stablehlo
from graphkiln.tf_bridge.stablehlo import read_main
from graphkiln_client._shared import xla_flags
from graphkiln_client.v1 import report_pb2


class LoweringCache(Protocol):
    """StableHLO by cluster key."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...


@dataclass(frozen=True)
class Lowered:
    binding: report_pb2.Binding
    stablehlo: bytes


def specialize(
    function: bytes,
    specs: Sequence[str],
    constants: Sequence[report_pb2.ConstantValue],
    cache: LoweringCache | None = None,
) -> Lowered:
    """Takes a static spec for each of the cluster's arguments, and a value for each constant."""
    try:
        library = protos.FunctionDefLibrary.FromString(function)
    except DecodeError:
        raise InvalidInput("The blob is not a cluster's function.") from None
    if not library.function:
        raise InvalidInput("The blob is not a cluster's function.")
    parsed = [Spec.parse(text) for text in specs]
    values = [_value(each) for each in constants]
    _check_arguments(library.function[-1].signature, parsed, values)
    _check_upload(library, parsed, values)
    return lower(function, parsed, values, cache)


def lower(
    function: bytes, arguments: Sequence[Spec], values: Sequence[Value], cache: LoweringCache | None
) -> Lowered:
    key = cluster_key(function, arguments, values)
    library = protos.FunctionDefLibrary.FromString(function)
    main = library.function[-1]
    stablehlo = cache.get(key) if cache else None
    if stablehlo is None:
        _inline_constants(main, values)
        main.signature.name = f"cluster_{key[:16]}"
        text = to_stablehlo(protos.serialize(library), arguments[len(values) :])
        stablehlo = text.encode()
        binding = _binding(text, main, arguments, values)
        if cache:
            cache.put(key, stablehlo)
    else:
        binding = _binding(stablehlo.decode(), main, arguments, values)
    binding.key = key
    return Lowered(binding, stablehlo)


def cluster_key(function: bytes, arguments: Sequence[Spec], values: Sequence[Value]) -> str:
    parts = [
        definitions.VERSION.encode(),
        xla_flags.lowering_flags().encode(),
        function,
        " ".join(map(str, arguments)).encode(),
        *(value.content for value in values),
    ]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _value(constant: report_pb2.ConstantValue) -> Value:
    spec = Spec.parse(constant.spec)
    if spec.dtype not in dtypes.NUMERIC or spec.shape is None or not specs.is_static(spec.shape):
        raise InvalidInput(f"A constant cannot be {spec}.")
    size = math.prod(spec.shape) * np.dtype(dtypes.NAMES[spec.dtype]).itemsize
    if size != len(constant.content):
        raise InvalidInput(f"A constant {spec} has {size} bytes, not {len(constant.content)}.")
    return Value(spec.dtype, spec.shape, constant.content)


def _check_arguments(signature: Message, arguments: list[Spec], values: list[Value]) -> None:
    declared = signature.input_arg
    if len(arguments) != len(declared):
        raise InvalidInput(f"The cluster has {len(declared)} arguments, not {len(arguments)}.")
    for index, (arg, spec) in enumerate(zip(declared, arguments, strict=True)):
        limits.check_shape(spec.shape, f"Argument {index}")
        if arg.type != spec.tensor_dtype:
            raise InvalidInput(f"Argument {index} is {dtypes.name(arg.type)}, not {spec}.")
        if not specs.is_static(spec.shape) or spec.dtype not in dtypes.NUMERIC:
            raise InvalidInput(f"Argument {index} needs a numeric, static spec, not {spec}.")
    constants = sum(arg.name.startswith(CONSTANT_ARG) for arg in declared)
    if [Spec(value.dtype, value.shape) for value in values] != arguments[:constants]:
        raise InvalidInput(
            f"The cluster needs a value for each of its first {constants} arguments, "
            "with that argument's spec."
        )


def _inline_constants(function: Message, values: Sequence[Value]) -> None:
    renamed = {}
    for arg, value in zip(function.signature.input_arg, values, strict=False):
        renamed[arg.name] = f"{arg.name}:output:0"
        attrs.to_proto(attrs.constant(value), function.node_def.add(name=arg.name, op="Const").attr)
    del function.signature.input_arg[: len(values)]
    for node in function.node_def if values else ():
        node.input[:] = [renamed.get(name, name) for name in node.input]


def _binding(
    stablehlo: str, function: Message, arguments: Sequence[Spec], values: Sequence[Value]
) -> report_pb2.Binding:
    """Reads the program's own signature, and checks it against the cluster's."""
    parameters, outputs, updates = read_main(stablehlo)
    passed = list(enumerate(arguments))[len(values) :]
    results = function.signature.output_arg
    if (
        parameters != [spec.shape for _, spec in passed]
        or [output for output, _ in updates] != list(range(len(results), len(outputs)))
        or len(outputs) < len(results)
        or not all(map(specs.is_static, outputs))
    ):
        raise LoweringError("XLA gave it other parameters or results than it declares.")

    def slot(index: int, spec: Spec) -> report_pb2.Slot:
        kind = "variable" if spec.is_variable else "argument"
        return report_pb2.Slot(kind=kind, index=index, spec=str(Spec(spec.dtype, spec.shape)))

    binding = report_pb2.Binding(parameters=[slot(*each) for each in passed])
    for index, (result, shape) in enumerate(zip(results, outputs, strict=False)):
        binding.outputs.add(kind="result", index=index, spec=str(Spec(result.type, shape)))
    binding.outputs.extend(slot(*passed[parameter]) for _, parameter in updates)
    for value in values:
        binding.constants.add(spec=str(Spec(value.dtype, value.shape)), content=value.content)
    return binding


def check_demands(body: Graph, table: FactTable) -> None:
    if node := oversized_demand(body, table):
        cause = f"a constant input of {node.op} is computed from over 2^22 elements"
        raise LoweringError.at(canonical_name(body.nodes.index(node)), cause)


def unfaithful_op(function: bytes, binding: report_pb2.Binding, target: str) -> str:
    """An op of the cluster that `semantics=tensorflow` would have kept on the host, if any."""
    values = [_value(each) for each in binding.constants]
    slots = (f"resource:{e.spec}" if e.kind == "variable" else e.spec for e in binding.parameters)
    arguments = [*(Spec(each.dtype, each.shape) for each in values), *map(Spec.parse, slots)]
    graph, inference = _analysed(protos.FunctionDefLibrary.FromString(function), arguments, values)
    rules = Rules(inference, Options(targets=(target,)))
    return next((node.op for node in all_nodes(graph) if rules.of(node, Action.HOST)), "")


def _check_upload(library: Message, arguments: Sequence[Spec], values: Sequence[Value]) -> None:
    """Anyone may have written a cluster's blob, so it is read and analysed like any function."""
    check_admitted(library)
    graph, inference = _analysed(library, arguments, values)
    for node, error in inference.errors.items():
        raise LoweringError(f"TensorFlow rejects the inputs of {node}: {error}")
    check_demands(graph, inference.table)


def _analysed(
    library: Message, arguments: Sequence[Spec], values: Sequence[Value]
) -> tuple[Graph, Inference]:
    functions = FunctionLibrary(library, definitions.op_registry())
    importer = Importer(functions, Traces(protos.GraphDef().debug_info))
    graph = importer.read_main_function(library.function[-1].signature.name)
    attach_bodies(graph, importer)
    if len(graph.args) != len(arguments):
        raise InvalidInput("The blob is not a cluster's function: it takes a list of tensors.")
    inference = Inference(fed_sizes=False)
    pairs = zip(graph.args, arguments, strict=True)
    facts = [inference.fed(arg.name, spec, arg) for arg, spec in pairs]
    for position, value in enumerate(values):
        if is_small(value.shape):
            facts[position] = facts[position].with_value(value)
    inference.run(graph, facts)
    return graph, inference
