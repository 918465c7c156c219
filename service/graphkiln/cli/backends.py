"""The two places where a command's work is done: a server, or this process."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import grpc

from graphkiln.api.messages import options_from, options_message
from graphkiln.api.service import Service, check_size, in_thread
from graphkiln.api.settings import MAX_INPUT_BYTES, Settings
from graphkiln.errors import InvalidInput, quoted
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.failures import JobError
from graphkiln.options import Options
from graphkiln.store.digests import digest_of, digest_of_file
from graphkiln.store.store import CHUNK_BYTES
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.kiln_pb2_grpc import KilnStub

_CANCEL_SECONDS = 2


class Backend(Protocol):
    def compile(self, file: Path, options: Options, progress: Progress) -> pb.Compilation:
        """Returns the compilation once it has ended, however it ended."""

    def read_blob(self, digest: str) -> bytes: ...


def open_backend(server: str | None) -> contextlib.AbstractContextManager[Backend]:
    return _in_process() if server is None else _remote(server)


@contextlib.contextmanager
def _in_process() -> Iterator[Backend]:
    with asyncio.Runner() as runner:
        service = Service(Settings.load())
        try:
            yield _InProcess(service, runner)
        finally:
            runner.run(service.aclose())


@contextlib.contextmanager
def _remote(server: str) -> Iterator[Backend]:
    if server.startswith(("http://", "https://")):
        raise InvalidInput(f"--server takes the gRPC address as HOST:PORT, not {quoted(server)}.")
    with grpc.insecure_channel(server, [("grpc.max_receive_message_length", -1)]) as channel:
        try:
            yield _Remote(KilnStub(channel))
        except grpc.RpcError as error:
            message = str(error.details())
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                message = f"The gRPC server at {quoted(server)} is unavailable: {message}"
            raise JobError(error.code().name, message) from error


class _InProcess:
    def __init__(self, service: Service, runner: asyncio.Runner) -> None:
        self._service = service
        self._runner = runner

    def compile(self, file: Path, options: Options, progress: Progress) -> pb.Compilation:
        return self._runner.run(self._compile(file, options, progress))

    def read_blob(self, digest: str) -> bytes:
        return self._runner.run(self._read_blob(digest))

    async def _compile(self, file: Path, options: Options, progress: Progress) -> pb.Compilation:
        checked = options_from(options_message(options))
        check_size(file.stat().st_size, self._service.max_input_bytes)
        digest = await self._service.upload(in_thread(_chunks(file)))
        compilation = await self._service.compile(digest, checked, background=True)
        if not compilation.cached:
            updates = self._service.compilations.watch(compilation.id)
            async for compilation in updates:
                progress(compilation.stage)
        return compilation

    async def _read_blob(self, digest: str) -> bytes:
        _, chunks = await self._service.download(digest)
        return b"".join([chunk async for chunk in chunks])


class _Remote:
    def __init__(self, stub: KilnStub) -> None:
        self._stub = stub

    def compile(self, file: Path, options: Options, progress: Progress) -> pb.Compilation:
        compilation = self._submit(file, options, progress)
        if compilation.cached:
            return compilation
        try:
            for update in self._stub.WatchCompilation(
                pb.WatchCompilationRequest(id=compilation.id)
            ):
                compilation = update.compilation
                progress(compilation.stage or "waiting for a worker")
        except KeyboardInterrupt:
            with contextlib.suppress(grpc.RpcError):
                request = pb.CancelCompilationRequest(id=compilation.id)
                self._stub.CancelCompilation(request, timeout=_CANCEL_SECONDS)
            raise
        return compilation

    def read_blob(self, digest: str) -> bytes:
        responses = self._stub.DownloadBlob(pb.DownloadBlobRequest(digest=digest))
        content = b"".join(response.chunk for response in responses)
        if digest_of(content) != digest:
            raise JobError("DATA_LOSS", f"The blob {digest} arrived damaged.")
        return content

    def _submit(self, file: Path, options: Options, progress: Progress) -> pb.Compilation:
        check_size(file.stat().st_size, MAX_INPUT_BYTES)
        request = pb.CompileRequest(options=options_message(options), background=True)
        # A pipe can be read only once, so it is uploaded without asking.
        if file.is_file():
            request.digest = digest_of_file(file)
            try:
                return self._stub.Compile(request).compilation
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise
        progress("uploading")
        upload = (pb.UploadBlobRequest(chunk=chunk) for chunk in _chunks(file))
        request.digest = self._stub.UploadBlob(upload).digest
        return self._stub.Compile(request).compilation


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(lambda: stream.read(CHUNK_BYTES), b"")
