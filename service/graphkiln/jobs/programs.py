"""The programs of a rewrite, and the targets that each is compiled for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphkiln import placement
from graphkiln.compiler.stacking import Stacking
from graphkiln.jobs.executables import Order
from graphkiln.jobs.layouts import stacking_of
from graphkiln.jobs.routes import Route
from graphkiln_client.v1 import kiln_pb2, report_pb2


class Program(NamedTuple):
    stablehlo_digest: str
    binding: report_pb2.Binding
    stacks: Sequence[report_pb2.Stack] | None
    """None for the plain layout."""
    device: str = ""

    def stacking(self) -> Stacking | None:
        return None if self.stacks is None else stacking_of(self.binding, self.stacks)

    def order(self, route: Route, extras: tuple[str, ...]) -> Order:
        return Order(self.binding.key, self.stablehlo_digest, route, self.stacking(), extras)


def programs_of(result: kiln_pb2.Compilation, layout: str) -> dict[str, Program]:
    """The lowered clusters, by name."""
    lowered = {each.cluster: each.digest for each in result.artifacts if each.kind == "stablehlo"}
    return {
        each.name: Program(
            lowered[each.name],
            each.binding,
            each.stacks if layout == "stacked" else None,
            each.device,
        )
        for each in result.report.clusters
        if each.name in lowered
    }


def wanted_executables(
    programs: Mapping[str, Program], targets: Sequence[str]
) -> list[tuple[str, str]]:
    """Pairs of a cluster and a target."""
    return [
        (cluster, target)
        for cluster, program in programs.items()
        for target in targets
        if placement.suits(program.device, target, targets)
    ]
