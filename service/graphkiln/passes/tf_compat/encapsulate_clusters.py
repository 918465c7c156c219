"""Replaces each marked cluster by a compiled call, as TensorFlow's auto-clustering does."""

import contextlib

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir.graph import Node
from graphkiln.passes.cluster.bodies import arrange_args
from graphkiln.passes.cluster.cluster import canonical_function, lower_if_ready
from graphkiln.passes.compiled_calls import mark_compiled
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.tf_compat.encapsulate_groups import encapsulate_everywhere
from graphkiln.passes.tf_compat.reference_variables import mark_reference_variables
from graphkiln.passes.unit import Cluster, Unit
from graphkiln.passes.user_marks import CLUSTER, TPU_LAUNCHES
from graphkiln.tf_bridge import definitions
from graphkiln.tf_bridge.lowering import LoweringError

_OVERRULED = ("differs", "slower", "dynamic_constant", "dynamic_shape", "reserve_space")
"""Reasons to keep an op on the host that do not stop XLA from compiling it."""


def encapsulate_clusters(unit: Unit) -> None:
    if any(node.op in TPU_LAUNCHES for node in unit.graph.nodes):
        return

    def arrange(subgraph: Subgraph, call: Node) -> None:
        demanded = arrange_args(subgraph, unit.inference.table)
        for arg, tensor in zip(subgraph.body.args, subgraph.inputs, strict=True):
            if arg in demanded and arg.dtypes[0] == dtypes.RESOURCE:
                raise InvalidInput(
                    f"In the cluster {quoted(call.name)}, {demanded[arg]} needs the variable "
                    f"{quoted(tensor.name)} as a constant. Leave its read out of the cluster."
                )
        call.inputs = subgraph.inputs
        mark_compiled(call, len(demanded))

    # The analyses have to see the graph as it was marked.
    table, _ = unit.inference.table, unit.checker
    for graph in unit.graph.walk():
        unit.unclustered.note(graph)
    made = encapsulate_everywhere(unit, CLUSTER, arrange)
    for subgraph, entry in made:
        cluster = Cluster(subgraph, entry.graph, table, entry.call)
        # Lowering may run an op to fold it, so it gets no host op.
        if _can_lower(subgraph, unit):
            cluster.function = canonical_function(subgraph)
            with contextlib.suppress(LoweringError):
                lower_if_ready(cluster, unit)
        unit.clusters.append(cluster)
    for graph in dict.fromkeys([unit.graph, *(entry.graph for _, entry in made)]):
        mark_reference_variables(graph, unit.importer)


def _can_lower(subgraph: Subgraph, unit: Unit) -> bool:
    return all(tensor.dtype in dtypes.NUMERIC for tensor in subgraph.outputs) and all(
        _has_kernels(node, unit) for node in subgraph.members
    )


def _has_kernels(node: Node, unit: Unit) -> bool:
    inside = (each for body in node.bodies for each in body.nodes)
    refusal = unit.refusals.get(node)
    known = node.op in definitions.xla_kernels()
    return (not refusal or (known and refusal.code in _OVERRULED)) and all(
        _has_kernels(each, unit) for each in inside
    )
