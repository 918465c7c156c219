"""Errors that reach the user."""

import difflib
import signal
from collections.abc import Iterable
from itertools import islice

_LONGEST_QUOTE = 200
_MOST_LISTED = 10
_MOST_CANDIDATES = 20_000
_MEMORY_SIGNS = ("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", "Out of memory", "OOM when allocating")


class KilnError(Exception):
    """A failure with a message for the user. `code` is the name of its gRPC status."""

    code = "INTERNAL"


class InvalidInput(KilnError):
    """The request or its graph is malformed; sending it again cannot help."""

    code = "INVALID_ARGUMENT"


class NotFound(KilnError):
    """The request names something that the service does not hold."""

    code = "NOT_FOUND"


class TooLarge(KilnError):
    """The input is past a stated limit on size."""

    code = "OUT_OF_RANGE"


class JobError(KilnError):
    """A failure whose status code is known only when it happens."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self._message = message

    def __str__(self) -> str:
        return self._message


def is_out_of_memory(error: BaseException) -> bool:
    """TensorFlow and XLA wrap a failed allocation in other errors, so no one class tells."""
    named = type(error).__name__ in ("MemoryError", "ResourceExhaustedError")
    return named or any(sign in str(error) for sign in _MEMORY_SIGNS)


def miscompiled(fault: str) -> str:
    return f"XLA's executable failed its test against TensorFlow's kernels: {fault}."


def how_it_ended(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed (SIGKILL, as when the machine runs out of memory)"
    return f"crashed (signal {-exit_code}, {signal.strsignal(-exit_code)})"


def quoted(text: str) -> str:
    """Quotes a user's text for a message, which has to fit in a gRPC trailer."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(items: Iterable[str], most: int = _MOST_LISTED) -> str:
    """The first few, and how many more there are."""
    every = list(items)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known names nearest to `name`, or nothing."""
    candidates = list(islice(known, _MOST_CANDIDATES))
    near = [each for each in candidates if each.lower().endswith("/" + name.lower())][:3]
    near = near or difflib.get_close_matches(name[:_LONGEST_QUOTE], candidates)
    return f" Did you mean {' or '.join(map(quoted, near))}?" if near else ""
