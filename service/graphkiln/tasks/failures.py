"""Errors as data, so that they can leave a worker or sit in a compilation."""

import logging

from graphkiln.errors import KilnError
from graphkiln_client.v1 import kiln_pb2

# gRPC allows 8 KiB of trailers, and percent-encoding can triple a message's bytes.
_LONGEST_MESSAGE_BYTES = 2400

_log = logging.getLogger(__name__)


class Overloaded(KilnError):
    """The queue is full."""

    code = "RESOURCE_EXHAUSTED"

    def __init__(self, retry_seconds: int) -> None:
        super().__init__(retry_seconds)
        self.retry_seconds = retry_seconds

    def __str__(self) -> str:
        return f"The queue is full (the server's --max-queue). Try again in {self.retry_seconds} s."


def is_passing(error: KilnError) -> bool:
    """Whether the fault is the service's own, so that the same call may succeed later."""
    return error.code == "UNAVAILABLE" or isinstance(error, Overloaded)


def describe(error: BaseException) -> kiln_pb2.Error:
    """What to tell the user. An error that nothing expected is also logged, with its stack."""
    if isinstance(error, KilnError):
        code, message = error.code, str(error)
        if code == "INTERNAL" and error.__cause__:
            _log.error("%s", error, exc_info=error.__cause__)
    elif isinstance(error, MemoryError):
        code, message = "RESOURCE_EXHAUSTED", "The work ran out of memory."
    else:
        _log.error("Unexpected error.", exc_info=error)
        code, message = "INTERNAL", f"Internal error: {type(error).__name__}: {error}"
    encoded = message.encode(errors="backslashreplace")
    if len(encoded) > _LONGEST_MESSAGE_BYTES:
        encoded = encoded[:_LONGEST_MESSAGE_BYTES] + b"..."
    return kiln_pb2.Error(code=code, message=encoded.decode(errors="ignore"))
