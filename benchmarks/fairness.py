"""One tenant's small compile, alone and while another tenant keeps the queue full of the like.

Run it from the repository's root: `uv run python -m benchmarks.fairness`. With SeaweedFS's `weed`
on PATH, it also measures a fleet.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fleet.running import running_fleet
from tests.service.graphs import layer
from tests.service.running import eventually, rest_client, running_server
from tests.trust.guarded import TOKENS, write_tokens

TARGET_RATIO = 3
BACKLOG = 100
QUIET, BUSY = TOKENS.values()

_sizes = itertools.count(8)


def send(client, **query):
    """A graph that no cache has seen."""
    query |= {"fetch": "y", "policy": "all"}
    return client.post("/v1/compilations", content=layer(16, rows=next(_sizes)), params=query)


def seconds_of(client, count):
    found = []
    for _ in range(count):
        started = time.perf_counter()
        send(client).raise_for_status()
        found.append(time.perf_counter() - started)
    return found


@contextlib.contextmanager
def full_queue(address):
    """Keeps BACKLOG requests waiting. Yields the count of those answered, by status."""
    done, answered = threading.Event(), Counter()

    def keep_sending():
        with rest_client(address, BUSY) as client:
            while not done.is_set():
                answered[send(client).raise_for_status().status_code] += 1

    with ThreadPoolExecutor(BACKLOG) as threads:
        senders = [threads.submit(keep_sending) for _ in range(BACKLOG)]
        try:
            # By then the queue holds rewrites and compiles in their lasting mix.
            eventually(lambda: answered.total() >= BACKLOG // 2)
            yield answered
        finally:
            done.set()
    for sender in senders:
        sender.result()


@contextlib.contextmanager
def one_machine(folder, workers):
    flags = "--workers", str(workers), "--tokens", write_tokens(folder)
    with (
        (folder / "log").open("w") as log,
        running_server(folder / "cache", *flags, log=log) as server,
    ):
        yield server.http, server.http


@contextlib.contextmanager
def fleet(folder):
    """Each tenant calls a front end of its own, so only Dask sees both."""
    with running_fleet(folder) as running:
        yield [each.http for each in running.fronts]


SETUPS = {
    "1 worker": lambda folder: one_machine(folder, 1),
    "2 workers": lambda folder: one_machine(folder, 2),
    **({"fleet": fleet} if shutil.which("weed") else {}),
}


def measure(setup, count):
    """Prints a row, and returns the ratio of the medians."""
    with (
        tempfile.TemporaryDirectory() as folder,
        SETUPS[setup](Path(folder)) as (quiet_address, busy_address),
        rest_client(quiet_address, QUIET) as quiet,
    ):
        seconds_of(quiet, 5)
        alone = seconds_of(quiet, count // 2)
        with full_queue(busy_address) as answered:
            before = answered.total()
            beside = seconds_of(quiet, count)
            others = answered.total() - before
        alone += seconds_of(quiet, count // 2)
    usual, shared = statistics.median(alone), statistics.median(beside)
    print(
        f"| {setup} | {usual:.2f} s | {shared:.2f} s | {shared / usual:.1f} | {max(beside):.2f} s "
        f"| {others} | {os.getloadavg()[0]:.1f} |",
        flush=True,
    )
    return shared / usual


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=30)
    parser.add_argument("--setup", choices=SETUPS, action="append")
    arguments = parser.parse_args()
    print("| Service | Alone | Beside a full queue | Ratio | Slowest | The other's | Load |")
    print("|---" * 7 + "|")
    ratios = [measure(each, arguments.requests) for each in arguments.setup or SETUPS]
    if max(ratios) > TARGET_RATIO:
        sys.exit("The target is missed.")


if __name__ == "__main__":
    main()
