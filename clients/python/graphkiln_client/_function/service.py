"""One function's dealings with the service."""

import time
from collections.abc import Callable
from typing import TypeVar

from graphkiln_client._compat import Trace
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._function import request
from graphkiln_client._function.fallback import Fallback
from graphkiln_client._function.settings import Settings
from graphkiln_client._runtime import cache_directory, devices
from graphkiln_client._runtime.devices import Device
from graphkiln_client._transport.client import Client
from graphkiln_client.v1 import kiln_pb2, report_pb2

_Answer = TypeVar("_Answer")
_QUIET_SECONDS = 60
"""How long to leave a failed service alone, so that each new shape does not wait for it again."""


class Service:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.fallback = Fallback(name, settings)
        self._client: Client | KilnError
        try:
            self._client = Client(
                settings.server,
                timeout=settings.timeout,
                token=settings.token,
                ca=settings.ca,
                tls=settings.tls,
            )
        except KilnError as error:
            if not settings.fallback:
                raise
            self._client = error
        self._outage: tuple[float, ServiceUnavailable] | None = None

    @property
    def client(self) -> Client:
        if isinstance(self._client, KilnError):
            raise self._client
        return self._client

    def obstacle(self, device: Device) -> str:
        """Why the job cannot load entries on this device, as a clause; empty if it can."""
        return (
            cache_directory.obstacle(device.target) if device.target else "its GPU is not NVIDIA's"
        )

    def wants_entries(self, device: Device) -> bool:
        return self.settings.runtime != "launch" and not self.obstacle(device)

    def compile(
        self, trace: Trace, signature: request.Signature, hint: str
    ) -> kiln_pb2.Compilation:
        options = request.options_of(trace, signature, self.settings)
        wants_entries = self.wants_entries(signature.device)
        options.executables = "tensorflow" if wants_entries else "none"
        return self.client.compile(
            request.graph_of(trace, signature, self.settings).SerializeToString(deterministic=True),
            options,
            job=signature.device.job() if wants_entries else None,
            debug_info=lambda: request.stack_traces(trace).SerializeToString(),
            hint=hint,
            label=self.name,
        )

    def report(self, trace: Trace, signature: request.Signature | None = None) -> report_pb2.Report:
        """With the `signature` of a call, whose entries exist, it has their proofs."""
        job = signature.device.job() if signature and self.wants_entries(signature.device) else None
        signature = signature or request.Signature(scope=devices.scope())
        graph = request.graph_of(trace, signature, self.settings)
        # Inside the graph they are part of the cache key, so the lines are this job's own.
        graph.debug_info.CopyFrom(request.stack_traces(trace))
        options = request.options_of(trace, signature, self.settings)
        options.executables = "tensorflow" if job else "none"
        return self.client.compile(graph, options, job=job, label=self.name).report

    def ask(self, question: Callable[[], _Answer]) -> _Answer:
        """`question` asks for a result and then for its blobs."""
        if self._outage and self.settings.fallback and time.monotonic() < self._outage[0]:
            raise self._outage[1]
        try:
            try:
                return question()
            except KilnError as error:
                # A blob was evicted in between. Asking for the result again rebuilds it.
                if error.code not in ("NOT_FOUND", "DATA_LOSS"):
                    raise
                return question()
        except ServiceUnavailable as error:
            self._outage = time.monotonic() + _QUIET_SECONDS, error
            raise
