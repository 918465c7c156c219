"""A builder's loop. It runs in the Python of its TensorFlow, and needs nothing else there."""

import importlib
import json
import os
import select
import signal
import socket
import traceback
from pathlib import Path

BUILD_MODULE = "graphkiln.tf_bridge.entries"
_POLL_SECONDS = 0.005


def ask(connection: socket.socket, step: str, folder: Path, memory_bytes: int) -> int | None:
    """Returns the step's exit status, or None if it passed the limit of memory."""
    connection.sendall(json.dumps([step, str(folder), memory_bytes]).encode() + b"\n")
    with connection.makefile() as answers:
        if not (line := answers.readline()):
            raise EOFError
    status: int | None = json.loads(line)
    return status


def serve(connection: socket.socket) -> None:
    """Until the worker is gone. Each step is a function of BUILD_MODULE that takes a folder."""
    steps = importlib.import_module(BUILD_MODULE)
    for line in connection.makefile():
        step, folder, memory_bytes = json.loads(line)
        if not (child := os.fork()):
            try:
                getattr(steps, step)(Path(folder))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        connection.sendall(json.dumps(_wait(child, connection, memory_bytes)).encode() + b"\n")


def _wait(child: int, connection: socket.socket, memory_bytes: int) -> int | None:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        is_abandoned = select.select([connection], [], [], _POLL_SECONDS)[0]
        pages = int(Path(f"/proc/{child}/statm").read_text().split()[1])
        if is_abandoned or pages * os.sysconf("SC_PAGE_SIZE") > memory_bytes:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            if is_abandoned:
                os._exit(0)
            return None
    return os.waitstatus_to_exitcode(ended[1])
