"""Matches a request's targets, and the machine of its job, with what the workers offer."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.compiler.fingerprints import Machine, job_gpu, job_processor
from graphkiln.compiler.gpus import read_card
from graphkiln.compiler.targets import CPU, TARGETS, parse_targets
from graphkiln.jobs.engine import Offer
from graphkiln.jobs.failures import JobError
from graphkiln_client.v1 import kiln_pb2


@dataclass(frozen=True)
class Route:
    """Who compiles one target of a request, and for which machine."""

    ahead: Offer
    machine: Machine
    tuners: tuple[Offer, ...] = ()
    """The workers whose GPU suits the job."""

    @property
    def target(self) -> str:
        return self.ahead.target

    def could_improve(self, fingerprint: str) -> bool:
        """Whether a GPU worker would replace an executable of this fingerprint."""
        return bool(self.tuners) and all(each.fingerprint != fingerprint for each in self.tuners)


def offered_targets(offers: Sequence[Offer], awaited: Sequence[str] = ()) -> list[str]:
    """All of them while there is no offer, as in a new fleet: any may be about to come."""
    offered = [offer.target for offer in offers]
    return list(dict.fromkeys([*awaited, *offered]) if offered else TARGETS)


def plan_routes(
    offers: Sequence[Offer], targets: Sequence[str], job: kiln_pb2.Job, awaited: Sequence[str] = ()
) -> tuple[Route, ...]:
    """`targets` are as a request has them. Refuses any that is neither offered nor `awaited`."""
    card = read_card(job.gpu) if job.gpu else None
    routes = []
    for target in parse_targets(targets, offered_targets(offers, awaited)):
        ahead = next((each for each in offers if each.target == target and not each.card), None)
        if ahead is None:
            raise JobError("UNAVAILABLE", f"No worker for {target} has joined yet. Try again.")
        tuners = tuple(each for each in offers if each.target == target and each.card)
        machine = Machine(ahead.fingerprint)
        if target == CPU:
            machine = job_processor(ahead.fingerprint, job.jaxlib, job.cpu, job.cpu_topology)
        elif card is not None and card.target == target:
            machine = job_gpu(ahead.fingerprint, card.description)
            tuners = tuple(each for each in tuners if each.card == card.name)
        routes.append(Route(ahead, machine, tuners))
    return tuple(routes)
