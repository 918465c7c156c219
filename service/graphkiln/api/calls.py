"""What both protocols do around a call: admit it, find its tenant, count it and log it."""

import contextlib
import logging
from collections.abc import Iterator

from graphkiln.api.metrics import CallMetrics
from graphkiln.api.tokens import Tokens
from graphkiln.errors import JobError, KilnError
from graphkiln.service.service import Service
from graphkiln.tasks.failures import Overloaded

REQUEST_ID_KEY = "x-request-id"

_SERVED_WHILE_DRAINING = frozenset(
    {"GetCompilation", "WatchCompilation", "CancelCompilation"}
    | {"DescribeCompilation", "GetGraph", "GetDump", "DownloadBlob"}
)
_UNAVAILABLE_RETRY_SECONDS = 1

_log = logging.getLogger("graphkiln.requests")
_log.setLevel(logging.INFO)


class Calls:
    def __init__(self, service: Service, tokens: Tokens | None) -> None:
        self.tokens = tokens
        self.metrics = CallMetrics(service.registry)
        self.draining = False
        self._service = service
        self._in_flight = 0

    @property
    def ready(self) -> bool:
        return self._service.ready and not self.draining

    @property
    def idle(self) -> bool:
        return not self._in_flight and self._service.idle

    @contextlib.contextmanager
    def serving(self, protocol: str, method: str, authorization: str) -> Iterator[Service]:
        """Gives the service object of the caller's tenant."""
        tenant = ""

        def log(code: str, seconds: float) -> None:
            fields = {"protocol": protocol, "method": method, "code": code, "tenant": tenant}
            _log.info(
                "%s over %s for %s: %s in %.3f s.",
                *(method, protocol, tenant or "no tenant", code, seconds),
                extra={"fields": fields | {"seconds": round(seconds, 6)}},
            )

        self._in_flight += 1
        try:
            with self.metrics.observe(protocol, method, log):
                tenant = self.tokens.tenant_of(authorization) if self.tokens else ""
                if self.draining and method not in _SERVED_WHILE_DRAINING:
                    raise stopping()
                yield self._service.for_tenant(tenant)
        finally:
            self._in_flight -= 1


def stopping() -> JobError:
    return JobError("UNAVAILABLE", "The server is shutting down.")


def retry_seconds(failure: Exception) -> int | None:
    """When to ask again, if that can help."""
    if isinstance(failure, Overloaded):
        return failure.retry_seconds
    passing = isinstance(failure, KilnError) and failure.code == "UNAVAILABLE"
    return _UNAVAILABLE_RETRY_SECONDS if passing else None
