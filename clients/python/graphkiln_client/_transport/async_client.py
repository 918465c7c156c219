"""The asyncio client."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from google.protobuf.message import Message

from graphkiln_client._errors import KilnError
from graphkiln_client._transport.connection import Operation
from graphkiln_client._transport.endpoint import CaFile, Endpoint
from graphkiln_client._transport.requests import Requests
from graphkiln_client.v1 import kiln_pb2

_Result = TypeVar("_Result")

_MOST_IN_FLIGHT = 64


class AsyncClient:
    """`Client` with coroutines for methods. Cancelling one withdraws its request."""

    def __init__(
        self,
        server: str | None = None,
        *,
        timeout: float = 300.0,
        cache: bool = True,
        token: str | None = None,
        ca: CaFile | None = None,
        tls: bool | None = None,
    ) -> None:
        self._requests = Requests(Endpoint.of(server, token, ca, tls), timeout, cache)
        # Hashing and the disk would block the loop, and long compiles would fill its own executor.
        self._threads = ThreadPoolExecutor(_MOST_IN_FLIGHT, "graphkiln-client")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connection, which cancels the requests in flight."""
        self._threads.shutdown(wait=False)
        await asyncio.to_thread(self._requests.close)

    async def compile(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        job: kiln_pb2.Job | None = None,
        debug_info: Callable[[], bytes] | None = None,
        hint: str = "",
        label: str = "",
    ) -> kiln_pb2.Compilation:
        """As `Client.compile`. `debug_info` is called on another thread."""
        request = graph, options, job, debug_info, hint, label
        return await self._run(self._requests.compile, self._requests.timeout, *request)

    async def specialize(self, request: kiln_pb2.SpecializeRequest) -> kiln_pb2.SpecializeResponse:
        """As `Client.specialize`."""
        return await self._run(self._requests.specialize, self._requests.timeout, request)

    async def inspect(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        constants: Sequence[str] = (),
        stages: Sequence[str] = (),
    ) -> kiln_pb2.InspectFunctionResponse:
        """As `Client.inspect`."""
        return await self._run(
            self._requests.inspect, self._requests.timeout, graph, options, constants, stages
        )

    async def extract(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        name: str = "",
    ) -> kiln_pb2.ExtractFunctionResponse:
        """As `Client.extract`."""
        return await self._run(self._requests.extract, self._requests.timeout, graph, options, name)

    async def blob(self, digest: str) -> bytes:
        """As `Client.blob`."""
        return await self._run(self._requests.blob, self._requests.timeout, digest)

    async def targets(self) -> list[kiln_pb2.Target]:
        """As `Client.targets`."""
        return await self._run(self._requests.targets, self._requests.timeout)

    async def passes(self) -> kiln_pb2.ListPassesResponse:
        """As `Client.passes`."""
        return await self._run(self._requests.passes, self._requests.timeout)

    async def recall(self, hint: str) -> list[kiln_pb2.Artifact]:
        """As `Client.recall`."""
        return await self._run(self._requests.recall, self._requests.recall_timeout, hint)

    async def _run(self, method: Callable[..., _Result], timeout: float, *args: object) -> _Result:
        operation = Operation(timeout)
        try:
            running = self._threads.submit(method, operation, *args)
        except RuntimeError:
            raise KilnError("The client is closed.", "CANCELLED") from None
        try:
            return await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            operation.cancel()
            raise
