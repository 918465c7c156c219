"""The gRPC face of the service."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health

from graphkiln import logs
from graphkiln.api.calls import REQUEST_ID_KEY, Calls, retry_seconds
from graphkiln.api.tokens import Unauthenticated
from graphkiln.errors import InvalidInput
from graphkiln.service.messages import listed_passes, options_from
from graphkiln.service.service import Service
from graphkiln.tasks.failures import describe
from graphkiln_client._shared.choices import PRIORITY_KEY
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.kiln_pb2_grpc import KilnServicer

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["Kiln"]

_RETRY_KEY = "grpc-retry-pushback-ms"

_Context = grpc.aio.ServicerContext[Any, Any]


class Servicer(KilnServicer):
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        for method in DESCRIPTOR.methods:
            calls.metrics.declare("grpc", method.name)

    async def Compile(self, request: pb.CompileRequest, context: _Context) -> pb.CompileResponse:
        async with _serving(self._calls, "Compile", context) as service:
            options = options_from(request.options, service.target_names)
            compilation = await service.compile(
                await _input_digest(service, request),
                options,
                request.background,
                job=request.job,
                debug_info=request.debug_info,
                hint=request.hint,
                label=request.label,
                priority=_priority(context),
            )
            return pb.CompileResponse(compilation=compilation)

    async def GetCompilation(
        self, request: pb.GetCompilationRequest, context: _Context
    ) -> pb.GetCompilationResponse:
        async with _serving(self._calls, "GetCompilation", context) as service:
            compilation = await service.compilations.get(request.id)
            return pb.GetCompilationResponse(compilation=compilation)

    async def DescribeCompilation(
        self, request: pb.DescribeCompilationRequest, context: _Context
    ) -> pb.DescribeCompilationResponse:
        async with _serving(self._calls, "DescribeCompilation", context) as service:
            return await service.details.describe(request.id)

    async def ListCompilations(
        self, request: pb.ListCompilationsRequest, context: _Context
    ) -> pb.ListCompilationsResponse:
        async with _serving(self._calls, "ListCompilations", context) as service:
            return await service.compilations.latest()

    async def WatchCompilation(
        self, request: pb.WatchCompilationRequest, context: _Context
    ) -> AsyncIterator[pb.WatchCompilationResponse]:
        async with _serving(self._calls, "WatchCompilation", context) as service:
            async for compilation in service.compilations.watch(request.id, _priority(context)):
                yield pb.WatchCompilationResponse(compilation=compilation)

    async def CancelCompilation(
        self, request: pb.CancelCompilationRequest, context: _Context
    ) -> pb.CancelCompilationResponse:
        async with _serving(self._calls, "CancelCompilation", context) as service:
            compilation = await service.compilations.cancel(request.id, request.claim)
            return pb.CancelCompilationResponse(compilation=compilation)

    async def Specialize(
        self, request: pb.SpecializeRequest, context: _Context
    ) -> pb.SpecializeResponse:
        async with _serving(self._calls, "Specialize", context) as service:
            return await service.specialize(request, _priority(context))

    async def Recall(self, request: pb.RecallRequest, context: _Context) -> pb.RecallResponse:
        async with _serving(self._calls, "Recall", context) as service:
            return await service.recall(request.hint)

    async def GetVerdict(
        self, request: pb.GetVerdictRequest, context: _Context
    ) -> pb.GetVerdictResponse:
        async with _serving(self._calls, "GetVerdict", context) as service:
            return await service.job_reports.verdict(request.key)

    async def ReportSteps(
        self, request: pb.ReportStepsRequest, context: _Context
    ) -> pb.ReportStepsResponse:
        async with _serving(self._calls, "ReportSteps", context) as service:
            await service.job_reports.take(request)
            return pb.ReportStepsResponse()

    async def ListTargets(
        self, request: pb.ListTargetsRequest, context: _Context
    ) -> pb.ListTargetsResponse:
        async with _serving(self._calls, "ListTargets", context) as service:
            return service.targets()

    async def ListPasses(
        self, request: pb.ListPassesRequest, context: _Context
    ) -> pb.ListPassesResponse:
        async with _serving(self._calls, "ListPasses", context):
            return listed_passes()

    async def InspectFunction(
        self, request: pb.InspectFunctionRequest, context: _Context
    ) -> pb.InspectFunctionResponse:
        async with _serving(self._calls, "InspectFunction", context) as service:
            return await service.inspect(await _input_digest(service, request), request)

    async def ExtractFunction(
        self, request: pb.ExtractFunctionRequest, context: _Context
    ) -> pb.ExtractFunctionResponse:
        async with _serving(self._calls, "ExtractFunction", context) as service:
            return await service.extract(await _input_digest(service, request), request)

    async def UploadBlob(
        self, request_iterator: AsyncIterator[pb.UploadBlobRequest], context: _Context
    ) -> pb.UploadBlobResponse:
        async with _serving(self._calls, "UploadBlob", context) as service:
            chunks = (request.chunk async for request in request_iterator)
            return pb.UploadBlobResponse(digest=await service.upload(chunks))

    async def DownloadBlob(
        self, request: pb.DownloadBlobRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadBlobResponse]:
        async with _serving(self._calls, "DownloadBlob", context) as service:
            _, chunks = await service.download(request.digest)
            async for chunk in chunks:
                yield pb.DownloadBlobResponse(chunk=chunk)


class TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a stranger before the message is read, which a method's own check is too late for."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        service, _, method = handler_call_details.method.lstrip("/").partition("/")
        if self._calls.tokens and service != health.SERVICE_NAME:
            metadata = handler_call_details.invocation_metadata
            try:
                self._calls.tokens.tenant_of(_header(metadata, "authorization"))
            except Unauthenticated:
                return self._refusal(method if method in DESCRIPTOR.methods_by_name else "other")
        return await continuation(handler_call_details)

    def _refusal(self, method: str) -> Any:
        async def refuse(unread: object, context: _Context) -> None:
            async with _serving(self._calls, method, context):
                pass  # The token fails here too, and is counted and logged.

        return grpc.stream_unary_rpc_method_handler(refuse)


@contextlib.asynccontextmanager
async def _serving(calls: Calls, method: str, context: _Context) -> AsyncIterator[Service]:
    metadata = context.invocation_metadata() or ()
    request_id = logs.new_request_id(_header(metadata, REQUEST_ID_KEY))
    logs.request_id.set(request_id)
    trailers = [(REQUEST_ID_KEY, request_id)]
    context.set_trailing_metadata(trailers)
    try:
        with calls.serving("grpc", method, _header(metadata, "authorization")) as service:
            yield service
    except Exception as failure:
        error = describe(failure)
        if (seconds := retry_seconds(failure)) is not None:
            trailers.append((_RETRY_KEY, str(seconds * 1000)))
        await context.abort(grpc.StatusCode[error.code], error.message, tuple(trailers))


def _priority(context: _Context) -> str:
    return _header(context.invocation_metadata() or (), PRIORITY_KEY)


def _header(metadata: Iterable[Any], name: str) -> str:
    return next((str(value) for key, value in metadata if key == name), "")


async def _input_digest(
    service: Service,
    request: pb.CompileRequest | pb.InspectFunctionRequest | pb.ExtractFunctionRequest,
) -> str:
    if request.HasField("content"):
        return await service.upload(
            _whole(request.content), inline=True, expected_bytes=len(request.content)
        )
    if not request.HasField("digest"):
        raise InvalidInput("The request has no input: set `content` or `digest`.")
    return request.digest


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
