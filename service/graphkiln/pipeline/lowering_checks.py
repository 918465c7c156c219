"""The checks before lowering that need to know shapes."""

from collections.abc import Sequence

from graphkiln.analysis.constants import oversized_demand
from graphkiln.analysis.facts import FactTable
from graphkiln.analysis.inference import Inference
from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.debug_info import Traces
from graphkiln.ir.exporter import canonical_name
from graphkiln.ir.graph import Graph
from graphkiln.ir.importer import Importer
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.protos import Message
from graphkiln.ir.values import Value, is_small
from graphkiln.passes.expand import attach_bodies
from graphkiln.specs import Spec
from graphkiln.tf_bridge import definitions
from graphkiln.tf_bridge.lowering import LoweringError, check_admitted


def check_demands(body: Graph, table: FactTable) -> None:
    if node := oversized_demand(body, table):
        cause = f"a constant input of {node.op} is computed from over 2^22 elements"
        raise LoweringError.at(canonical_name(body.nodes.index(node)), cause)


def check_upload(library: Message, arguments: Sequence[Spec], values: Sequence[Value]) -> None:
    """Anyone may have written a cluster's blob, so it is read and analysed like any function."""
    check_admitted(library)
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
    for node, error in inference.errors.items():
        raise LoweringError(f"TensorFlow rejects the inputs of {node}: {error}")
    check_demands(graph, inference.table)
