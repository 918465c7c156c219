"""Tasks that misbehave for real, in a module that a worker can import."""

import asyncio
import ctypes
import os
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from graphkiln.errors import InvalidInput
from graphkiln.tasks.task import Task


@dataclass(frozen=True)
class Act(Task):
    kind = "compile"

    action: str
    file: Path | None = None
    unique: str = field(default_factory=lambda: uuid.uuid4().hex)

    def key_parts(self):
        return {"act": self.unique}

    def find(self, store):
        return None

    def run(self, store, progress):
        progress(f"{self.action} in {os.getpid()}")
        match self.action:
            case "segfault":
                ctypes.string_at(0)
            case "abort":
                os.abort()
            case "crash once" if not self.file.exists():
                self.file.touch()
                os.abort()
            case "exit":
                os._exit(3)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "hang":
                hang_holding_the_gil()
            case "hang with a child":
                child = subprocess.Popen(["sleep", "600"])
                progress(f"{os.getpid()} {child.pid}")
                hang_holding_the_gil()
            case "hoard":
                hoard = b"x" * (2 << 30)
                time.sleep(len(hoard))
            case "ask too much":
                bytes(1 << 60)
            case "refuse":
                raise InvalidInput("No " + "é" * 10_000)
            case "bug":
                raise KeyError("oops")
            case "wait":
                while not self.file.exists():
                    time.sleep(0.01)
        return str(os.getpid()).encode()


def hang_holding_the_gil():
    ctypes.PyDLL(None).sleep(600)


async def begun(runner, task, *offer):
    """Returns the running call and its process, which it learns from the task's progress."""
    stages = asyncio.Queue()
    call = asyncio.create_task(runner.run(task, stages.put_nowait, *offer))
    call.add_done_callback(lambda _: stages.put_nowait(None))
    while not (stage := await stages.get() or str(call.result())).startswith(task.action):
        continue
    return call, psutil.Process(int(stage.split()[-1]))
