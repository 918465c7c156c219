"""Calls to the service that always end: by a deadline, by silence, or when the retries run out."""

import contextlib
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import grpc

from graphkiln_client import _background
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._shared.choices import BACKGROUND, FOREGROUND, PRIORITY_KEY
from graphkiln_client._transport.channels import Channel, Channels
from graphkiln_client._transport.endpoint import Endpoint

_Result = TypeVar("_Result")

QUICK_SECONDS = 1.0

_RETRY_KEY = "grpc-retry-pushback-ms"
_RETRY_PAUSES = (0.05, 0.15, 0.3, 0.6, 0.9)
_SECONDS_BETWEEN_PROBES = 2.0
_PROBE_SECONDS = 8.0
_SHORTEST_PAUSE = 0.05
# The global generator may be seeded by the job: alike in a whole fleet, and not ours to advance.
_jitter = random.SystemRandom()


class Observer:
    """Follows an operation's calls. This one lets the caller wait for them all."""

    leaves_work_running = False
    """Whether a compile goes on when the operation ends."""

    @contextlib.contextmanager
    def calling(self, method: str) -> Iterator[None]:
        """Around each call. It may raise in the call's place."""
        yield

    def before_retry(self, error: ServiceUnavailable) -> None:
        """It may raise, to end the retries."""

    def before_work(self, operation: "Operation") -> None:
        """The service has taken the request, and has no result for it yet."""


class Operation:
    """One use of the client, with all its calls and retries. Any thread may cancel it."""

    def __init__(self, timeout: float, observer: Observer | None = None) -> None:
        self.timeout = timeout
        self.observer = observer or Observer()
        self._deadline = time.monotonic() + timeout
        self._cancellation: Future[None] = Future()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def cancelled(self) -> bool:
        return self._cancellation.cancelled()

    def lift_deadline(self) -> None:
        self._deadline = math.inf

    def quick_part(self) -> "Operation":
        """For a question whose answer is not worth a long wait."""
        part = Operation(min(self.timeout, QUICK_SECONDS), self.observer)
        self.on_cancel(part.cancel)
        return part

    def cancel(self) -> None:
        self._cancellation.cancel()

    def on_cancel(self, action: Callable[[], object]) -> None:
        self._cancellation.add_done_callback(lambda _: action())


class Transient(ServiceUnavailable):
    """Another try may succeed."""


class _Overloaded(ServiceUnavailable):
    def __init__(self, message: str, retry_seconds: float) -> None:
        super().__init__(message, "RESOURCE_EXHAUSTED")
        self.retry_seconds = retry_seconds


class Connection:
    """Opens its channel at the first call."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._server = endpoint.server
        self._metadata = [("authorization", f"Bearer {endpoint.token}")] if endpoint.token else []
        self._channels = Channels(endpoint)

    def close(self) -> None:
        self._channels.close()

    def retrying(self, operation: Operation, attempt: Callable[[], _Result]) -> _Result:
        pauses = iter(_RETRY_PAUSES)
        crashed_before = False
        while True:
            try:
                return attempt()
            except Transient as error:
                pause = next(pauses, math.inf) * _jitter.uniform(0.75, 1.25)
                if pause >= operation.seconds_left:
                    raise ServiceUnavailable(str(error)) from error.__cause__
                operation.observer.before_retry(ServiceUnavailable(str(error)))
                self._pause(operation, pause)
            except _Overloaded as error:
                pause = error.retry_seconds * _jitter.uniform(1, 1.5)
                if pause >= operation.seconds_left:
                    raise ServiceUnavailable(str(error), error.code) from error.__cause__
                operation.observer.before_retry(error)
                self._pause(operation, pause)
            except KilnError as error:
                # A worker may have been killed by chance; twice, the request is to blame.
                if error.code != "INTERNAL" or crashed_before:
                    raise
                crashed_before = True

    def ask(self, operation: Operation, method: str, request: object) -> Any:
        """Calls a method that has one answer."""
        with (
            self._channels.current() as channel,
            operation.observer.calling(method),
            self._calling(
                operation, channel, getattr(channel.stub, method).future, request
            ) as call,
        ):
            return call.result()

    def stream(self, operation: Operation, method: str, request: object) -> list[Any]:
        """Calls a method that has a stream of answers."""
        with (
            self._channels.current() as channel,
            operation.observer.calling(method),
            self._calling(operation, channel, getattr(channel.stub, method), request) as call,
        ):
            return list(call)

    def _pause(self, operation: Operation, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if operation.cancelled or self._channels.is_closed:
                raise KilnError("The request was cancelled.", "CANCELLED")
            time.sleep(_SHORTEST_PAUSE)

    @contextlib.contextmanager
    def _calling(
        self, operation: Operation, channel: Channel, method: Callable[..., Any], request: object
    ) -> Iterator[Any]:
        left = operation.seconds_left
        timeout = None if math.isinf(left) else max(left, 0)
        priority = BACKGROUND if _background.is_in_an_errand() else FOREGROUND
        call = method(
            request, timeout=timeout, metadata=[*self._metadata, (PRIORITY_KEY, priority)]
        )
        operation.on_cancel(call.cancel)
        ended, silent = threading.Event(), threading.Event()

        def cancel_if_silent() -> None:
            while not ended.wait(_SECONDS_BETWEEN_PROBES):
                if not _answers(channel.grpc):
                    silent.set()
                    call.cancel()
                    return

        _background.start(cancel_if_silent)
        try:
            yield call
            channel.has_answered = True
        except (grpc.RpcError, grpc.FutureCancelledError) as error:
            if operation.cancelled or self._channels.is_closed:
                raise KilnError("The request was cancelled.", "CANCELLED") from None
            if silent.is_set():
                self._channels.retire(channel)
                # An old connection may have gone with its node, or with its entry in a NAT.
                kind = Transient if channel.has_answered else ServiceUnavailable
                raise kind(self._unavailable("it does not answer.")) from None
            failure = self._error_of(call, operation)
            if isinstance(failure, Transient):
                self._channels.retire(channel)
            raise failure from error
        finally:
            ended.set()
            call.cancel()

    def _error_of(self, call: grpc.Call, operation: Operation) -> KilnError:
        code, details = call.code().name, call.details()
        if code in ("UNAVAILABLE", "CANCELLED"):
            return Transient(self._unavailable(details + self._tls_advice(details)))
        if code == "RESOURCE_EXHAUSTED" and (seconds := _retry_seconds(call)):
            return _Overloaded(self._unavailable(details), seconds)
        if code == "UNAUTHENTICATED":
            return KilnError(
                f"The gRPC server at {self._server!r} refused the request. {details} "
                "A client's token comes from token=, --token or GRAPHKILN_TOKEN.",
                code,
            )
        if code == "DEADLINE_EXCEEDED":
            return ServiceUnavailable(
                f"The gRPC server at {self._server!r} did not finish in time "
                f"(the client allows {operation.timeout:g} s): {details}",
                code,
            )
        return KilnError(details, code)

    def _tls_advice(self, details: str) -> str:
        """For a port that accepted the connection and then could not be understood."""
        if "failed to connect" not in details or "refused" in details:
            return ""
        if self._endpoint.tls:
            return ". Check that it serves TLS, and that ca=, --ca or GRAPHKILN_CA is its CA."
        return ". If it serves TLS, give its CA as ca=, --ca or GRAPHKILN_CA."

    def _unavailable(self, cause: str) -> str:
        return f"The gRPC server at {self._server!r} is unavailable: {cause}"


def _retry_seconds(call: grpc.Call) -> float | None:
    for key, value in call.trailing_metadata() or ():
        if key == _RETRY_KEY and value.isdigit():
            return max(int(value) / 1000, _SHORTEST_PAUSE)
    return None


def _answers(channel: grpc.Channel) -> bool:
    """Tells a busy service from a frozen one.

    HTTP/2 pings would not: gRPC's own threads, or a proxy, answer them for a stuck server.
    """
    try:
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        check(b"", timeout=_PROBE_SECONDS)
    except grpc.RpcError as error:
        # A draining server refuses new calls, but finishes those that it has.
        return error.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    except ValueError:
        return False  # The channel was closed.
    return True
