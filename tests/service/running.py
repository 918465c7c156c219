"""Starts a real `graphkiln serve` and talks to it."""

import contextlib
import os
import re
import ssl
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from graphkiln_client.v1.kiln_pb2_grpc import KilnStub

COMMAND = [sys.executable, "-m", "graphkiln"]
PATIENCE_SECONDS = 200
"""Only a bound on a hang; no test depends on how long anything takes."""


@dataclass
class Server:
    http: str
    grpc: str
    cache_dir: Path
    process: subprocess.Popen
    rest: httpx.Client
    stub: KilnStub

    def post(self, body, **query):
        return self.rest.post("/v1/compilations", content=body, params=query)

    def compile(self, body, **query):
        response = self.post(body, **query)
        assert response.status_code in (200, 202), response.text
        return response.json()

    def state(self, compilation):
        return self.rest.get(f"/v1/compilations/{compilation['id']}").json()["state"]

    def metric(self, name, **labels):
        return sum_of_samples(self.rest.get("/metrics").text, name, labels)

    def workers(self):
        return workers_of(self.process)

    @contextlib.contextmanager
    def frozen_workers(self):
        """Keeps a job running for as long as a test needs."""
        workers = self.workers()
        for worker in workers:
            worker.suspend()
        try:
            yield
        finally:
            thaw(workers)

    def blob_path(self, digest, uploaded=False):
        """Where a worker puts the blob. An upload of the same bytes is another file."""
        table = "v1/uploads/blobs" if uploaded else "v1/blobs"
        return self.cache_dir / table / digest[:2] / digest


def sum_of_samples(exposition, name, labels):
    """Of those that have at least these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def workers_of(process):
    """Its grandchildren, since workers are forked by its fork server."""
    children = psutil.Process(process.pid).children()
    return [worker for child in children for worker in child.children() if is_alive(worker)]


def thaw(workers):
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()


def clean_environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRAPHKILN_")}
    return inherited | {name: str(value) for name, value in variables.items()}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("The condition never came true.")
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def running_server(cache_dir, *flags, token=None, ca=None, log=None, **variables):
    """Yields once a worker has loaded. Later flags win over the defaults here.

    `token` and `ca` are for talking to it, and `log` is an open file for its standard error.
    """
    defaults = ["--http-port", "0", "--grpc-port", "0", "--workers", "2", "--cache-dir", cache_dir]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(
                [*COMMAND, "serve", *defaults, *flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=clean_environment(**variables),
            )
        )
        stack.callback(_stop, process)
        line = process.stdout.readline()
        addresses = re.search(r"REST on (\S+) and gRPC on (\S+)", line)
        assert addresses, f"The server printed {line!r}."
        http, address = addresses.groups()
        rest = stack.enter_context(rest_client(http, token, ca))
        channel = stack.enter_context(channel_to(address, token, ca))
        eventually(lambda: rest.get("/readyz").is_success)
        yield Server(http, address, Path(cache_dir), process, rest, KilnStub(channel))


def rest_client(http, token=None, ca=None):
    return httpx.Client(
        base_url=http,
        timeout=PATIENCE_SECONDS,
        trust_env=False,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        verify=ssl.create_default_context(cafile=ca) if ca else True,
    )


def channel_to(address, token=None, ca=None):
    options = [("grpc.max_receive_message_length", -1)]
    if ca:
        credentials = grpc.ssl_channel_credentials(Path(ca).read_bytes())
        channel = grpc.secure_channel(address, credentials, options)
    else:
        channel = grpc.insecure_channel(address, options)
    return grpc.intercept_channel(channel, _Bearer(token)) if token else channel


class _Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
):
    def __init__(self, token):
        self._header = "authorization", f"Bearer {token}"

    def intercept_unary_unary(self, continuation, details, request):
        metadata = [*(details.metadata or ()), self._header]
        return continuation(details._replace(metadata=metadata), request)

    intercept_unary_stream = intercept_stream_unary = intercept_unary_unary


def _stop(process):
    process.terminate()
    try:
        process.wait(60)
    finally:
        process.kill()
