"""What every pass works on: one request's graph, and what is known of it so far."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from graphkiln import placement
from graphkiln.analysis import devices
from graphkiln.analysis.arguments import argument_facts
from graphkiln.analysis.compilability import Compilability, Refusal
from graphkiln.analysis.inference import Inference
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.serde.importer import Importer
from graphkiln.lowering import Lowered, LoweringCache
from graphkiln.options import Options
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unclustered import Unclustered


class Encapsulated(NamedTuple):
    """A call that stands for a marked group, and the control edges that it took over."""

    graph: Graph
    call: Node
    waits: list[tuple[Node, Node]]
    awaited: list[tuple[Node, Node]]


@dataclass(eq=False)
class Cluster:
    subgraph: Subgraph
    graph: Graph
    """The one that holds its call."""
    table: FactTable
    """As it was when the cluster was made."""
    call: Node
    function: bytes = b""
    """Its canonical FunctionDefLibrary; empty for a marked cluster that XLA cannot be given."""
    lowered: Lowered | None = None


@dataclass(eq=False)
class Unit:
    graph: Graph
    importer: Importer
    options: Options
    progress: Callable[[str], None] = lambda stage: None
    cache: LoweringCache | None = None
    compiles_checks: bool = False
    """Whether its clusters may hold checks and unseeded draws, which XLA alone would get wrong."""
    clusters: list[Cluster] = field(default_factory=list)
    lowered: dict[Hashable, Lowered] = field(default_factory=dict)
    """By function, specs and constant values."""
    lowering_seconds: float = 0.0
    refuted: Mapping[str, str] = field(default_factory=dict)
    """What was wrong with the executable of a cluster, by its key."""
    submitted_names: dict[Node, str] = field(default_factory=dict)
    """Of the host ops within clusters. One that is fetched leaves its name to a stand-in."""
    refusals: dict[Node, Refusal] = field(default_factory=dict)
    """Why each op stays on the host, as far as the passes have decided that."""
    guards: dict[Node, list[Node]] = field(default_factory=dict)
    """The host checks that stand before each guarded op."""
    initializers: set[Node] = field(default_factory=set)
    """What only gives variables their first values, whatever other reason keeps it out."""
    encapsulated: dict[Graph, Encapsulated] = field(default_factory=dict)
    """By the body of each call."""
    unclustered: Unclustered = field(default_factory=Unclustered)

    @cached_property
    def inference(self) -> Inference:
        inference = Inference(fed_sizes=self.options.policy == "all")
        inference.run(self.graph, argument_facts(self.graph, self.options, inference))
        self.unclustered.learn(inference.table)
        return inference

    @cached_property
    def checker(self) -> Compilability:
        homes = None
        if placement.has_gpu(self.options.targets):
            devices.place(self.graph, placement.Device.parse(self.options.device))
            homes = devices.Homes(self.graph)
        checker = Compilability(self.inference, self.options, homes, self.compiles_checks)
        checker.refusals = self.refusals
        checker.check(self.graph)
        return checker

    @property
    def has_facts(self) -> bool:
        """Asking for the inference would make one, which the next pass would take for its own."""
        return "inference" in vars(self)

    def forget_facts(self) -> None:
        """The next pass that needs an analysis has it made afresh."""
        for analysis in ("inference", "checker"):
            vars(self).pop(analysis, None)
