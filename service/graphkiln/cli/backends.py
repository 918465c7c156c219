"""The two places where a command's work is done: a server, or this process."""

import asyncio
import contextlib
import functools
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from graphkiln.cli.server_flags import Server
from graphkiln.compiler.targets import NO_TARGET
from graphkiln.errors import JobError
from graphkiln.options import Options
from graphkiln.service.messages import (
    extras_from,
    listed_passes,
    options_message,
    targets_from,
)
from graphkiln.service.request_checks import check_size
from graphkiln.service.service import Service, in_thread
from graphkiln.settings import MAX_INPUT_BYTES, Settings
from graphkiln.store.store import CHUNK_BYTES
from graphkiln.tasks.task import Progress
from graphkiln_client import Client
from graphkiln_client import KilnError as ClientError
from graphkiln_client.v1 import kiln_pb2 as pb


class Backend(Protocol):
    def compile(
        self,
        source: Path | bytes,
        options: Options,
        label: str,
        progress: Progress,
        job: pb.Job | None = None,
    ) -> pb.Compilation:
        """Returns the compilation once it has succeeded, or raises a KilnError.

        `label` names it in the list of compilations, and `job` describes its machine.
        """

    def inspect(
        self, source: Path, options: Options, constants: Sequence[str], stages: Sequence[str]
    ) -> pb.InspectFunctionResponse: ...

    def extract(self, source: Path, options: Options, name: str) -> pb.ExtractFunctionResponse: ...

    def read_blob(self, digest: str) -> bytes: ...

    def passes(self) -> pb.ListPassesResponse: ...


def open_backend(server: Server | None) -> contextlib.AbstractContextManager[Backend]:
    return _in_process() if server is None else _remote(server)


@contextlib.contextmanager
def _in_process() -> Iterator[Backend]:
    with asyncio.Runner() as runner:
        service = Service(Settings.load(scheduler=""))
        try:
            yield _InProcess(service, runner)
        finally:
            runner.run(service.aclose())


@contextlib.contextmanager
def _remote(server: Server) -> Iterator[Backend]:
    # No local cache: a command that names a server wants that server's answer.
    with (
        _as_job_errors(),
        Client(
            server.address,
            timeout=math.inf,
            cache=False,
            token=server.token,
            ca=server.ca,
            tls=server.tls,
        ) as client,
    ):
        yield _Remote(client)


class _InProcess:
    def __init__(self, service: Service, runner: asyncio.Runner) -> None:
        self._service = service
        self._runner = runner

    def compile(
        self,
        source: Path | bytes,
        options: Options,
        label: str,
        progress: Progress,
        job: pb.Job | None = None,
    ) -> pb.Compilation:
        compilation = self._runner.run(self._compile(source, options, label, progress, job))
        if compilation.state != "succeeded" and not compilation.mismatch:
            raise JobError(compilation.error.code, compilation.error.message)
        return compilation

    def inspect(
        self, source: Path, options: Options, constants: Sequence[str], stages: Sequence[str]
    ) -> pb.InspectFunctionResponse:
        request = pb.InspectFunctionRequest(
            options=options_message(options), constants=constants, stages=stages
        )
        digest = self._runner.run(self._upload(source))
        return self._runner.run(self._service.inspect(digest, request))

    def extract(self, source: Path, options: Options, name: str) -> pb.ExtractFunctionResponse:
        request = pb.ExtractFunctionRequest(options=options_message(options), name=name)
        digest = self._runner.run(self._upload(source))
        return self._runner.run(self._service.extract(digest, request))

    def read_blob(self, digest: str) -> bytes:
        return self._runner.run(self._read_blob(digest))

    def passes(self) -> pb.ListPassesResponse:
        return listed_passes()

    async def _compile(
        self,
        source: Path | bytes,
        options: Options,
        label: str,
        progress: Progress,
        job: pb.Job | None,
    ) -> pb.Compilation:
        named, offered = options.targets or [NO_TARGET], self._service.target_names
        targets = targets_from(named, options.executables, offered)
        checked = replace(options, targets=targets, artifacts=extras_from(options.artifacts))
        digest = await self._upload(source)
        submit = functools.partial(self._service.compile, digest, checked, job=job, label=label)
        compilation = await submit(background=True)
        if compilation.mismatch:
            return compilation
        if not compilation.cached:
            updates = self._service.compilations.watch(compilation.id)
            async for compilation in updates:
                progress(compilation.stage)
        # A server would replace executables behind its answer, but this process is about to end.
        if await self._service.executables.finish_replacing() and not compilation.failures:
            compilation = await submit(background=False)
            compilation.cached = False
        return compilation

    async def _upload(self, source: Path | bytes) -> str:
        check_size(_size(source), self._service.max_input_bytes)
        return await self._service.upload(in_thread(_chunks(source)), expected_bytes=_size(source))

    async def _read_blob(self, digest: str) -> bytes:
        _, chunks = await self._service.download(digest)
        return b"".join([chunk async for chunk in chunks])


class _Remote:
    def __init__(self, client: Client) -> None:
        self._client = client

    def compile(
        self,
        source: Path | bytes,
        options: Options,
        label: str,
        progress: Progress,
        job: pb.Job | None = None,
    ) -> pb.Compilation:
        content = _content(source)
        progress("waiting for the server")
        # Here as well as around the backend, for a caller that adds to the error.
        with _as_job_errors():
            return self._client.compile(content, options_message(options), job=job, label=label)

    def inspect(
        self, source: Path, options: Options, constants: Sequence[str], stages: Sequence[str]
    ) -> pb.InspectFunctionResponse:
        return self._client.inspect(
            _content(source), options_message(options), constants=constants, stages=stages
        )

    def extract(self, source: Path, options: Options, name: str) -> pb.ExtractFunctionResponse:
        return self._client.extract(_content(source), options_message(options), name=name)

    def read_blob(self, digest: str) -> bytes:
        return self._client.blob(digest)

    def passes(self) -> pb.ListPassesResponse:
        return self._client.passes()


@contextlib.contextmanager
def _as_job_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise JobError(error.code, str(error)) from error


def _content(source: Path | bytes) -> bytes:
    check_size(_size(source), MAX_INPUT_BYTES)
    return source if isinstance(source, bytes) else source.read_bytes()


def _size(source: Path | bytes) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def _chunks(source: Path | bytes) -> Iterator[bytes]:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
