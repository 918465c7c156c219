"""The call that stands for a cluster until a form replaces it, as TensorFlow writes one."""

from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.traversal import all_nodes

COMPILED = "_XlaCompiledKernel"
CONSTANTS = "_XlaNumConstantArgs"
RESOURCES = "_XlaNumResourceArgs"
HAS_REFERENCES = "_XlaHasReferenceVars"
_LOWERED = "_lower_using_switch_merge"


def mark_compiled(call: Node, constants: int) -> None:
    """The call's inputs are already in order: constants, then others, then resources."""
    resources = sum(tensor.dtype == dtypes.RESOURCE for tensor in call.inputs)
    call.attrs = {
        **call.attrs,
        COMPILED: attrs.encode("bool", True),
        CONSTANTS: attrs.encode("int", constants),
        RESOURCES: attrs.encode("int", resources),
    }


def compiled_calls(graph: Graph) -> Iterator[tuple[Graph, Node]]:
    """Each one outside the clusters, with the graph that holds it, for the caller to replace."""
    for node in list(graph.nodes):
        if node.attr(COMPILED) is True and DIRECT_CALL in node.regions:
            yield graph, node
            continue
        for body in node.bodies:
            yield from compiled_calls(body)


def argument_counts(call: Node) -> tuple[int, int]:
    """How many of the call's first inputs are constants, and how many of its last resources."""
    constants, resources = call.attr(CONSTANTS), call.attr(RESOURCES)
    if type(constants) is not int or type(resources) is not int:
        raise InvalidInput(f"The compiled call {call} lacks {CONSTANTS} or {RESOURCES}.")
    if min(constants, resources) < 0 or constants + resources > len(call.inputs):
        raise InvalidInput(
            f"The compiled call {call} has {len(call.inputs)} inputs, so {constants} cannot be "
            f"constants and {resources} resources."
        )
    return constants, resources


def keep_functional(body: Graph) -> None:
    """Grappler would give a compiled function Switches, which XLA then cannot compile.

    It spares those of an XlaLaunch, but not the branches of a Case in one.
    """
    for node in all_nodes(body):
        if _LOWERED in node.attrs:
            drop_attrs(node, _LOWERED)
