"""What a function does when something of graphkiln's fails: it says why once, and goes on."""

import contextlib
import warnings
from collections import deque
from collections.abc import Iterator

from graphkiln_client import _background
from graphkiln_client._errors import KilnError, KilnWarning
from graphkiln_client._function.settings import Settings

_shared_first_causes: dict[str, object] = {}
"""Of all the functions that `install` has made, which may be hundreds."""


class Fallback:
    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._is_allowed = settings.fallback
        self._first_causes = _shared_first_causes if settings.is_installed else {}
        self._held: deque[str] = deque()

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """After any exception in the block, the caller goes on with plain TensorFlow."""
        try:
            yield
        except KilnWarning:
            raise  # The job has asked for warnings to be errors.
        except KilnError as error:
            if not self._is_allowed:
                raise
            self._warn_once("plain", f"runs as plain TensorFlow: {error}")
        except Exception as error:
            cause = f"The client failed with {type(error).__name__}: {error}"
            if not self._is_allowed:
                raise KilnError(cause, "INTERNAL") from error
            self._warn_once("plain", f"runs as plain TensorFlow. {cause}")

    def launch_instead(self, cause: str) -> None:
        self._warn_once("launch", f"compiles its clusters locally, because {cause}.")

    def leave_uncompiled(self, cause: str) -> None:
        self._warn_once("uncompiled", f"runs a cluster uncompiled. {cause}")

    def ride_out(self, outage: KilnError) -> None:
        self._warn(f"runs as plain TensorFlow until the service is back, as others may: {outage}")

    def flush(self) -> None:
        """Warnings from the background are given on a thread of the job's, whose filters apply."""
        with contextlib.suppress(IndexError):
            while self._held:
                warnings.warn(self._held.popleft(), KilnWarning, stacklevel=2)

    def _warn_once(self, topic: str, message: str) -> None:
        # One atomic step, since threads may fail together.
        if self._first_causes.setdefault(topic, mine := object()) is mine:
            self._warn(message)

    def _warn(self, message: str) -> None:
        self._held.append(f"graphkiln: {self._name} {message}")
        if not _background.is_in_an_errand():
            self.flush()
