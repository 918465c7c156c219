"""The service that a job starts for itself: gRPC on a socket file, for as long as it has jobs."""

import asyncio
import contextlib
import fcntl
import os
import sys
import threading
from pathlib import Path

from graphkiln.api import grpc_server
from graphkiln.api.calls import Calls
from graphkiln.cli.settings_flags import begin
from graphkiln.service.service import Service
from graphkiln.settings import Settings
from graphkiln.signals import stop_signal

_NICENESS = 5
"""The jobs' steps come first."""


async def serve(socket: Path, jobs: Path) -> None:
    # The jobs have the GPUs' memory.
    settings = begin(Settings, {"scheduler": "", "store": "", "gpus": "none", "workers": "2"})
    stopping, loop = stop_signal(), asyncio.get_running_loop()

    def wait_for_the_last_job() -> None:
        # The lock is never released, so a job that comes now waits, and then starts another.
        fcntl.flock(os.open(jobs, os.O_RDONLY), fcntl.LOCK_EX)
        loop.call_soon_threadsafe(stopping.set)

    threading.Thread(target=wait_for_the_last_job, daemon=True).start()
    async with contextlib.aclosing(Service(settings)) as service:
        server, _ = grpc_server.make(Calls(service, None))
        server.add_insecure_port(f"unix:{socket}")
        warming = asyncio.create_task(service.warm_up())
        await server.start()
        await stopping.wait()
        warming.cancel()
        await server.stop(None)


if __name__ == "__main__":
    os.nice(_NICENESS)
    asyncio.run(serve(*map(Path, sys.argv[1:])))
