"""What a process knows of one service's health, so that it learns of an outage only once."""

import math
import random
import threading
import time
from collections.abc import Callable

from graphkiln_client._errors import KilnError, ServiceUnavailable

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10.0
_BELIEVED_SECONDS = 30.0
"""An outage that nobody has probed for this long may well be over."""
_PROMPT_SECONDS = 0.2
# The global generator may be seeded by the job: alike in a whole fleet, and not ours to advance.
_jitter = random.SystemRandom()


class Health:
    def __init__(self, probe: Callable[[], object]) -> None:
        self.has_answered = False
        self._probe = probe
        self._cause: tuple[str, str] | None = None
        self._confirmed_at = -math.inf
        self._pause = _FIRST_PAUSE_SECONDS
        self._unanswered_since = math.inf
        self._is_announced = False
        self._lock = threading.Lock()
        self._probing = threading.Lock()

    @property
    def outage(self) -> ServiceUnavailable | None:
        """A new error each time, since one that was raised holds on to its callers' frames."""
        cause = self._cause
        is_fresh = time.monotonic() - self._confirmed_at < _BELIEVED_SECONDS
        return ServiceUnavailable(*cause) if cause and is_fresh else None

    def is_answering(self) -> bool:
        return time.monotonic() - self._unanswered_since < _PROMPT_SECONDS

    def note_question(self) -> None:
        """For one that a healthy service answers at once."""
        self._unanswered_since = min(self._unanswered_since, time.monotonic())

    def note_reply(self, is_from_the_service: bool) -> None:
        self._unanswered_since = math.inf
        self.has_answered |= is_from_the_service

    def note_outage(self, error: ServiceUnavailable) -> None:
        with self._lock:
            if self.outage is None:
                self._cause, self._confirmed_at = (str(error), error.code), time.monotonic()

    def note_result(self) -> None:
        """A service that answers probes may still fail at its work, so only this ends the story."""
        if self.outage is None:  # Otherwise it came from the disk.
            self._is_announced, self._pause = False, _FIRST_PAUSE_SECONDS

    def claim_warning(self) -> bool:
        """True for the first who asks in each outage."""
        with self._lock:
            was_announced, self._is_announced = self._is_announced, True
        return not was_announced

    def wait_for_a_probe(self) -> None:
        """Of all who wait, one at a time pauses and probes."""
        with self._probing:
            if self.outage is None:
                return
            time.sleep(self._pause * _jitter.uniform(0.75, 1.25))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            try:
                self._probe()
            except ServiceUnavailable:
                self._confirmed_at = time.monotonic()
                return
            except KilnError:
                pass  # It is there, and the next request will say what it objects to.
            self._cause = None
            self.note_reply(True)
