"""The code that runs inside a worker process."""

import contextlib
import ctypes
import fcntl
import importlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphkiln import logs
from graphkiln.entries import builders
from graphkiln.entries.fork_server import STEP_MODULES
from graphkiln.errors import JobError
from graphkiln.machine.installations import Installation
from graphkiln.store.store import Place, Store
from graphkiln.tasks.failures import describe
from graphkiln.tasks.task import Task

TASK_MODULES = tuple(f"graphkiln.tasks.{each}" for each in ("compile", "inspect", "rewrite"))
COMPILER_MODULES = ("graphkiln.compiler.xla", "graphkiln.proofs.plans", *TASK_MODULES)
"""What a warm worker has already imported, if it only compiles and so needs no TensorFlow."""
ALL_MODULES = ("graphkiln.rewrite", *COMPILER_MODULES, *STEP_MODULES)
LOG_FORMAT_VARIABLE = "GRAPHKILN_LOG_FORMAT"
"""Where it is set, even to nothing, a worker logs as its server does."""

_stage: "ctypes.Array[ctypes.c_char]"


@dataclass
class Outcome:
    result: bytes | JobError = b""
    bytes_written: int = 0
    damaged_entries: int = 0

    def note_damage(self) -> None:
        self.damaged_entries += 1


def initialize(stage: "ctypes.Array[ctypes.c_char]", environment: Mapping[str, str]) -> None:
    """`stage` is memory shared with the server: unlike a pipe, it cannot block or be cut off."""
    global _stage
    _stage = stage
    os.environ.update(environment)
    if LOG_FORMAT_VARIABLE in os.environ:
        logs.configure(os.environ[LOG_FORMAT_VARIABLE])
    # A group of its own, so that one signal also ends the assembler that XLA may have started.
    os.setsid()
    _die_with_server()
    with contextlib.suppress(OSError):
        # When the machine runs out of memory, the kernel should take a worker, not the server.
        Path("/proc/self/oom_score_adj").write_text("1000")


def load(
    modules: Sequence[str],
    warm_up: Callable[[], None] | None,
    installations: Sequence[Installation],
    limits: builders.Limits,
) -> int:
    """Returns the process id. It imports again because the fork server hides a failed import."""
    for module in modules:
        importlib.import_module(module)
    builders.start(installations, limits)
    if warm_up is not None:
        warm_up()
    return os.getpid()


def run(task: Task, place: Place, request_id: str) -> Outcome:
    logs.request_id.set(request_id)
    outcome = Outcome()
    store = None
    try:
        store = Store(place)
        store.on_damage = outcome.note_damage
        outcome.result = task.run(store.for_tenant(task.tenant), _report)
    except Exception as error:
        # Unpickling the error itself would import its module, and so TensorFlow, in the server.
        described = describe(error)
        outcome.result = JobError(described.code, described.message)
    outcome.bytes_written = store.bytes_written if store else 0
    return outcome


def _report(stage: str) -> None:
    _stage.value = stage.encode(errors="replace")[: len(_stage) - 1]


def _die_with_server() -> None:
    """Has the kernel kill this group when the server's end of a pipe closes.

    A watching thread would not do: native code that holds the GIL keeps it from running.
    """
    server = multiprocessing.parent_process()
    assert server is not None
    pipe = server.sentinel
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    if not server.is_alive():
        os._exit(1)
