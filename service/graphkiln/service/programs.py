"""The programs of a rewrite, and the targets that each is compiled for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphkiln import placement
from graphkiln_client.v1 import kiln_pb2, report_pb2


class Program(NamedTuple):
    """A lowered cluster."""

    function_digest: str
    stablehlo_digest: str
    binding: report_pb2.Binding
    in_place: bool
    fixed_inputs: bool = False
    device: str = ""

    @property
    def entry_variant(self) -> dict[str, bool]:
        """What tells this program's entries apart, besides the cluster key and the fingerprint."""
        return {"in_place": self.in_place, "fixed_inputs": self.fixed_inputs}


def programs_of(result: kiln_pb2.Compilation) -> dict[str, Program]:
    """By the cluster's name."""
    digests = {(each.cluster, each.kind): each.digest for each in result.artifacts}
    return {
        each.name: Program(
            digests[each.name, "function"],
            digests[each.name, "stablehlo"],
            each.binding,
            each.in_place,
            each.fixed_inputs,
            each.device,
        )
        for each in result.report.clusters
        if (each.name, "stablehlo") in digests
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
