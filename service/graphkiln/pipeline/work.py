"""A unit together with the clusters that have been made of it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from graphkiln.analysis.facts import FactTable
from graphkiln.ir.graph import Graph, Node
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unit import Unit
from graphkiln.pipeline.lowering import Lowered, LoweringCache


@dataclass
class Cluster:
    subgraph: Subgraph
    function: bytes
    """Its canonical FunctionDefLibrary; empty for a marked cluster that XLA cannot be given."""
    lowered: Lowered | None = None


@dataclass
class PlacedCluster:
    cluster: Cluster
    graph: Graph
    call: Node
    table: FactTable
    """As it was when the cluster was made."""


@dataclass(eq=False)
class Work(Unit):
    cache: LoweringCache | None = None
    placed: list[PlacedCluster] = field(default_factory=list)
    lowered: dict[Hashable, Lowered] = field(default_factory=dict)
    """By function, specs and constant values."""
    submitted_names: dict[Node, str] = field(default_factory=dict)
    """Of the host ops within clusters. One that is fetched leaves its name to a stand-in."""
    lowering_seconds: float = 0.0
