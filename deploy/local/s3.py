"""Starts a real S3 server, SeaweedFS, on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from deploy.store_identities import identities

BUCKET = "kiln"
PREFIX = "cache"
_PATIENCE_SECONDS = 180


class S3:
    url = f"s3://{BUCKET}/{PREFIX}"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._ports = _free_ports(8)
        self.endpoint = f"http://127.0.0.1:{self._ports[0]}"
        self.environment = self._variables("worker")
        """May do anything."""
        self.front_environment = self._variables("front")
        """May read everything, and write only uploads."""
        self.process: subprocess.Popen[bytes] | None = None

    def objects(self) -> S3Store:
        """The store's objects, by their paths under `v1/`."""
        return S3Store(
            BUCKET,
            prefix=f"{PREFIX}/v1",
            endpoint=self.endpoint,
            access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True, "timeout": "10s"},
            retry_config={"max_retries": 0},
        )

    def start(self) -> None:
        """Also after `kill`, with the same data and address."""
        self.folder.mkdir(parents=True, exist_ok=True)
        keys = {name: (name, f"{name}-secret") for name in ("worker", "front")}
        config = self.folder / "identities.json"
        config.write_text(json.dumps(identities(f"{BUCKET}/{PREFIX}", keys)))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in parts]
        command = [
            *("weed", "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=2048", "-volume.max=200"),
            *("-master.electionTimeout=1s", "-volume.minFreeSpace=0"),
            *("-s3", f"-s3.config={config}", "-s3.port.iceberg=0", "-s3.ip.bind=127.0.0.1"),
            *(f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)),
        ]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        # One volume is enough, and quicker to make than seven.
        inherited["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=inherited, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._works():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError((self.folder / "log").read_text()[-3000:])
            time.sleep(0.2)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Connections open, and nothing answers."""
        assert self.process is not None
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _works(self) -> bool:
        try:
            # A folder of the filer's is a bucket.
            filer = f"http://127.0.0.1:{self._ports[3]}"
            httpx.post(f"{filer}/buckets/{BUCKET}/", trust_env=False)
            objects = self.objects()
            # For its first 15 s, a new server takes one write and stalls the next.
            for _ in range(2):
                objects.put("probe", b"probe" * 1000)
            objects.delete("probe")
        except (httpx.HTTPError, BaseError, OSError):
            return False
        return True

    def _variables(self, identity: str) -> dict[str, str]:
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": identity,
            "AWS_SECRET_ACCESS_KEY": f"{identity}-secret",
        }


@contextlib.contextmanager
def running_s3(folder: Path) -> Iterator[S3]:
    s3 = S3(folder)
    try:
        s3.start()
        yield s3
    finally:
        s3.kill()


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
