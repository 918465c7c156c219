"""Runs passes on a unit, and checks what each leaves behind."""

import pkgutil

from graphkiln.errors import InvalidInput, KilnError
from graphkiln.ir.graph import Graph
from graphkiln.ir.traversal import all_nodes
from graphkiln.ir.verifier import BrokenGraph, verify
from graphkiln.pass_list import PASSES, Step
from graphkiln.passes.unit import Unit

MAX_FACTOR = 32
ALLOWANCE = 50_000
"""Together they stop a list of passes that makes far more of a graph than any job needs."""


class PassFailed(KilnError):
    """The fault is the pass's own, not the request's."""


class PassManager:
    verifies = False
    """Whether to check the IR after each pass. The tests turn it on."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._allowed = MAX_FACTOR * _size(unit.graph) + ALLOWANCE

    def run(self, step: Step) -> None:
        unit, listed = self._unit, PASSES[step.name]
        try:
            pkgutil.resolve_name(listed.function)(unit, **step.arguments)
            if not listed.keeps_facts:
                unit.forget_facts()
            if self.verifies:
                verify(unit.graph, unit.importer, unit.inference.table if unit.has_facts else None)
        except InvalidInput as error:
            # Whoever has not named any pass has no use for its name.
            if not unit.options.passes:
                raise
            raise InvalidInput(f"In the pass {step.name}: {error}") from error
        except (KilnError, MemoryError):
            raise
        except BrokenGraph as error:
            raise PassFailed(f"The pass {step.name} broke the graph: {error}") from error
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise PassFailed(f"The pass {step.name} failed with {cause}") from error
        if _size(unit.graph) > self._allowed:
            raise InvalidInput(
                f"After the pass {step.name}, the graph has grown past {self._allowed:,} nodes and "
                "edges. Run fewer passes."
            )


def _size(graph: Graph) -> int:
    return sum(1 + len(node.inputs) for node in all_nodes(graph))
