"""One worker process, as the server sees it."""

import asyncio
import contextlib
import ctypes
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import forkserver, resource_tracker
from multiprocessing.context import ForkServerContext
from pathlib import Path

import psutil
from pebble import ProcessExpired, ProcessPool

from graphkiln import logs
from graphkiln.entries import builders
from graphkiln.errors import JobError, how_it_ended
from graphkiln.machine.installations import Installation
from graphkiln.settings import Limits
from graphkiln.store.store import Place
from graphkiln.tasks.compile import GPU_MEMORY_VARIABLE
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers import process_main

_POLL_SECONDS = 0.05
_STAGE_BYTES = 256
_CODES = {
    "crash": "INTERNAL",
    "timeout": "DEADLINE_EXCEEDED",
    "memory": "RESOURCE_EXHAUSTED",
    "lost": "UNAVAILABLE",
}
FAULT_CAUSES = tuple(_CODES)


class WorkerFault(JobError):
    """The worker is of no more use. If the cause is `lost`, it died before it took the task."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(_CODES[cause], message)
        self.cause = cause


class Worker:
    """Has a pool to itself, because a process that dies while idle breaks its whole pebble pool."""

    def __init__(
        self,
        preload: Sequence[str],
        place: Place,
        limits: Limits,
        warm_up: Callable[[], None] | None,
        gpu: str = "",
        installations: Sequence[Installation] = (),
    ) -> None:
        """Blocks until the process has imported `preload` and run `warm_up`. `gpu` is a UUID."""
        self._place = place
        self._limits = limits
        self._scratch = tempfile.mkdtemp(prefix="graphkiln-gpu-") if gpu else None
        environment = {"CUDA_VISIBLE_DEVICES": gpu}
        if self._scratch:
            environment["TMPDIR"] = self._scratch
            environment[GPU_MEMORY_VARIABLE] = str(limits.gpu_memory_fraction)
        # CUDA does not survive a fork, and the fork server has TensorFlow loaded.
        context = multiprocessing.get_context("spawn") if gpu else _fork_server(preload)
        self._stage = context.RawArray(ctypes.c_char, _STAGE_BYTES)
        self._pool = ProcessPool(
            1,
            initializer=process_main.initialize,
            initargs=(self._stage, environment),
            context=context,
        )
        loading = (
            preload,
            warm_up,
            installations,
            builders.Limits(limits.memory_bytes, limits.task_seconds),
        )
        try:
            self._process = psutil.Process(self._pool.schedule(process_main.load, loading).result())
        except Exception as error:
            self._pool.stop()  # type: ignore[no-untyped-call]
            self._clean_up()
            raise JobError("UNAVAILABLE", f"A worker could not start: {error!r}") from error

    def resident_bytes(self) -> int:
        try:
            return self._process.memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    async def run(self, task: Task, progress: Progress) -> process_main.Outcome:
        """After any exception, cancellation included, the caller has to `stop` this worker."""
        self._stage.value = b""
        try:
            arguments = (task, self._place, logs.request_id.get())
            scheduled = self._pool.schedule(process_main.run, arguments)
        except RuntimeError as error:
            raise WorkerFault("lost", "The worker died while idle.") from error
        outcome = asyncio.wrap_future(scheduled)
        try:
            await self._supervise(task, outcome, progress)
            return outcome.result()
        except BrokenProcessPool as error:
            raise WorkerFault("lost", "The worker died while idle.") from error
        except ProcessExpired as error:
            raise WorkerFault(
                "crash", f"The worker {how_it_ended(error.exitcode)} during the {task.kind} step."
            ) from error
        finally:
            outcome.cancel()

    def stop(self) -> None:
        """Blocks until the process is gone."""
        self._pool.stop()  # type: ignore[no-untyped-call]
        if self._process.is_running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._clean_up()
        for left in Path(tempfile.gettempdir()).glob(
            builders.scratch_prefix(self._process.pid) + "*"
        ):
            shutil.rmtree(left, ignore_errors=True)

    def _clean_up(self) -> None:
        self._pool.join()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    async def _supervise(
        self, task: Task, outcome: asyncio.Future[process_main.Outcome], progress: Progress
    ) -> None:
        # Not pebble's timeout: that starts only when the worker answers, and a hung one never does.
        deadline = time.monotonic() + self._limits.task_seconds
        reported = b""
        while True:
            await asyncio.wait([outcome], timeout=_POLL_SECONDS)
            if outcome.done():
                return
            if time.monotonic() > deadline:
                raise WorkerFault(
                    "timeout",
                    f"The {task.kind} step passed the limit of {self._limits.task_seconds:g} s "
                    "(the server's --task-timeout).",
                )
            if self.resident_bytes() > self._limits.memory_bytes:
                raise WorkerFault(
                    "memory",
                    f"The {task.kind} step passed the limit of {self._limits.memory_bytes >> 20} "
                    "MiB of memory (the server's --worker-memory).",
                )
            if (stage := self._stage.value) != reported:
                reported = stage
                progress(stage.decode(errors="replace"))


def _fork_server(preload: Sequence[str]) -> ForkServerContext:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["graphkiln.workers.environment", *preload, process_main.__name__]
    )
    # It inherits this thread's mask, so Ctrl-C cannot raise in the middle of its imports.
    # The tracker goes first because starting it clears the mask.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return context
