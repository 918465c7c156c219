"""A task on its way through Dask, and what a worker does with it."""

import asyncio
import logging
import pickle
import time
from dataclasses import dataclass

from distributed import Reschedule, Worker, get_worker

from graphkiln import logs
from graphkiln.errors import JobError
from graphkiln.store.store import Store
from graphkiln.tasks.failures import describe
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.dask.resources import Resources
from graphkiln.workers.local_engine import LocalEngine

PROGRESS_TOPIC = "graphkiln-progress"
STARTED = ""
"""The first stage that a worker reports."""
RUNNER = "graphkiln"
"""The name of the `Runner` among a Dask worker's extensions."""
_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DaskTask:
    name: str
    """Its key in Dask, under which all front ends' copies are one."""
    task: Task
    need: str
    sender: str
    request_id: str
    sent_at: float


async def run_dask_task(pickled: bytes) -> bytes | JobError:
    """It arrives as bytes so that the scheduler, which may be of another build, need not read it.

    Only a front end makes them: a client's graph is a digest in the task.
    """
    worker = get_worker()
    runner: Runner = worker.extensions[RUNNER]
    return await runner.run(pickle.loads(pickled), worker)


class Runner:
    def __init__(self, engine: LocalEngine, store: Store, resources: Resources) -> None:
        self._engine = engine
        self._store = store
        self._offers = {resources.name(offer): offer for offer in (None, *engine.offers)}

    async def run(self, sent: DaskTask, worker: Worker) -> bytes | JobError:
        def report(stage: str) -> None:
            worker.log_event(PROGRESS_TOPIC, (sent.name, sent.sender, stage))

        report(STARTED)
        call = asyncio.create_task(self._find_or_run(sent, report))
        try:
            # Dask never stops a task. It only marks one that every front end has released.
            while worker.state.tasks[sent.name].state != "cancelled":
                await asyncio.wait([call], timeout=_POLL_SECONDS)
                if call.done():
                    return call.result()
        finally:
            call.cancel()
        # Not an error, which would reach whoever has asked for it again in the meantime.
        raise Reschedule

    async def _find_or_run(self, sent: DaskTask, progress: Progress) -> bytes | JobError:
        logs.request_id.set(sent.request_id)
        task = sent.task
        try:
            # Another front end's copy may have come and gone since this one's looked.
            if (
                found := await asyncio.to_thread(task.find, self._store.for_tenant(task.tenant))
            ) is not None:
                return found
            waited = max(time.time() - sent.sent_at, 0)
            return await self._engine.run(task, progress, self._offers[sent.need], waited=waited)
        except Exception as error:
            described = describe(error)
            _log.info("A %s task failed. %s", task.kind, described.message)
            return JobError(described.code, described.message)
