"""Lists what keeps a function from compiling as one program."""

from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.analysis.compilability import Refusal
from graphkiln.inspection.call_paths import CallPaths
from graphkiln.ir.graph import Node
from graphkiln.passes.unit import Unit

_GUARDED = Refusal(
    "guard",
    "It needs a check on the host to raise TensorFlow's errors; semantics=xla compiles it without.",
)


def refusals_of(unit: Unit, paths: CallPaths) -> dict[Node, Refusal]:
    """For a function that has been through the passes before `cluster`. Inner nodes included."""
    checked = unit.checker.refusals
    found = {
        node: _GUARDED if node in unit.guards else checked[node]
        for graph in unit.graph.walk()
        for node in graph.nodes
        if node in checked or node in unit.guards
    }
    # What a pass added only shares the fault of the node that it serves.
    found = {node: each for node, each in found.items() if node in paths} or found
    own = {
        node: each
        for node, each in found.items()
        if each.code != "control_flow"
        or not any(inner in found for body in node.bodies for inner in body.nodes)
    }
    return dict(_interface_refusals(unit)) | own


def _interface_refusals(unit: Unit) -> Iterator[tuple[Node, Refusal]]:
    table = unit.inference.table
    for arg in unit.graph.args:
        spec = table[arg][0].spec
        if spec.dtype not in dtypes.NUMERIC:
            yield arg, Refusal("dtype", f"A compiled function cannot take {spec}.")
    for result in unit.graph.results:
        if result.dtype not in dtypes.NUMERIC:
            reason = f"A compiled function cannot return {dtypes.name(result.dtype)}."
            yield result.node, Refusal("dtype", reason)
