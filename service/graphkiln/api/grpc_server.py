"""The gRPC server, with its health and reflection services."""

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from graphkiln.api import grpc_service
from graphkiln.api.calls import Calls
from graphkiln.api.reflection import enable_reflection
from graphkiln.service.request_checks import MAX_MESSAGE_BYTES
from graphkiln_client.v1.kiln_pb2_grpc import add_KilnServicer_to_server

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a second server shares the port without a word.
    ("grpc.so_reuseport", 0),
)


def make(calls: Calls) -> tuple[grpc.aio.Server, "health.aio.HealthServicer"]:
    """It has no port yet."""
    interceptors = [grpc_service.TokenCheck(calls)] if calls.tokens else []
    server = grpc.aio.server(interceptors=interceptors, options=_OPTIONS)
    health_service = health.aio.HealthServicer()
    add_KilnServicer_to_server(grpc_service.Servicer(calls), server)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    enable_reflection([grpc_service.DESCRIPTOR.full_name, health.SERVICE_NAME], server)
    return server, health_service
