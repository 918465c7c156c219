"""One function's dealings with the service."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from graphkiln_client import _background
from graphkiln_client._background import Errand
from graphkiln_client._compat import Trace
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._function import hints, request
from graphkiln_client._function.fallback import Fallback
from graphkiln_client._function.settings import Settings
from graphkiln_client._runtime import cache_directory, devices
from graphkiln_client._runtime.devices import Device
from graphkiln_client._shared.choices import COMPILED, HOST_CONVOLUTIONS
from graphkiln_client._transport.endpoint import Endpoint
from graphkiln_client._transport.job_client import JobClient
from graphkiln_client.v1 import kiln_pb2, report_pb2

_Answer = TypeVar("_Answer")


class Service:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.fallback = Fallback(name, settings)
        self._endpoint: Endpoint | KilnError
        try:
            self._endpoint = Endpoint.of(settings.server, settings.token, settings.ca, settings.tls)
        except KilnError as error:
            if not settings.fallback:
                raise
            self._endpoint = error

    @functools.cached_property
    def client(self) -> JobClient:
        """Made at its first use, since a job may fork after it has defined its functions."""
        if isinstance(self._endpoint, KilnError):
            raise self._endpoint
        return JobClient(self._endpoint, self.settings.timeout, self.settings.fallback)

    def obstacle(self, device: Device) -> str:
        """Why the job cannot load entries on this device, as a clause; empty if it can."""
        return (
            cache_directory.obstacle(device.target) if device.target else "its GPU is not NVIDIA's"
        )

    def wants_entries(self, device: Device) -> bool:
        return self.settings.runtime != "launch" and not self.obstacle(device)

    def compile(
        self,
        trace: Trace,
        signature: request.Signature,
        graph: bytes,
        options: kiln_pb2.CompileOptions,
        route: str,
        hint: str,
    ) -> kiln_pb2.Compilation:
        def stack_traces() -> Any:
            with _background.inside_tensorflow():
                return request.stack_traces(trace).SerializeToString()

        job = signature.device.job() if self.wants_entries(signature.device) else None
        return self.client.compile(
            graph,
            _for_route(options, route, job),
            job=job,
            debug_info=stack_traces,
            hint=hint,
            label=self.name,
        )

    def build_ahead(
        self, trace: Trace, signature: request.Signature, route: str, hint: str
    ) -> None:
        """Raises unless the service then holds every executable. So does this machine's cache."""
        job = None if self.settings.runtime == "launch" else signature.device.job()
        send = functools.partial(
            JobClient.compile,
            graph=request.graph_of(trace, signature, self.settings),
            options=_for_route(request.options_of(trace, signature, self.settings), route, job),
            job=job,
            debug_info=lambda: request.stack_traces(trace).SerializeToString(),
            hint=hints.for_route(hint, route),
            label=self.name,
        )
        built = send(self.client.insisting())
        causes = [built.mismatch, *(each.error.message for each in built.failures)]
        if cause := next(filter(None, causes), ""):
            raise KilnError(f"{self.name} was not compiled: {cause}", "FAILED_PRECONDITION")
        if signature.machine is None:
            kept = send(self.client)
            needed = (each.digest for each in kept.artifacts if each.kind != "stablehlo")
            for digest in (kept.graph_digest, *needed):
                self.client.blob(digest)

    def report(
        self,
        trace: Trace,
        signature: request.Signature | None = None,
        route: str = COMPILED,
        is_built: bool = False,
    ) -> report_pb2.Report:
        """If the route `is_built`, the report has the proofs of its entries."""
        signature = signature or request.Signature(scope=devices.scope())
        job = signature.device.job() if is_built and self.wants_entries(signature.device) else None
        graph = request.graph_of(trace, signature, self.settings)
        # Inside the graph they are part of the cache key, so the lines are this job's own.
        graph.debug_info.CopyFrom(request.stack_traces(trace))
        options = _for_route(request.options_of(trace, signature, self.settings), route, job)
        return self.client.compile(graph, options, job=job, label=f"explain {self.name}").report

    def ask(self, question: Callable[[], _Answer]) -> _Answer:
        """`question` asks for a result and then for its blobs."""
        health = self.client.health
        try:
            try:
                answer = question()
            except KilnError as error:
                # A blob was evicted in between. Asking for the result again rebuilds it.
                if error.code not in ("NOT_FOUND", "DATA_LOSS"):
                    raise
                answer = question()
        except ServiceUnavailable as error:
            health.note_outage(error)
            raise
        health.note_result()
        return answer

    def pursue(self, method: Callable[..., _Answer], *args: Any) -> Errand[_Answer]:
        """Asks in the background, through any outage, for as long as the method's owner lives."""
        health, alive = self.client.health, weakref.WeakMethod(method)

        def question() -> _Answer:
            if (bound := alive()) is None:
                raise KilnError("Its function is gone.", "CANCELLED")
            return bound(*args)

        def keep_asking() -> _Answer:
            while True:
                try:
                    return self.ask(question)
                except ServiceUnavailable:
                    _background.note_delay()
                while health.outage and alive():
                    health.wait_for_a_probe()

        return Errand(keep_asking, health.is_answering)

    def announce_outage(self) -> ServiceUnavailable | None:
        """Returns the present one, of which the process is warned once."""
        health = self.client.health
        if (outage := health.outage) and health.claim_warning():
            self.fallback.ride_out(outage)
        return outage


def _for_route(
    options: kiln_pb2.CompileOptions, route: str, job: kiln_pb2.Job | None
) -> kiln_pb2.CompileOptions:
    options = copy.deepcopy(options)
    options.executables = "tensorflow" if job else "none"
    if route == HOST_CONVOLUTIONS:
        options.policy = HOST_CONVOLUTIONS
    return options
