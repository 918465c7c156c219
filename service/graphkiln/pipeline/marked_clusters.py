"""Replaces each marked cluster by a compiled call, as TensorFlow's auto-clustering does."""

import contextlib

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir.graph import Node
from graphkiln.passes.cluster_bodies import arrange_args
from graphkiln.passes.compiled_calls import mark_compiled
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.group_functions import encapsulate_everywhere
from graphkiln.passes.marks import CLUSTER, TPU_LAUNCHES
from graphkiln.passes.reference_marks import mark_reference_variables
from graphkiln.pipeline.clusters import canonical_cluster, lower_if_ready
from graphkiln.pipeline.work import Cluster, PlacedCluster, Work
from graphkiln.tf_bridge import definitions
from graphkiln.tf_bridge.lowering import LoweringError

_OVERRULED = ("differs", "slower", "dynamic_constant", "dynamic_shape", "reserve_space")
"""Reasons to keep an op on the host that do not stop XLA from compiling it."""


def encapsulate_clusters(work: Work) -> None:
    if any(node.op in TPU_LAUNCHES for node in work.graph.nodes):
        return

    def arrange(subgraph: Subgraph, call: Node) -> None:
        demanded = arrange_args(subgraph, work.inference.table)
        for arg, tensor in zip(subgraph.body.args, subgraph.inputs, strict=True):
            if arg in demanded and arg.dtypes[0] == dtypes.RESOURCE:
                raise InvalidInput(
                    f"In the cluster {quoted(call.name)}, {demanded[arg]} needs the variable "
                    f"{quoted(tensor.name)} as a constant. Leave its read out of the cluster."
                )
        call.inputs = subgraph.inputs
        mark_compiled(call, len(demanded))

    # The analyses have to see the graph as it was marked.
    table, _ = work.inference.table, work.checker
    for graph in work.graph.walk():
        work.unclustered.note(graph)
    made = encapsulate_everywhere(work, CLUSTER, arrange)
    for subgraph, entry in made:
        cluster = Cluster(subgraph, b"")
        # Lowering may run an op to fold it, so it gets no host op.
        if _can_lower(subgraph, work):
            cluster = canonical_cluster(subgraph)
            with contextlib.suppress(LoweringError):
                lower_if_ready(cluster, table, work)
        work.placed.append(PlacedCluster(cluster, entry.graph, entry.call, table))
    for graph in dict.fromkeys([work.graph, *(entry.graph for _, entry in made)]):
        mark_reference_variables(graph, work.importer)


def _can_lower(subgraph: Subgraph, work: Work) -> bool:
    return all(tensor.dtype in dtypes.NUMERIC for tensor in subgraph.outputs) and all(
        _has_kernels(node, work) for node in subgraph.members
    )


def _has_kernels(node: Node, work: Work) -> bool:
    inside = (each for body in node.bodies for each in body.nodes)
    refusal = work.refusals.get(node)
    known = node.op in definitions.xla_kernels()
    return (not refusal or (known and refusal.code in _OVERRULED)) and all(
        _has_kernels(each, work) for each in inside
    )
