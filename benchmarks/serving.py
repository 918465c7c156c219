"""Cache hits from one front end: their rate, their tail while all workers are busy, and memory.

Run it from the repository's root: `uv run python -m benchmarks.serving`. With SeaweedFS's `weed`
on PATH, it also measures a store in a bucket.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import psutil

from graphkiln.store.digests import digest_of
from graphkiln_client.v1 import kiln_pb2
from graphkiln_client.v1.kiln_pb2_grpc import KilnStub
from tests.fleet.s3 import running_s3
from tests.service.graphs import layer, node, two_clusters, unique
from tests.service.running import Server, eventually, running_server

TARGET_HITS_PER_SECOND = 1000
TARGET_P99_SECONDS = 0.05
TARGET_GROWTH_BYTES = 5 << 20
CONNECTIONS = 16
WORKERS = 2

GRAPH = two_clusters(64)
QUERY = {"fetch": "z", "policy": "all"}

Call = Callable[[], Awaitable[None]]
Connect = Callable[[Server, Callable[[], bytes]], contextlib.AbstractAsyncContextManager[Call]]


@contextlib.asynccontextmanager
async def over_rest(server: Server, graph: Callable[[], bytes]) -> AsyncIterator[Call]:
    """By a bare socket, since an HTTP library takes more of the machine than the server does."""
    address = urlsplit(server.http)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = (
        b"POST /v1/compilations?fetch=z&policy=all HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
    )

    async def call() -> None:
        body = graph()
        writer.write(b"%b%d\r\n\r\n%b" % (head, len(body), body))
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        answer = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        if not headers.startswith(b"http/1.1 200"):
            raise RuntimeError(answer)

    with contextlib.closing(writer):
        yield call


@contextlib.asynccontextmanager
async def over_grpc(server: Server, graph: Callable[[], bytes]) -> AsyncIterator[Call]:
    options = kiln_pb2.CompileOptions(fetches=["z"], policy="all")
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        stub = KilnStub(channel)

        async def call() -> None:
            await stub.Compile(kiln_pb2.CompileRequest(digest=digest_of(graph()), options=options))

        yield call


def latencies(
    server: Server,
    connect: Connect,
    count: int,
    graph: Callable[[], bytes] = lambda: GRAPH,
    connections: int = CONNECTIONS,
) -> list[float]:
    found: list[float] = []
    turns = iter(range(count))

    async def client() -> None:
        async with connect(server, graph) as call:
            for _ in turns:
                started = time.perf_counter()
                await call()
                found.append(time.perf_counter() - started)

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(connections)))

    asyncio.run(clients())
    return found


@contextlib.contextmanager
def busy_workers(server: Server) -> Iterator[None]:
    links = (node(f"n{i + 1}", "Tanh", f"n{i}" if i else "y") for i in range(30_000))
    chain = layer(8) + "".join(links).encode()
    begun = [server.compile(unique(chain), fetch="n30000", wait=False) for _ in range(4 * WORKERS)]
    eventually(lambda: server.metric("graphkiln_running_tasks") == WORKERS)
    yield
    if server.metric("graphkiln_running_tasks") < WORKERS:
        raise RuntimeError("The workers ran out of work.")
    for each in begun:
        server.rest.delete(f"/v1/compilations/{each['id']}", params={"claim": each["claim"]})


def measure(server: Server, store: str, count: int) -> Iterator[tuple[str, str, bool]]:
    """Yields a measure's name, its figure, and whether that meets the target."""
    process = psutil.Process(server.process.pid)
    protocols: dict[str, Connect] = {"REST": over_rest, "gRPC": over_grpc}
    server.compile(GRAPH, **QUERY)

    def rate(name: str, connect: Connect, graph: Callable[[], bytes]) -> tuple[str, str, bool]:
        cpu, started = sum(process.cpu_times()[:2]), time.perf_counter()
        latencies(server, connect, count, graph)
        per_second = count / (time.perf_counter() - started)
        cpu = (sum(process.cpu_times()[:2]) - cpu) / count
        figure = f"{per_second:,.0f} a second, {cpu * 1000:.2f} ms of CPU each"
        return f"{store}: {name}", figure, per_second >= TARGET_HITS_PER_SECOND

    def growth(name: str, before: int) -> tuple[str, str, bool]:
        grown = process.memory_info().rss - before
        figure = f"{before / 2**20:.0f} MiB, then {grown / 2**20:+.1f}"
        return f"{store}: memory over {name}", figure, grown < TARGET_GROWTH_BYTES

    for connect in protocols.values():
        latencies(server, connect, count // 10)
    before = process.memory_info().rss
    for name, connect in protocols.items():
        yield rate(f"hits by {name}", connect, lambda: GRAPH)
    yield growth(f"those {2 * count:,} hits", before)

    # Each graph is asked for twice, so that its result also enters the memory of recent ones.
    def distinct(requests: int) -> list[bytes]:
        graphs = [unique(GRAPH) for _ in range(requests // 2)]
        for _ in range(2):
            latencies(server, over_rest, len(graphs), iter(graphs).__next__)
        return graphs

    graphs = distinct(count // 4)
    before = process.memory_info().rss
    graphs += distinct(count)
    yield growth(f"{count:,} requests for {count // 2:,} new ids", before)
    name, figure, _ = rate("hits that read the store", over_rest, itertools.cycle(graphs).__next__)
    yield name, figure, True

    with busy_workers(server):
        for name, connect in protocols.items():
            found = latencies(server, connect, count // 5, connections=4)
            p99 = statistics.quantiles(found, n=100)[-1]
            figure = f"{p99 * 1000:.1f} ms"
            yield f"{store}: p99 by {name}, every worker busy", figure, p99 < TARGET_P99_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--store", choices=("disk", "S3"), action="append")
    arguments = parser.parse_args()
    met = []
    print("| Measure | Figure | Load average |\n|---|---|---|")
    for store in arguments.store or ["disk", *(["S3"] if shutil.which("weed") else [])]:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            flags, variables = ["--workers", str(WORKERS)], {}
            if store == "S3":
                s3 = stack.enter_context(running_s3(folder / "s3"))
                flags, variables = [*flags, "--store", s3.url], s3.environment
            log = stack.enter_context((folder / "log").open("w"))
            starting = running_server(folder / "cache", *flags, log=log, **variables)
            server = stack.enter_context(starting)
            for name, figure, good in measure(server, store, arguments.requests):
                met.append(good)
                mark = "" if good else " (missed)"
                print(f"| {name} | {figure}{mark} | {os.getloadavg()[0]:.1f} |", flush=True)
    if not all(met):
        sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
