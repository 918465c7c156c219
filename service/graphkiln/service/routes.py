"""Matches a request's targets, and the machine of its job, with what the workers offer."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.compiler.fingerprints import Machine, job_gpu, job_processor
from graphkiln.compiler.gpus import read_card
from graphkiln.compiler.targets import CPU, TARGETS
from graphkiln.errors import InvalidInput, JobError, quoted
from graphkiln.options import NO_EXECUTABLES, TENSORFLOW
from graphkiln.workers.engine import Offer
from graphkiln_client._shared import processor
from graphkiln_client._shared.environments import Environment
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


class Mismatch(Exception):
    """No worker can build entries for the job. Its message is a clause that says why."""


def offered_targets(offers: Sequence[Offer], awaited: Sequence[str] = ()) -> list[str]:
    """Those of jaxlib. All while there is no offer, as in a new fleet: any may be about to come."""
    offered = [offer.target for offer in offers if not offer.tensorflow]
    return list(dict.fromkeys([*awaited, *offered]) if offered else TARGETS)


def plan_routes(
    offers: Sequence[Offer], executables: str, targets: Sequence[str], job: kiln_pb2.Job
) -> tuple[Route, ...]:
    if executables == NO_EXECUTABLES:
        return ()
    plan = _entry_route if executables == TENSORFLOW else _jaxlib_route
    return tuple(plan(offers, target, job) for target in targets)


def _jaxlib_route(offers: Sequence[Offer], target: str, job: kiln_pb2.Job) -> Route:
    suited = [each for each in offers if each.target == target and not each.tensorflow]
    ahead = next((each for each in suited if not each.card), None)
    if ahead is None:
        raise _nobody_yet(target)
    tuners = tuple(each for each in suited if each.card)
    machine = Machine(ahead.fingerprint)
    card = read_card(job.gpu) if job.gpu else None
    if target == CPU:
        machine = job_processor(ahead.fingerprint, job.jaxlib, job.cpu, job.cpu_topology)
    elif card is not None and card.target == target:
        machine = job_gpu(ahead.fingerprint, card.description)
        tuners = tuple(each for each in tuners if each.card == card.name)
    return Route(ahead, machine if target == CPU else machine.with_settings(job.settings), tuners)


def _entry_route(offers: Sequence[Offer], target: str, job: kiln_pb2.Job) -> Route:
    if not offers:
        raise _nobody_yet(target)
    if not job.tensorflow:
        raise InvalidInput("Entries are built for one job, so the request has to describe it.")
    wanted = Environment.of(target, job.tensorflow, job.settings, processor.from_lines(job.cpu))
    builders = [each for each in offers if each.target == target and each.tensorflow]
    fitted = {
        each: Environment.parse(each.fingerprint).fitted_to(wanted)
        for each in builders
        if each.tensorflow == wanted.tensorflow
    }
    if not fitted:
        releases = ", ".join(sorted({each.tensorflow for each in builders})) or "none"
        raise Mismatch(
            f"no worker has TensorFlow {quoted(job.tensorflow)} for {target} (they have {releases})"
        )

    def merit(offer: Offer) -> tuple[bool, bool, int]:
        built = fitted[offer]
        features = len(processor.features(built.machine))
        return not built.mismatch(wanted), offer.card == job.card, features

    best = max(fitted, key=merit)
    if cause := fitted[best].mismatch(wanted):
        raise Mismatch(f"no worker's executable would suit it: {cause}")
    return Route(best, Machine(fitted[best].fingerprint))


def _nobody_yet(target: str) -> JobError:
    return JobError("UNAVAILABLE", f"No worker for {target} has joined yet. Try again.")
