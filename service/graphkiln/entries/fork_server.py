"""A builder's loop. It runs in the Python of its TensorFlow, and needs nothing else there."""

import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import traceback
from pathlib import Path

STEP_MODULES = ("graphkiln.tf_bridge.entries", "graphkiln.proofs.steps")
_POLL_SECONDS = 0.005


def start(connection: socket.socket, step: str, folder: Path) -> int:
    """`step` is a function that takes a folder, as `module:name`. Returns its process id."""
    child = _ask(connection, "start", step, str(folder))
    assert child is not None
    return child


def wait(connection: socket.socket, child: int, memory_bytes: int) -> int | None:
    """Returns the step's exit status, or None if it passed the limit of memory."""
    return _ask(connection, "wait", child, memory_bytes)


def serve(connection: socket.socket) -> None:
    """Until the worker is gone."""
    for module in STEP_MODULES:
        importlib.import_module(module)
    children = _Children(connection)
    for line in connection.makefile():
        method, *arguments = json.loads(line)
        connection.sendall(json.dumps(getattr(children, method)(*arguments)).encode() + b"\n")
    children.end_all()


def _ask(connection: socket.socket, *question: object) -> int | None:
    connection.sendall(json.dumps(question).encode() + b"\n")
    with connection.makefile() as answers:
        if not (line := answers.readline()):
            raise EOFError
    answer: int | None = json.loads(line)
    return answer


class _Children:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._running: list[int] = []
        """Oldest first."""

    def start(self, step: str, folder: str) -> int:
        if not (child := os.fork()):
            try:
                self._connection.close()
                pkgutil.resolve_name(step)(Path(folder))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        self._running.append(child)
        return child

    def wait(self, child: int, memory_bytes: int) -> int | None:
        """They share the limit. A proof begins before its build, so it is the first to go."""
        while child in self._running:
            if (ended := os.waitpid(child, os.WNOHANG))[0]:
                self._running.remove(child)
                return os.waitstatus_to_exitcode(ended[1])
            if select.select([self._connection], [], [], _POLL_SECONDS)[0]:
                self.end_all()
                os._exit(0)
            if _resident_bytes(self._running) > memory_bytes:
                self._end_oldest()
        return None

    def end_all(self) -> None:
        while self._running:
            self._end_oldest()

    def _end_oldest(self) -> None:
        child = self._running.pop(0)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _resident_bytes(children: list[int]) -> int:
    """What they inherited from this process counts once."""
    own, *theirs = (
        int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in ("self", *children)
    )
    pages = max(theirs) + sum(max(0, each - own) for each in sorted(theirs)[:-1])
    return pages * os.sysconf("SC_PAGE_SIZE")
