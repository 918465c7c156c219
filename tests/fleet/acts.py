"""The misbehaving tasks, as a whole engine takes them."""

import asyncio
import os
import uuid
from dataclasses import dataclass, field

import psutil

from graphkiln.store.digests import key_of
from tests.service.worker_tasks import Act


@dataclass(frozen=True)
class KeyedAct(Act):
    key: str = field(default_factory=lambda: key_of(act=uuid.uuid4().hex))

    def find(self, store):
        return None

    def run(self, store, progress):
        if self.action == "crash once" and not self.file.exists():
            self.file.touch()
            os.abort()
        return super().run(store, progress)


async def begun(engine, task, offer=None):
    """Returns the running call and its slot, which it learns from the task's progress."""
    stages = asyncio.Queue()
    call = asyncio.create_task(engine.run(task, stages.put_nowait, offer))
    call.add_done_callback(lambda _: stages.put_nowait(None))
    while not (stage := await stages.get() or str(call.result())).startswith(task.action):
        continue
    return call, psutil.Process(int(stage.split()[-1]))
