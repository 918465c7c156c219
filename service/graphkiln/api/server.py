"""Runs both protocols in one event loop until a signal stops them."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator

import grpc
import uvicorn
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import ProcessCollector

from graphkiln.api import rest, rpc
from graphkiln.api.metrics import CallMetrics
from graphkiln.api.reflection import enable_reflection
from graphkiln.api.service import MAX_MESSAGE_BYTES, Service
from graphkiln.api.settings import Settings
from graphkiln.jobs.failures import JobError
from graphkiln_client.v1.kiln_pb2_grpc import add_KilnServicer_to_server

_GRACE_SECONDS = 20
_READINESS_POLL_SECONDS = 0.1
_GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a second server shares the port without a word.
    ("grpc.so_reuseport", 0),
)


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handlers end the process before gRPC has drained."""
        yield


async def serve(settings: Settings, announce: Callable[[str, str], None]) -> None:
    """Calls `announce` with the REST and gRPC addresses once both accept connections."""
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    service = Service(settings)
    ProcessCollector(namespace="graphkiln", registry=service.registry)
    metrics = CallMetrics(service.registry)
    health_service = health.aio.HealthServicer()
    await _set_health(health_service, serving=False)
    grpc_server = _grpc_server(rpc.Servicer(service, metrics), health_service)
    http_server = _HttpServer(
        uvicorn.Config(
            rest.create_app(service, metrics),
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
    listener = _listen(settings.host, settings.http_port)
    host, http_port = listener.getsockname()[:2]
    grpc_port = _bind_grpc(grpc_server, host, settings.grpc_port)

    async with contextlib.aclosing(service), asyncio.TaskGroup() as group:
        group.create_task(service.warm_up())
        group.create_task(http_server.serve([listener]))
        readiness = group.create_task(_report_readiness(service, health_service))
        await grpc_server.start()
        announce(_address(host, http_port), _address(host, grpc_port))
        await stopping.wait()
        readiness.cancel()
        await health_service.enter_graceful_shutdown()
        http_server.should_exit = True
        await grpc_server.stop(_GRACE_SECONDS)


def _grpc_server(
    servicer: rpc.Servicer, health_service: "health.aio.HealthServicer"
) -> grpc.aio.Server:
    server = grpc.aio.server(options=_GRPC_OPTIONS)
    add_KilnServicer_to_server(servicer, server)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    enable_reflection([rpc.DESCRIPTOR.full_name, health.SERVICE_NAME], server)
    return server


async def _report_readiness(service: Service, health_service: "health.aio.HealthServicer") -> None:
    while not service.ready:
        await asyncio.sleep(_READINESS_POLL_SECONDS)
    await _set_health(health_service, serving=True)


async def _set_health(health_service: "health.aio.HealthServicer", serving: bool) -> None:
    statuses = health_pb2.HealthCheckResponse
    for name in (health.OVERALL_HEALTH, rpc.DESCRIPTOR.full_name):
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


def _bind_grpc(server: grpc.aio.Server, host: str, port: int) -> int:
    address = _address(host, port)
    try:
        return server.add_insecure_port(address)
    except RuntimeError as error:
        raise JobError(
            "UNAVAILABLE", f"Cannot listen for gRPC on {address}; is the port in use?"
        ) from error


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
