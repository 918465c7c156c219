"""Counts and times the calls of both protocols, under the gRPC method's name."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram

from graphkiln.errors import KilnError
from graphkiln.workers.metrics import SECONDS_BUCKETS

SERVER_FAULTS = ("INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED")
"""The codes that an operator has to look into."""
_OTHER_CODES = ("OK", "INVALID_ARGUMENT", "UNAUTHENTICATED", "RESOURCE_EXHAUSTED")

_log = logging.getLogger(__name__)


class CallMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._calls = Counter(
            "graphkiln_requests",
            "API calls that have ended.",
            ("protocol", "method", "code"),
            registry=registry,
        )
        self._seconds = Histogram(
            "graphkiln_request_seconds",
            "The time that an API call took.",
            ("protocol", "method"),
            registry=registry,
            buckets=SECONDS_BUCKETS,
        )

    def declare(self, protocol: str, method: str) -> None:
        """Starts a method's series at zero, so that a rate sees the first error."""
        self._seconds.labels(protocol, method)
        for code in (*SERVER_FAULTS, *_OTHER_CODES):
            self._calls.labels(protocol, method, code)

    @contextlib.contextmanager
    def observe(
        self, protocol: str, method: str, on_end: Callable[[str, float], None] | None = None
    ) -> Iterator[None]:
        """`on_end` is given the call's code and its seconds."""
        started = time.monotonic()
        code = "INTERNAL"
        try:
            yield
            code = "OK"
        except KilnError as error:
            code = error.code
            if code in SERVER_FAULTS:
                _log.warning("%s over %s ended with %s. %s", method, protocol, code, error)
            raise
        except (asyncio.CancelledError, GeneratorExit):
            code = "CANCELLED"
            raise
        finally:
            seconds = time.monotonic() - started
            self._calls.labels(protocol, method, code).inc()
            self._seconds.labels(protocol, method).observe(seconds)
            if on_end is not None:
                on_end(code, seconds)
