"""The client's own threads: what a caller may wait for of them, and how they let the job end."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 10.0
_GRACE_AT_EXIT_SECONDS = 0.5
_own = threading.local()


class JobIsEnding(Exception):
    pass


def start(work: Callable[[], object]) -> bool:
    """False while Python exits, when it starts no thread."""
    try:
        threading.Thread(target=work, name="graphkiln", daemon=True).start()
    except RuntimeError:
        return False
    return True


class Errand(Generic[_Result]):
    """Work on a thread of its own, which says whether it will be done soon."""

    def __init__(self, work: Callable[[], _Result], is_answering: Callable[[], bool]) -> None:
        self.outcome: Future[_Result] = Future()
        self._is_answering = is_answering
        self._is_near = False
        self._sending_since = time.monotonic()
        self._no_use_waiting = threading.Event()
        self._handed_over = threading.Event()

        def run() -> None:
            _own.errand = self
            try:
                self.outcome.set_result(work())
            except Exception as error:
                self.outcome.set_exception(error)
            self._no_use_waiting.set()
            self._hand_over()

        _EXIT.unsent.add(self)
        if not start(run):
            self.outcome.set_exception(JobIsEnding())
            self._no_use_waiting.set()
            self._hand_over()

    def wait_if_near(self, most_seconds: float = _LONGEST_WAIT_SECONDS) -> None:
        """Waits while the service answers promptly, and needs no worker to do it."""
        self._wait(self._no_use_waiting, time.monotonic() + most_seconds)

    def _wait(self, event: threading.Event, deadline: float) -> None:
        while not event.wait(_POLL_SECONDS) and time.monotonic() < deadline:
            if not self._is_near and not self._is_answering():
                return

    def _hand_over(self) -> None:
        self._handed_over.set()
        _EXIT.unsent.discard(self)


def note_hit() -> None:
    """From within an errand: only fetching and loading are left."""
    if errand := _current():
        errand._is_near = True
        errand._hand_over()


def note_miss() -> None:
    """From within an errand: it will take long, and has yet to give the service its work."""
    if errand := _current():
        errand._sending_since = time.monotonic()
        errand._no_use_waiting.set()


def note_delay() -> None:
    """From within an errand: it will take long, and nothing is lost if the job ends meanwhile."""
    if errand := _current():
        errand._no_use_waiting.set()
        errand._hand_over()


def is_in_an_errand() -> bool:
    return _current() is not None


def _current() -> Errand[Any] | None:
    return getattr(_own, "errand", None)


@contextlib.contextmanager
def inside_tensorflow() -> Iterator[None]:
    """Python aborts if it ends while a thread of ours is there, so the exit waits for the block."""
    thread = threading.current_thread()
    with _EXIT.changed:
        if _EXIT.has_begun and thread.daemon and thread not in _EXIT.inside:
            raise JobIsEnding
        _EXIT.inside.append(thread)
    try:
        yield
    finally:
        with _EXIT.changed:
            _EXIT.inside.remove(thread)
            _EXIT.changed.notify_all()


class _Exit:
    def __init__(self) -> None:
        self.unsent: set[Errand[Any]] = set()
        self.inside: list[threading.Thread] = []
        self.has_begun = False
        self.changed = threading.Condition()
        atexit.register(self._begin)

    def _begin(self) -> None:
        # A request that is on its way is let go out, so that the next job finds its result.
        for errand in list(self.unsent):
            errand._wait(errand._handed_over, errand._sending_since + _GRACE_AT_EXIT_SECONDS)
        with self.changed:
            self.has_begun = True
            # In a forked child, the parent's threads are not alive.
            self.changed.wait_for(lambda: not any(each.is_alive() for each in self.inside))


_EXIT = _Exit()
