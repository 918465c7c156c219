"""The gRPC face of the service."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc

from graphkiln.api.messages import listed_passes, options_from
from graphkiln.api.metrics import CallMetrics
from graphkiln.api.service import Service, in_thread
from graphkiln.errors import InvalidInput
from graphkiln.jobs.failures import describe
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.kiln_pb2_grpc import KilnServicer

DESCRIPTOR = pb.DESCRIPTOR.services_by_name["Kiln"]

_Context = grpc.aio.ServicerContext[Any, Any]


class Servicer(KilnServicer):
    def __init__(self, service: Service, metrics: CallMetrics) -> None:
        self._service = service
        self._metrics = metrics
        for method in DESCRIPTOR.methods:
            metrics.declare("grpc", method.name)

    async def Compile(self, request: pb.CompileRequest, context: _Context) -> pb.CompileResponse:
        async with self._call("Compile", context):
            options = options_from(request.options, self._service.target_names)
            compilation = await self._service.compile(
                await self._input_digest(request),
                options,
                request.background,
                job=request.job,
                debug_info=request.debug_info,
                hint=request.hint,
            )
            return pb.CompileResponse(compilation=compilation)

    async def GetCompilation(
        self, request: pb.GetCompilationRequest, context: _Context
    ) -> pb.GetCompilationResponse:
        async with self._call("GetCompilation", context):
            compilation = await self._service.compilations.get(request.id)
            return pb.GetCompilationResponse(compilation=compilation)

    async def WatchCompilation(
        self, request: pb.WatchCompilationRequest, context: _Context
    ) -> AsyncIterator[pb.WatchCompilationResponse]:
        async with self._call("WatchCompilation", context):
            async for compilation in self._service.compilations.watch(request.id):
                yield pb.WatchCompilationResponse(compilation=compilation)

    async def CancelCompilation(
        self, request: pb.CancelCompilationRequest, context: _Context
    ) -> pb.CancelCompilationResponse:
        async with self._call("CancelCompilation", context):
            compilation = await self._service.compilations.cancel(request.id)
            return pb.CancelCompilationResponse(compilation=compilation)

    async def Specialize(
        self, request: pb.SpecializeRequest, context: _Context
    ) -> pb.SpecializeResponse:
        async with self._call("Specialize", context):
            return await self._service.specialize(request)

    async def Recall(self, request: pb.RecallRequest, context: _Context) -> pb.RecallResponse:
        async with self._call("Recall", context):
            return await self._service.recall(request.hint)

    async def ListTargets(
        self, request: pb.ListTargetsRequest, context: _Context
    ) -> pb.ListTargetsResponse:
        async with self._call("ListTargets", context):
            return self._service.targets()

    async def ListPasses(
        self, request: pb.ListPassesRequest, context: _Context
    ) -> pb.ListPassesResponse:
        async with self._call("ListPasses", context):
            return listed_passes()

    async def InspectFunction(
        self, request: pb.InspectFunctionRequest, context: _Context
    ) -> pb.InspectFunctionResponse:
        async with self._call("InspectFunction", context):
            return await self._service.inspect(await self._input_digest(request), request)

    async def ExtractFunction(
        self, request: pb.ExtractFunctionRequest, context: _Context
    ) -> pb.ExtractFunctionResponse:
        async with self._call("ExtractFunction", context):
            return await self._service.extract(await self._input_digest(request), request)

    async def UploadBlob(
        self, request_iterator: AsyncIterator[pb.UploadBlobRequest], context: _Context
    ) -> pb.UploadBlobResponse:
        async with self._call("UploadBlob", context):
            chunks = (request.chunk async for request in request_iterator)
            return pb.UploadBlobResponse(digest=await self._service.upload(chunks))

    async def DownloadBlob(
        self, request: pb.DownloadBlobRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadBlobResponse]:
        async with self._call("DownloadBlob", context):
            _, chunks = await self._service.download(request.digest)
            async for chunk in chunks:
                yield pb.DownloadBlobResponse(chunk=chunk)

    async def _input_digest(
        self, request: pb.CompileRequest | pb.InspectFunctionRequest | pb.ExtractFunctionRequest
    ) -> str:
        if request.HasField("content"):
            return await self._service.upload(in_thread(iter([request.content])))
        if not request.HasField("digest"):
            raise InvalidInput("The request has no input: set `content` or `digest`.")
        return request.digest

    @contextlib.asynccontextmanager
    async def _call(self, method: str, context: _Context) -> AsyncIterator[None]:
        try:
            with self._metrics.observe("grpc", method):
                yield
        except Exception as failure:
            error = describe(failure)
            await context.abort(grpc.StatusCode[error.code], error.message)
