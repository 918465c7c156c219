"""A front end's resident memory under each kind of traffic, with SeaweedFS as its store.

Run it from the repository's root: `uv run python -m benchmarks.front_memory`.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from deploy.local.parts import Part
from deploy.local.s3 import running_s3
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.kiln_pb2_grpc import KilnStub
from tests.service.running import channel_to, eventually, rest_client

MIB = 1 << 20
CALLERS = 8
ROUNDS = 4
REST_SECONDS = 1.5
MOST_GROWTH_MIB = 32
GRAPH = Path("examples/graph.pbtxt").read_bytes()


class Traffic:
    def __init__(self, rest: httpx.Client, stub: KilnStub) -> None:
        self._rest, self._stub = rest, stub

    def blob(self, size: int) -> None:
        """Uploads new bytes by gRPC, and downloads them by REST."""
        content = os.urandom(min(size, MIB))
        chunks = [pb.UploadBlobRequest(chunk=content)] * -(-size // MIB)
        digest = self._stub.UploadBlob(iter(chunks)).digest
        self._rest.get(f"/v1/blobs/{digest}").raise_for_status()

    def compile(self, comment: str = "") -> None:
        query = {"fetch": "scores", "policy": "all"}
        graph = GRAPH + f"# {comment}\n".encode()
        self._rest.post("/v1/compilations", content=graph, params=query).raise_for_status()

    def kinds(self) -> dict[str, tuple[int, Callable[[], None]]]:
        """The calls in a round, and the call."""
        return {
            "Hits": (500, self.compile),
            "Misses": (150, lambda: self.compile(os.urandom(8).hex())),
            "Blobs of 10 KiB": (200, lambda: self.blob(10 << 10)),
            "Blobs of 3 MiB": (24, lambda: self.blob(3 * MIB)),
            "Blobs of 24 MiB": (8, lambda: self.blob(24 * MIB)),
        }


@contextlib.contextmanager
def front_end(folder: Path) -> Iterator[Part]:
    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(running_s3(folder / "s3"))

        def start(command: str, flags: list[str], variables: dict[str, str]) -> Part:
            part = Part(command, flags, variables, folder / f"{command}.log").start()
            stack.callback(part.kill)
            return part.listening()

        address = start("scheduler", [], {}).address
        fleet = [f"--scheduler={address}", f"--store={s3.url}", f"--cache-dir={folder}"]
        start("worker", [*fleet, "--workers=1", "--target=cpu", "--gpus=none"], s3.environment)
        yield start("serve", fleet, s3.front_environment)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        front_end(Path(folder)) as front,
        rest_client(front.http) as rest,
        channel_to(front.address) as channel,
        ThreadPoolExecutor(CALLERS) as callers,
    ):
        process, traffic = psutil.Process(front.process.pid), Traffic(rest, KilnStub(channel))
        eventually(lambda: rest.get("/readyz").is_success)
        traffic.compile()
        sizes = [start := process.memory_info().rss // MIB]
        print(f"It starts at {start} MiB.\n")
        print("| Traffic | Calls in a round | MiB after each round | Seconds |\n|---|---|---|---|")
        for name, (count, call) in traffic.kinds().items():
            started = time.monotonic()
            for _ in range(ROUNDS):
                for each in [callers.submit(call) for _ in range(count)]:
                    each.result()
                time.sleep(REST_SECONDS)
                sizes.append(process.memory_info().rss // MIB)
            after, seconds = ", ".join(map(str, sizes[-ROUNDS:])), time.monotonic() - started
            print(f"| {name} | {count} | {after} | {seconds:.0f} |", flush=True)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
        print(f"\nIts peak, with {CALLERS} callers at once, was {peak} MiB.")
    if max(sizes) - start > MOST_GROWTH_MIB:
        sys.exit(f"It grew by more than {MOST_GROWTH_MIB} MiB.")


if __name__ == "__main__":
    main()
