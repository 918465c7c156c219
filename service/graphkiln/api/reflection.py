"""gRPC's reflection service, by which grpcurl learns the API."""

from collections.abc import Sequence
from typing import Any, cast

import grpc
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha import reflection


class _PoolThatFindsMethods:
    """protobuf's own pool does not count a method among a file's symbols, and grpcurl does."""

    def __getattr__(self, name: str) -> Any:
        return getattr(descriptor_pool.Default(), name)

    def FindFileContainingSymbol(self, symbol: str) -> Any:
        pool: Any = descriptor_pool.Default()
        try:
            return pool.FindFileContainingSymbol(symbol)
        except KeyError:
            return pool.FindMethodByName(symbol).containing_service.file


def enable_reflection(services: Sequence[str], server: grpc.aio.Server) -> None:
    pool = cast(descriptor_pool.DescriptorPool, _PoolThatFindsMethods())
    reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], server, pool)
