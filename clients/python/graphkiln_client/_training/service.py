"""One function's dealings with the service: its connection, and what to do when that fails."""

import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from graphkiln_client._client import Client
from graphkiln_client._errors import KilnError, KilnWarning, ServiceUnavailable
from graphkiln_client._training.devices import ONLY_CPU, Device
from graphkiln_client._training.settings import Settings
from graphkiln_client._training.site import Site
from graphkiln_client.v1 import kiln_pb2

_Answer = TypeVar("_Answer")
_QUIET_SECONDS = 60
"""How long to leave a failed service alone, so that each new shape does not wait for it again."""


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = Client(
            settings.server,
            timeout=settings.timeout,
            token=settings.token,
            ca=settings.ca,
            tls=settings.tls,
        )
        self._sites: dict[Device, Site] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._outage: tuple[float, ServiceUnavailable] | None = None
        self.site(ONLY_CPU)  # imports jaxlib before any thread traces

    def site(self, device: Device) -> Site:
        with self._lock:
            if device not in self._sites:
                self._sites[device] = Site(device, self.client, self.settings.runtime)
            return self._sites[device]

    def compile(
        self, name: str, site: Site, graph: bytes, options: kiln_pb2.CompileOptions, **more: Any
    ) -> kiln_pb2.Compilation:
        """For the site's target, or for the CPU if the service refuses only that."""
        target = site.target
        options.targets[:] = [target]
        try:
            return self.client.compile(graph, options, job=site.job, label=name, **more)
        except KilnError as refusal:
            if target == "cpu" or refusal.code != "INVALID_ARGUMENT":
                raise
            options.targets[:] = ["cpu"]
            job = self.site(ONLY_CPU).job
            compilation = self.client.compile(graph, options, job=job, label=name, **more)
            site.give_up_target()
            cause = str(refusal).rstrip(".")
            self.launch_instead(name, f"the service does not compile for {target} ({cause})")
            return compilation

    def ask(self, question: Callable[[], _Answer]) -> _Answer:
        if self._outage and self.settings.fallback and time.monotonic() < self._outage[0]:
            raise self._outage[1]
        try:
            return question()
        except ServiceUnavailable as error:
            self._outage = time.monotonic() + _QUIET_SECONDS, error
            raise

    def fall_back(self, name: str, error: KilnError) -> None:
        if not self.settings.fallback:
            raise error
        self._warn_once("fallback", f"{name} runs as plain TensorFlow: {error}")

    def launch_instead(self, name: str, cause: str) -> None:
        self._warn_once("launch", f"{name} compiles its clusters locally, because {cause}.")

    def _warn_once(self, topic: str, message: str) -> None:
        with self._lock:
            first = topic not in self._warned
            self._warned.add(topic)
        if first:
            warnings.warn(f"graphkiln: {message}", KilnWarning, stacklevel=2)
