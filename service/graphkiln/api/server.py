"""Runs both protocols in one event loop until a signal stops them."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import uvicorn
from grpc_health.v1 import health, health_pb2

from graphkiln.api import grpc_server, grpc_service
from graphkiln.api.calls import Calls
from graphkiln.api.rest.app import create_app
from graphkiln.api.rest.http_protocol import BoundedHttp
from graphkiln.api.tls import Tls
from graphkiln.api.tokens import Tokens
from graphkiln.errors import InvalidInput, JobError, quoted
from graphkiln.machine.gpus import find_devices
from graphkiln.service.service import Service
from graphkiln.settings import Settings
from graphkiln.signals import stop_signal
from graphkiln.workers.metrics import register_process_metrics

_LAST_SECONDS = 1
"""After the drain. A health `Watch` or an idle TLS connection takes all the time it is given."""
_STORE_THREADS = 32
_POLL_SECONDS = 0.1


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handlers end the process before gRPC has drained."""
        yield


async def serve(settings: Settings, announce: Callable[[str, str], None]) -> None:
    """Calls `announce` with the REST and gRPC addresses once both accept connections."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_STORE_THREADS))
    stopping = stop_signal()

    check_settings(settings)
    tokens = Tokens.read(settings.tokens) if settings.tokens else None
    tls = (
        Tls.read(settings.tls_cert, settings.tls_key)
        if settings.tls_cert and settings.tls_key
        else None
    )
    service = Service(settings)
    gpus = (
        []
        if settings.scheduler
        else [each.uuid for each in find_devices(settings.gpus, settings.installations)]
    )
    register_process_metrics(service.registry, gpus)
    calls = Calls(service, tokens)
    rpc_server, health_service = grpc_server.make(calls)
    await _set_health(health_service, serving=False)
    http_server = _HttpServer(
        uvicorn.Config(
            create_app(calls, service.registry, settings),
            lifespan="off",
            http=BoundedHttp,
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_LAST_SECONDS,
            ssl_context_factory=(lambda *_: tls.for_rest) if tls else None,
        )
    )
    listener = _listen(settings.host, settings.http_port)
    host, http_port = listener.getsockname()[:2]
    grpc_port = _bind_grpc(rpc_server, _address(host, settings.grpc_port), tls)

    async with contextlib.aclosing(service), asyncio.TaskGroup() as group:
        warming = group.create_task(service.warm_up())
        group.create_task(http_server.serve([listener]))
        readiness = group.create_task(_report_readiness(calls, health_service))
        await rpc_server.start()
        announce(_address(host, http_port), _address(host, grpc_port))
        await stopping.wait()
        calls.draining = True
        warming.cancel()
        readiness.cancel()
        await health_service.enter_graceful_shutdown()
        await _drain(calls, http_server, settings.drain_seconds)
        http_server.should_exit = True
        await rpc_server.stop(_LAST_SECONDS)


def check_settings(settings: Settings) -> None:
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise InvalidInput("--tls-cert and --tls-key go together.")
    if not (settings.on_loopback or settings.tokens or settings.allow_anonymous):
        raise InvalidInput(
            f"Other machines can reach {quoted(settings.host)}. Give --tokens FILE, or "
            "--allow-anonymous to serve anyone who connects."
        )


async def _drain(calls: Calls, http_server: _HttpServer, seconds: float) -> None:
    """Waits for the work in flight, and for the REST answers that are still being sent."""
    deadline = time.monotonic() + seconds
    while (not calls.idle or http_server.server_state.tasks) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)


async def _report_readiness(calls: Calls, health_service: "health.aio.HealthServicer") -> None:
    reported = False
    while True:
        if calls.ready != reported:
            reported = not reported
            await _set_health(health_service, serving=reported)
        await asyncio.sleep(_POLL_SECONDS)


async def _set_health(health_service: "health.aio.HealthServicer", serving: bool) -> None:
    statuses = health_pb2.HealthCheckResponse
    for name in (health.OVERALL_HEALTH, grpc_service.DESCRIPTOR.full_name):
        await health_service.set(name, statuses.SERVING if serving else statuses.NOT_SERVING)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise JobError("UNAVAILABLE", f"Cannot listen for REST: {error.strerror}.") from error
    # Connections inherit it; without it, each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _bind_grpc(server: grpc.aio.Server, address: str, tls: Tls | None) -> int:
    try:
        if tls:
            return server.add_secure_port(address, tls.for_grpc)
        return server.add_insecure_port(address)
    except RuntimeError as error:
        raise JobError(
            "UNAVAILABLE", f"Cannot listen for gRPC on {address}; is the port in use?"
        ) from error


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
