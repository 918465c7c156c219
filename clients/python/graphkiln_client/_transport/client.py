"""The blocking client."""

from collections.abc import Callable, Sequence
from typing import Self

from google.protobuf.message import Message

from graphkiln_client._transport.connection import Operation
from graphkiln_client._transport.endpoint import CaFile, Endpoint
from graphkiln_client._transport.requests import Requests
from graphkiln_client.v1 import kiln_pb2


class Client:
    """Talks to a graphkiln service, through a cache on the local disk. Threads may share it.

    `server` is a gRPC address: by default GRAPHKILN_SERVER, or else 127.0.0.1:8081. `timeout` is
    the seconds that one method may take, with its retries. Failures raise `KilnError`.

    `token` is a bearer token. `ca` is the PEM file of the authority that signed the service's
    certificate, and turns TLS on; `tls=True` alone trusts the public authorities. By default they
    are GRAPHKILN_TOKEN, GRAPHKILN_CA and GRAPHKILN_TLS.
    """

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection, which cancels the requests in flight."""
        self._requests.close()

    def compile(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        job: kiln_pb2.Job | None = None,
        debug_info: Callable[[], bytes] | None = None,
        hint: str = "",
        label: str = "",
    ) -> kiln_pb2.Compilation:
        """Rewrites and compiles a graph, and returns the compilation that succeeded.

        `debug_info` gives a serialized GraphDebugInfo, and is called only if the graph has to be
        sent. `hint` names the result for `recall`. `label` names it in the service's list of
        compilations, in up to 256 characters; by default it is the function's name.
        """
        operation = self._begin()
        return self._requests.compile(operation, graph, options, job, debug_info, hint, label)

    def specialize(self, request: kiln_pb2.SpecializeRequest) -> kiln_pb2.SpecializeResponse:
        """Compiles one cluster for exact shapes and constants."""
        return self._requests.specialize(self._begin(), request)

    def inspect(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        constants: Sequence[str] = (),
        stages: Sequence[str] = (),
    ) -> kiln_pb2.InspectFunctionResponse:
        """Returns one function's signature, whether it compiles whole, and its IR at `stages`.

        Each of `constants` is an argument's position and its value in JSON, such as `1=[4,-1]`.
        """
        operation = self._begin()
        return self._requests.inspect(operation, graph, options, constants, stages)

    def extract(
        self,
        graph: bytes | Message,
        options: kiln_pb2.CompileOptions | None = None,
        *,
        name: str = "",
    ) -> kiln_pb2.ExtractFunctionResponse:
        """Returns a function of the graph's library, or makes one called `name` of a subgraph."""
        return self._requests.extract(self._begin(), graph, options, name)

    def blob(self, digest: str) -> bytes:
        """Returns a graph or an artifact, checked against its digest.

        On NOT_FOUND, repeat the request whose result named it.
        """
        return self._requests.blob(self._begin(), digest)

    def targets(self) -> list[kiln_pb2.Target]:
        """Returns what the service's workers can compile for."""
        return self._requests.targets(self._begin())

    def passes(self) -> kiln_pb2.ListPassesResponse:
        """Returns the passes that a request may name, and those of each form."""
        return self._requests.passes(self._begin())

    def recall(self, hint: str) -> list[kiln_pb2.Artifact]:
        """Returns the executables last compiled under a hint, or none if that is not quick."""
        return self._requests.recall(self._begin().quick_part(), hint)

    def _begin(self) -> Operation:
        return Operation(self._requests.timeout)
