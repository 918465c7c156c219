"""Lowers a whole function in the way that a cluster is lowered."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln import lowering
from graphkiln.ir import kinds, protos
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.lowering import Lowered, LoweringCache
from graphkiln.passes.cluster.repairs import repair
from graphkiln.passes.unit import Unit
from graphkiln.specs import Spec


@dataclass(frozen=True)
class WholeFunction:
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


def program_of(unit: Unit, arguments: Sequence[Node]) -> WholeFunction:
    """Only for a function without refusals: TensorFlow runs what it can fold while it lowers."""
    graph, table = unit.graph, unit.inference.table
    repaired = repair(graph, unit.importer, unit.inference, unit.checker.rules)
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
    return WholeFunction(
        protos.serialize(Exporter(canonical=True).library(graph, 0)),
        [table[arg][0].spec for arg in graph.args],
        [position_of[arg] for arg in graph.args],
        [repaired.get(node, node) for node in graph.nodes],
    )
