"""The client of a job's functions, which share one connection and one view of its health."""

import contextlib
import copy
import dataclasses
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from graphkiln_client import _background
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._transport import private
from graphkiln_client._transport.cache import default_directory
from graphkiln_client._transport.client import Client
from graphkiln_client._transport.connection import Observer, Operation
from graphkiln_client._transport.endpoint import Endpoint
from graphkiln_client._transport.outages import Health
from graphkiln_client._transport.reporter import Reporter
from graphkiln_client._transport.requests import Requests
from graphkiln_client.v1 import kiln_pb2

_PROMPT_METHODS = ("Compile", "GetVerdict", "ListTargets", "Recall")
_WORK_METHODS = ("Compile", "DownloadBlob", "Specialize", "UploadBlob")
"""Only these start a private service, so a job that finds all on its disk starts none."""
_SHORT_CALL_SECONDS = 5.0


class _Line:
    def __init__(self, endpoint: Endpoint) -> None:
        self.private = None
        if endpoint.is_default and private.can_stand_in_for(endpoint.server):
            self.private = private.PrivateService()
            endpoint = dataclasses.replace(endpoint, server=self.private.address)
        self.requests = Requests(endpoint, _SHORT_CALL_SECONDS, cache=True)
        self.health = Health(self._probe)
        self.reporter = Reporter(lambda report: self._ask("ReportSteps", report), self.health)

    def _probe(self) -> None:
        if self.private is not None:
            self.private.ensure_running()
        self._ask("ListTargets", kiln_pb2.ListTargetsRequest())

    def _ask(
        self, method: str, request: kiln_pb2.ListTargetsRequest | kiln_pb2.ReportStepsRequest
    ) -> None:
        self.requests.ask_once(Operation(_SHORT_CALL_SECONDS), method, request)


_lines: dict[tuple[Endpoint, Path | None], _Line] = {}
_opening = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lines.clear)


class JobClient(Client):
    """One that `falls_back` is spared the calls that an outage would make it wait for."""

    def __init__(self, endpoint: Endpoint, timeout: float, falls_back: bool) -> None:
        key = endpoint, default_directory()
        with _opening:
            line = _lines[key] = _lines.get(key) or _Line(endpoint)
        self._requests, self.health, self.reporter = line.requests, line.health, line.reporter
        self._timeout = timeout
        self._line = line
        self._observer = _Observer(line, falls_back)

    def insisting(self) -> "JobClient":
        """One that asks the service itself, whatever the disk holds and an outage suggests."""
        other = copy.copy(self)
        other._requests = self._requests.without_cache()
        other._observer = _Observer(self._line, falls_back=False)
        return other

    def verdict(self, key: str) -> kiln_pb2.Verdict | None:
        return self._requests.verdict(self._begin(), key)

    def publish(self, verdict: kiln_pb2.Verdict) -> None:
        """Returns at once."""

        def keep_and_send() -> None:
            self._requests.keep_verdict(verdict)
            self.reporter.send(verdict)

        _background.Errand(keep_and_send, self.health.is_answering)

    def _begin(self) -> Operation:
        return Operation(self._timeout, self._observer)


class _Observer(Observer):
    leaves_work_running = True

    def __init__(self, line: _Line, falls_back: bool) -> None:
        self._health = line.health
        self._private = line.private
        self._falls_back = falls_back

    @contextlib.contextmanager
    def calling(self, method: str) -> Iterator[None]:
        if self._private is not None and method in _WORK_METHODS:
            self._private.ensure_running()
        elif self._falls_back and (outage := self._health.outage):
            raise outage
        if method in _PROMPT_METHODS:
            self._health.note_question()
        try:
            yield
        except ServiceUnavailable as error:
            if error.code != "DEADLINE_EXCEEDED":
                self._health.note_reply(False)
            raise
        except KilnError as error:
            self._health.note_reply(True)
            if (method, error.code) == ("Compile", "NOT_FOUND"):
                _background.note_miss()
            raise
        self._health.note_reply(True)

    def before_retry(self, error: ServiceUnavailable) -> None:
        # One that has answered before may just be restarting, which is worth no warning.
        if _background.is_in_an_errand() and not self._health.has_answered:
            raise error
        _background.note_delay()

    def before_work(self, operation: Operation) -> None:
        _background.note_delay()
        if _background.is_in_an_errand():
            operation.lift_deadline()  # Nobody is waiting.
