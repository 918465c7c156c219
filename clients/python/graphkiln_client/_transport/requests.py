"""What each of the client's methods does, for both the blocking and the asyncio client."""

import copy
import functools
import importlib.metadata
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from google.protobuf.message import Message

from graphkiln_client._errors import KilnError, invalid
from graphkiln_client._transport.cache import DiskCache, default_directory, digest_of
from graphkiln_client._transport.connection import QUICK_SECONDS, Connection, Operation, Transient
from graphkiln_client._transport.endpoint import Endpoint
from graphkiln_client.v1 import kiln_pb2 as pb

_Result = TypeVar("_Result", pb.Compilation, pb.SpecializeResponse)
_AboutInput = pb.CompileRequest | pb.InspectFunctionRequest | pb.ExtractFunctionRequest

_CHUNK_BYTES = 1 << 20
_MAX_INLINE_BYTES = 16 << 20
_MAX_DEBUG_INFO_BYTES = 32 << 20
_DIGEST = re.compile("[0-9a-f]{64}")
_BUILD_TRUSTED_SECONDS = 60


class Requests:
    def __init__(self, endpoint: Endpoint, timeout: float, cache: bool) -> None:
        if not timeout > 0:
            raise invalid(f"The timeout has to be a positive number of seconds, not {timeout}.")
        self.timeout = timeout
        self.recall_timeout = min(timeout, QUICK_SECONDS)
        self._build: tuple[float, str | None] = -math.inf, None
        """When the service last said what its build is, or failed to."""
        self._connection = Connection(endpoint)
        self._cache = DiskCache(default_directory() if cache else None, token=endpoint.token)

    def without_cache(self) -> "Requests":
        """On the same connection."""
        other = copy.copy(self)
        other._cache = DiskCache(None)
        return other

    def close(self) -> None:
        self._connection.close()

    def compile(
        self,
        operation: Operation,
        graph: bytes | Message,
        options: pb.CompileOptions | None,
        job: pb.Job | None,
        debug_info: Callable[[], bytes] | None,
        hint: str,
        label: str,
    ) -> pb.Compilation:
        if hint:
            _check_digest("hint", hint)
        content = _serialized(graph)
        request = pb.CompileRequest(
            digest=digest_of(content), options=options or pb.CompileOptions(), job=job
        )
        key = _key(request)
        request.hint, request.label = hint, label
        request.background = operation.observer.leaves_work_running
        traces = functools.cache(debug_info or bytes)
        compilation = self._result(
            operation, key, pb.Compilation, lambda: self._send(operation, request, content, traces)
        )
        if traces.cache_info().currsize and traces() and not compilation.failures:
            self._cache.put_record(key, _without_stacks(compilation).SerializeToString())
        if hint:
            self._remember(hint, compilation)
        return compilation

    def specialize(
        self, operation: Operation, request: pb.SpecializeRequest
    ) -> pb.SpecializeResponse:
        _check_digest("function digest", request.function_digest)
        return self._result(
            operation,
            _key(request),
            pb.SpecializeResponse,
            lambda: self._specialize(operation, request),
        )

    def inspect(
        self,
        operation: Operation,
        graph: bytes | Message,
        options: pb.CompileOptions | None,
        constants: Sequence[str],
        stages: Sequence[str],
    ) -> pb.InspectFunctionResponse:
        request = pb.InspectFunctionRequest(options=options, constants=constants, stages=stages)
        answer = self._ask_about(operation, "InspectFunction", request, _serialized(graph))
        return cast(pb.InspectFunctionResponse, answer)

    def extract(
        self,
        operation: Operation,
        graph: bytes | Message,
        options: pb.CompileOptions | None,
        name: str,
    ) -> pb.ExtractFunctionResponse:
        request = pb.ExtractFunctionRequest(options=options, name=name)
        answer = self._ask_about(operation, "ExtractFunction", request, _serialized(graph))
        return cast(pb.ExtractFunctionResponse, answer)

    def blob(self, operation: Operation, digest: str) -> bytes:
        _check_digest("digest", digest)
        content = self._cache.blob(digest)
        if content is None:
            content = self._connection.retrying(
                operation, lambda: self._download(operation, digest)
            )
            self._cache.put_blob(digest, content)
        return content

    def targets(self, operation: Operation) -> list[pb.Target]:
        return self._connection.retrying(operation, lambda: self._targets(operation))

    def passes(self, operation: Operation) -> pb.ListPassesResponse:
        ask = functools.partial(
            self._connection.ask, operation, "ListPasses", pb.ListPassesRequest()
        )
        return cast(pb.ListPassesResponse, self._connection.retrying(operation, ask))

    def recall(self, operation: Operation, hint: str) -> list[pb.Artifact]:
        request = pb.RecallRequest(hint=hint)
        if (stored := self._cache.record(_key(request))) is not None:
            recalled = pb.RecallResponse.FromString(stored)
            if not self._is_out_of_date(operation, recalled.toolchain):
                return list(recalled.artifacts)
        try:
            return list(self._connection.ask(operation, "Recall", request).artifacts)
        except KilnError:
            return []

    def verdict(self, operation: Operation, key: str) -> pb.Verdict | None:
        """None also if the service cannot say at once."""
        request = pb.GetVerdictRequest(key=key)
        if (stored := self._cache.record(_key(request))) is not None:
            verdict = pb.Verdict.FromString(stored)
            if not self._is_out_of_date(operation, pb.Toolchain(build=verdict.build)):
                return verdict
        try:
            answer = self._connection.ask(operation.quick_part(), "GetVerdict", request)
        except KilnError:
            return None
        self._build = time.monotonic(), answer.toolchain.build
        if not answer.HasField("verdict"):
            return None
        self._cache.put_record(_key(request), answer.verdict.SerializeToString())
        return cast(pb.Verdict, answer.verdict)

    def keep_verdict(self, verdict: pb.Verdict) -> None:
        for key in filter(None, (verdict.key, verdict.hint)):
            self._cache.put_record(_key(pb.GetVerdictRequest(key=key)), verdict.SerializeToString())

    def ask_once(self, operation: Operation, method: str, request: Message) -> None:
        self._connection.ask(operation, method, request)

    def _result(
        self,
        operation: Operation,
        key: str,
        kind: type[_Result],
        ask: Callable[[], _Result],
    ) -> _Result:
        if (stored := self._cache.record(key)) is None:
            return self._keep(key, self._connection.retrying(operation, ask))
        result = kind.FromString(stored)
        result.cached = True
        try:
            if self._is_out_of_date(operation, result.toolchain):
                return self._keep(key, ask())
            if self._may_be_replaced(operation, result) and not (newer := ask()).failures:
                return self._keep(key, newer)
        except KilnError as error:
            # What is on the disk still works, unless the service has since been mended.
            if error.code != "UNAVAILABLE" and self._is_out_of_date(operation, result.toolchain):
                raise
        return result

    def _keep(self, key: str, result: _Result) -> _Result:
        self._build = time.monotonic(), result.toolchain.build
        if not result.failures:
            self._cache.put_record(key, result.SerializeToString())
        return result

    def _is_out_of_date(self, operation: Operation, made_by: pb.Toolchain) -> bool:
        """The service may have mended a miscompile. While it is down, the disk's answer stands."""
        asked_at, build = self._build
        if time.monotonic() - asked_at > _BUILD_TRUSTED_SECONDS:
            quick = operation.quick_part()
            try:
                answer = self._connection.ask(quick, "ListTargets", pb.ListTargetsRequest())
                build = answer.toolchain.build
            except KilnError:
                build = None
            self._build = time.monotonic(), build
        return build not in (None, made_by.build)

    def _may_be_replaced(self, operation: Operation, result: _Result) -> bool:
        """Whether the service may by now have a worker for the job, or one that autotunes."""
        executables = (each for each in result.artifacts if each.kind == "executable")
        untuned = {each.target for each in executables if not each.autotuned} - {"cpu"}
        if not untuned and not result.mismatch:
            return False
        quick = operation.quick_part()
        # It raises if the service is down, and then the disk's answer stands without a long wait.
        tuners = {e.name for e in self._targets(quick) if e.autotuned and not e.tensorflow}
        return bool(result.mismatch or tuners & untuned)

    def _targets(self, operation: Operation) -> list[pb.Target]:
        return list(self._connection.ask(operation, "ListTargets", pb.ListTargetsRequest()).targets)

    def _remember(self, hint: str, compilation: pb.Compilation) -> None:
        key = _key(pb.RecallRequest(hint=hint))
        executables = [
            each for each in compilation.artifacts if each.kind in ("executable", "entry")
        ]
        record = pb.RecallResponse(
            artifacts=executables, toolchain=compilation.toolchain
        ).SerializeToString()
        if self._cache.record(key) != record:
            self._cache.put_record(key, record)

    def _send(
        self,
        operation: Operation,
        by_digest: pb.CompileRequest,
        content: bytes,
        debug_info: Callable[[], bytes],
    ) -> pb.Compilation:
        response = self._ask_by_digest(operation, "Compile", by_digest, content, debug_info)
        accepted = cast(pb.Compilation, response.compilation)
        is_unfinished = by_digest.background and accepted.state != "succeeded"
        return self._follow(operation, accepted) if is_unfinished else accepted

    def _follow(self, operation: Operation, accepted: pb.Compilation) -> pb.Compilation:
        operation.observer.before_work(operation)
        request = pb.WatchCompilationRequest(id=accepted.id)
        try:
            *_, last = self._connection.stream(operation, "WatchCompilation", request)
        except KilnError as error:
            if error.code == "NOT_FOUND":
                raise Transient("The service has lost the compilation.") from error
            raise
        ended = cast(pb.Compilation, last.compilation)
        if ended.error.code in ("UNAVAILABLE", "CANCELLED"):
            raise Transient(ended.error.message)
        if ended.state != "succeeded":
            raise KilnError(ended.error.message, ended.error.code)
        ended.mismatch, ended.cached = accepted.mismatch, False
        return ended

    def _ask_about(
        self, operation: Operation, method: str, request: _AboutInput, content: bytes
    ) -> Any:
        request.digest = digest_of(content)
        return self._connection.retrying(
            operation, lambda: self._ask_by_digest(operation, method, request, content)
        )

    def _ask_by_digest(
        self,
        operation: Operation,
        method: str,
        by_digest: _AboutInput,
        content: bytes,
        debug_info: Callable[[], bytes] = bytes,
    ) -> Any:
        """Sends the content only if the service lacks it."""
        try:
            return self._connection.ask(operation, method, by_digest)
        except KilnError as error:
            if error.code != "NOT_FOUND":
                raise
        request = copy.deepcopy(by_digest)
        # Stack traces are not worth a message that the service would refuse for its size.
        if isinstance(request, pb.CompileRequest) and len(debug_info()) <= _MAX_DEBUG_INFO_BYTES:
            request.debug_info = debug_info()
        if len(content) <= _MAX_INLINE_BYTES:
            request.content = content
        else:
            self._upload(operation, content)
        return self._connection.ask(operation, method, request)

    def _specialize(
        self, operation: Operation, request: pb.SpecializeRequest
    ) -> pb.SpecializeResponse:
        try:
            response = self._connection.ask(operation, "Specialize", request)
        except KilnError as error:
            if error.code != "NOT_FOUND":
                raise
            self._upload(operation, self.blob(operation, request.function_digest))
            response = self._connection.ask(operation, "Specialize", request)
        return cast(pb.SpecializeResponse, response)

    def _upload(self, operation: Operation, content: bytes) -> None:
        chunks = (
            pb.UploadBlobRequest(chunk=content[start : start + _CHUNK_BYTES])
            for start in range(0, len(content), _CHUNK_BYTES)
        )
        self._connection.ask(operation, "UploadBlob", chunks)

    def _download(self, operation: Operation, digest: str) -> bytes:
        request = pb.DownloadBlobRequest(digest=digest)
        try:
            pieces = self._connection.stream(operation, "DownloadBlob", request)
            content = b"".join(piece.chunk for piece in pieces)
            if digest_of(content) != digest:
                raise KilnError(f"The blob {digest} arrived damaged.", "DATA_LOSS")
        except KilnError as error:
            # Only asking the service for the result again makes it rebuild the blob.
            if error.code in ("NOT_FOUND", "DATA_LOSS"):
                self._cache.forget_records_naming(digest)
            raise
        return content


def _without_stacks(compilation: pb.Compilation) -> pb.Compilation:
    """For the disk, where another program that has the same graph will find it."""
    bare = copy.deepcopy(compilation)
    bare.report.ClearField("groups")
    for op in bare.report.host_ops:
        op.ClearField("stack")
    return bare


def _serialized(graph: bytes | Message) -> bytes:
    if isinstance(graph, Message):
        return graph.SerializeToString(deterministic=True)
    if not isinstance(graph, bytes):
        raise TypeError(f"The graph is bytes or a protobuf message, not {type(graph).__name__}.")
    return graph


def _key(request: Message) -> str:
    return digest_of(f"{_VERSION} {request.DESCRIPTOR.name} ".encode() + _serialized(request))


def _version() -> str:
    try:
        return importlib.metadata.version("graphkiln")
    except importlib.metadata.PackageNotFoundError:
        return "source"


def _check_digest(what: str, text: str) -> None:
    if not _DIGEST.fullmatch(text):
        raise invalid(f"The {what} {text!r} is not 64 lower-case hexadecimal digits.")


_VERSION = _version()
