"""Decides from the service's answer how one cluster runs, and loads its entry if it has one."""

from graphkiln_client._background import is_in_an_errand
from graphkiln_client._function.service import Service
from graphkiln_client._runtime import entries
from graphkiln_client._runtime.entries import Loaded, Unloadable
from graphkiln_client._shared.environments import Environment
from graphkiln_client.v1 import kiln_pb2

Answer = kiln_pb2.Compilation | kiln_pb2.SpecializeResponse

_PASSING = ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
"""The failures that are the worker's own. After any other, XLA would also fail in the job."""


def entry_digest(answer: Answer, cluster: str) -> str:
    found = (a.digest for a in answer.artifacts if (a.cluster, a.kind) == (cluster, "entry"))
    return next(found, "")


def settle(
    service: Service, answer: Answer, cluster: str, key: str, job: Environment, device: str
) -> Loaded | str:
    """The entry for the cluster of this `key`, or after a warning, `launch` or `uncompiled`."""
    error = next((each.error for each in answer.failures if each.cluster == cluster), None)
    if error is not None and error.code not in _PASSING:
        service.fallback.leave_uncompiled(error.message)
        return "uncompiled"
    try:
        if error is not None:
            raise Unloadable(f"the service could not ({error.message.rstrip('.')})")
        if not (digest := entry_digest(answer, cluster)):
            raise Unloadable(answer.mismatch or "the service is older than this client")
        in_a_step = isinstance(answer, kiln_pb2.SpecializeResponse) and not is_in_an_errand()
        return entries.load(service.client, digest, job, device, key, in_a_step)
    except Unloadable as cause:
        proofs = (a.proof for a in answer.artifacts if a.cluster == cluster)
        if any(each.outcome == "recompiled" for each in proofs):
            service.fallback.leave_uncompiled(f"XLA would miscompile it in the job, and {cause}.")
            return "uncompiled"
        service.fallback.launch_instead(str(cause))
        return "launch"
