"""What the scheduler's process and a worker's have in common."""

import asyncio
import signal

WILDCARDS = ("0.0.0.0", "::")


def stop_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping
