"""Lowers a whole function in the way that a cluster is lowered."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.ir import kinds, protos
from graphkiln.ir.exporter import Exporter
from graphkiln.ir.graph import Node, Tensor
from graphkiln.passes.repairs import repair
from graphkiln.pipeline import lowering
from graphkiln.pipeline.lowering import Lowered, LoweringCache
from graphkiln.pipeline.work import Work
from graphkiln.specs import Spec


@dataclass(frozen=True)
class Program:
    library: bytes
    """A canonical FunctionDefLibrary, whose last function takes its variables last."""
    specs: list[Spec]
    positions: list[int]
    """Of each of those arguments, in the submitted function."""
    originals: list[Node]
    """The submitted node that each of the function's nodes stands for."""

    def lower(self, cache: LoweringCache | None) -> Lowered:
        """The binding's slots index the submitted function's arguments."""
        lowered = lowering.lower(self.library, self.specs, (), cache)
        for slot in (*lowered.binding.parameters, *lowered.binding.outputs):
            if slot.kind != "result":
                slot.index = self.positions[slot.index]
        return lowered


def program_of(work: Work, arguments: Sequence[Node]) -> Program:
    """Only for a function without refusals: TensorFlow runs what it can fold while it lowers."""
    graph, table = work.graph, work.inference.table
    repaired = repair(graph, work.importer, work.inference, work.checker.treatments)
    aliases: dict[Node, Node] = {}
    for arg in graph.args:
        variable = table[arg][0].variable
        if variable and isinstance(variable.identity, Node) and variable.identity is not arg:
            aliases[arg] = variable.identity
    graph.rewire({Tensor(arg): Tensor(first) for arg, first in aliases.items()}, aliases)
    graph.args = sorted(
        (arg for arg in graph.args if arg not in aliases),
        key=lambda arg: table[arg][0].spec.is_variable,
    )
    graph.nodes = [*graph.args, *(node for node in graph.nodes if node.op != kinds.ARG)]
    position_of = {arg: position for position, arg in enumerate(arguments)}
    return Program(
        protos.serialize(Exporter(canonical=True).library(graph, 0)),
        [table[arg][0].spec for arg in graph.args],
        [position_of[arg] for arg in graph.args],
        [repaired.get(node, node) for node in graph.nodes],
    )
