"""One function's dealings with the service: its connection, and what to do when that fails."""

import importlib.util
import threading
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from graphkiln_client import _machine
from graphkiln_client._client import Client
from graphkiln_client._errors import KilnError, KilnWarning, ServiceUnavailable
from graphkiln_client._training.executables import Executables
from graphkiln_client._training.settings import Settings, is_disabled

_Answer = TypeVar("_Answer")
_QUIET_SECONDS = 60
"""How long to leave a failed service alone, so that each new shape does not wait for it again."""


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = Client(settings.server, timeout=settings.timeout)
        self.executables: Executables | None = None
        """None if this job cannot load any."""
        installed = importlib.util.find_spec("jaxlib") is not None
        if installed and settings.runtime != "launch" and not is_disabled():
            self.executables = Executables(self.client)
        topology = _machine.cpu_topology() if self.executables else b""
        self.job = _machine.job(tf.__version__, topology)
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._outage: tuple[float, ServiceUnavailable] | None = None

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
        self.warn_once("fallback", f"{name} runs as plain TensorFlow: {error}")

    def launch_instead(self, name: str, cause: str) -> None:
        self.warn_once("launch", f"{name} compiles its clusters locally, because {cause}.")

    def warn_once(self, topic: str, message: str) -> None:
        with self._lock:
            first = topic not in self._warned
            self._warned.add(topic)
        if first:
            warnings.warn(f"graphkiln: {message}", KilnWarning, stacklevel=2)
