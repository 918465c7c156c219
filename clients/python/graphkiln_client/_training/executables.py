"""Fetches, checks and loads the service's executables."""

import threading
from collections.abc import Container
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from graphkiln_client import _machine
from graphkiln_client._client import Client
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._training.devices import Device
from graphkiln_client.v1 import kiln_pb2

if TYPE_CHECKING:
    from graphkiln_client._training.handover import Executable as Executable
else:
    Executable = object

_LOADING_THREADS = 4


class Unloadable(Exception):
    """Its message is a clause that says why an executable cannot run in this job."""


class Executables:
    def __init__(self, client: Client, device: Device) -> None:
        # Now, and not beside the trace: importing from two threads at once is not safe.
        from graphkiln_client._training import xla

        self._deserialize = xla.load
        self._device = device
        self._client = client
        self._early: dict[str, Future[Executable]] = {}
        self._lock = threading.Lock()

    def anticipate(self, hint: str) -> None:
        """Loads in the background what was last used under `hint`. `load` may find it there."""
        early = self._early = {}

        def fetch() -> None:
            for artifact in self._client.recall(hint):
                with self._lock:
                    if early is not self._early:
                        return
                    future = early.setdefault(artifact.digest, Future())
                if not future.done():
                    try:
                        future.set_result(self._load(artifact))
                    except Exception as error:
                        future.set_exception(error)

        threading.Thread(target=fetch, name="graphkiln-prefetch", daemon=True).start()

    def load(
        self, answer: kiln_pb2.Compilation | kiln_pb2.SpecializeResponse, clusters: Container[str]
    ) -> dict[str, Executable]:
        """Those of the named clusters, by name."""
        if failures := [each for each in answer.failures if each.cluster in clusters]:
            raise Unloadable(f"the service could not: {failures[0].error.message}")
        artifacts = [
            a for a in answer.artifacts if a.kind == "executable" and a.cluster in clusters
        ]
        with self._lock:
            early, self._early = self._early, {}

        def one(artifact: kiln_pb2.Artifact) -> Executable:
            guess = early.get(artifact.digest)
            return guess.result() if guess and not guess.exception() else self._load(artifact)

        distinct = {artifact.digest: artifact for artifact in artifacts}
        with ThreadPoolExecutor(_LOADING_THREADS) as threads:
            loaded = dict(zip(distinct, threads.map(one, distinct.values()), strict=True))
        return {artifact.cluster: loaded[artifact.digest] for artifact in artifacts}

    def _load(self, artifact: kiln_pb2.Artifact) -> Executable:
        # jaxlib checks none of this, and a wrong executable crashes or gives wrong numbers.
        if cause := _machine.mismatch(artifact.fingerprint, self._device.target):
            raise Unloadable(cause)
        try:
            return self._deserialize(self._client.blob(artifact.digest), self._device)
        except ServiceUnavailable:
            raise
        except (KilnError, RuntimeError) as error:
            raise Unloadable(f"an executable did not load ({error})") from error
