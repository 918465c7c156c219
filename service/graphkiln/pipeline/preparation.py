"""The passes that come before clustering, as steps of a pipeline."""

from graphkiln.passes.drop_checks import drop_checks
from graphkiln.passes.expand import expand
from graphkiln.passes.fold import fold
from graphkiln.passes.forward_handles import forward_handles
from graphkiln.passes.guards import add_guards
from graphkiln.passes.marks import finish_computations
from graphkiln.passes.unit import Unit
from graphkiln.pipeline.work import Work


def inline_calls(work: Work) -> None:
    calls = [each.call for each in work.placed if each.call.regions]
    expand(work.graph, work.importer)
    # A request's own list may inline the clusters that it has made.
    inlined = {call for call in calls if not call.regions}
    work.placed = [each for each in work.placed if each.call not in inlined]
    if any(step.name == "cluster" for step in work.options.steps()):
        for graph in work.graph.walk():
            finish_computations(graph, work.importer)


def read_handles_at_source(unit: Unit) -> None:
    forward_handles(unit.graph, unit.importer)


def drop_unwanted_checks(unit: Unit) -> None:
    drop_checks(unit.graph, unit.importer, unit.options)


def fold_sizes(unit: Unit) -> None:
    fold(unit.graph, unit.importer, unit.inference)


def guard(unit: Unit) -> None:
    added = add_guards(unit.graph, unit.importer, unit.inference, unit.checker)
    if added:
        unit.guards.update(added)
        unit.checker.check(unit.graph)
