"""The REST face of the service."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse, StreamingResponse
from fastapi.routing import APIRoute
from google.protobuf import json_format
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from graphkiln.api import problems
from graphkiln.api.messages import listed_passes
from graphkiln.api.metrics import CallMetrics
from graphkiln.api.queries import CompileQuery, ExtractQuery, GraphQuery, InspectQuery
from graphkiln.api.rendering import JsonRenderer
from graphkiln.api.schemas import json_content
from graphkiln.api.service import MAX_MESSAGE_BYTES, Service, check_size
from graphkiln.errors import InvalidInput, quoted
from graphkiln.jobs import keys
from graphkiln.jobs.failures import JobError
from graphkiln_client.v1 import kiln_pb2

T = TypeVar("T")

_BINARY = "application/octet-stream"
_FILE = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_FILE_BODY = {"requestBody": {"required": True, **_FILE}}
_COMPILATION = json_content(kiln_pb2.Compilation.DESCRIPTOR)
_PROBLEM = {
    "description": "An RFC 9457 problem document",
    "content": {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}},
}


def create_app(service: Service, metrics: CallMetrics) -> FastAPI:
    app = FastAPI(
        title="graphkiln",
        summary="Rewrites TensorFlow graphs and compiles their clusters with XLA.",
        version=keys.toolchain().graphkiln,
        redoc_url=None,
        exception_handlers={HTTPException: _no_such_route},
    )
    app.include_router(_api_routes(service, metrics))
    app.include_router(_operator_routes(service))
    return app


def _api_routes(service: Service, metrics: CallMetrics) -> APIRouter:
    router = APIRouter(
        prefix="/v1",
        route_class=_observed_route(metrics),
        default_response_class=Response,
        responses={"default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    renderer = JsonRenderer()

    async def answer(message: Message, status: HTTPStatus = HTTPStatus.OK) -> Response:
        return Response(await renderer.render(message), status, media_type="application/json")

    @router.post(
        "/compilations",
        name="Compile",
        responses={200: _COMPILATION, 202: _COMPILATION},
        openapi_extra=_FILE_BODY,
    )
    async def compile_graph(request: Request, query: Annotated[CompileQuery, Query()]) -> Response:
        """Rewrites and compiles the file in the body."""
        options = query.options(service.target_names)
        job = kiln_pb2.Job(gpu=query.gpu_description)
        digest = await service.upload(_body(request, service.max_input_bytes))
        if query.wait:
            work = service.compile(digest, options, background=False, job=job)
            return await answer(await _while_connected(request, work))
        compilation = await service.compile(digest, options, background=True, job=job)
        response = await answer(compilation, HTTPStatus.ACCEPTED)
        response.headers["Location"] = f"/v1/compilations/{compilation.id}"
        return response

    @router.get("/compilations/{id}", name="GetCompilation", responses={200: _COMPILATION})
    async def get_compilation(id: str) -> Response:
        """Returns a compilation as it is now."""
        return await answer(await service.compilations.get(id))

    @router.delete("/compilations/{id}", name="CancelCompilation", responses={200: _COMPILATION})
    async def cancel_compilation(id: str) -> Response:
        """Withdraws one `wait=false` request. The work stops unless another still wants it."""
        return await answer(await service.compilations.cancel(id))

    @router.get("/compilations/{id}/graph", name="GetGraph", responses={200: _FILE})
    async def get_graph(
        request: Request, id: str, query: Annotated[GraphQuery, Query()]
    ) -> Response:
        """Returns the rewritten GraphDef."""
        as_text = query.format == "text"
        digest = await _while_connected(request, service.graph_digest(id, as_text))
        return await _blob(service, digest, "text/plain" if as_text else _BINARY)

    @router.get("/compilations/{id}/passes/{index}/{side}", name="GetDump", responses={200: _FILE})
    async def get_dump(
        request: Request,
        id: str,
        index: int,
        side: Literal["before", "after"],
        query: Annotated[GraphQuery, Query()],
    ) -> Response:
        """Returns the GraphDef before or after one of the passes of a `dump_passes` request."""
        as_text = query.format == "text"
        work = service.dump_digest(id, index, side == "after", as_text)
        digest = await _while_connected(request, work)
        return await _blob(service, digest, "text/plain" if as_text else _BINARY)

    @router.get("/blobs/{digest}", name="DownloadBlob", responses={200: _FILE})
    async def download_blob(digest: str) -> Response:
        """Returns an artifact."""
        return await _blob(service, digest, _BINARY)

    @router.post(
        "/specializations",
        name="Specialize",
        responses={200: json_content(kiln_pb2.SpecializeResponse.DESCRIPTOR)},
        openapi_extra={"requestBody": json_content(kiln_pb2.SpecializeRequest.DESCRIPTOR)},
    )
    async def specialize(request: Request) -> Response:
        """Compiles one cluster for given shapes and constants, without a second rewrite."""
        body = b"".join([chunk async for chunk in _body(request, MAX_MESSAGE_BYTES)])
        try:
            message = await asyncio.to_thread(json_format.Parse, body, kiln_pb2.SpecializeRequest())
        except (json_format.ParseError, UnicodeError) as error:
            raise InvalidInput(f"The body is not a SpecializeRequest in JSON: {error}") from error
        return await answer(await _while_connected(request, service.specialize(message)))

    @router.post(
        "/inspections",
        name="InspectFunction",
        responses={200: json_content(kiln_pb2.InspectFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY,
    )
    async def inspect(request: Request, query: Annotated[InspectQuery, Query()]) -> Response:
        """Returns the signature, the compilability and the IR of one function in the body."""
        digest = await service.upload(_body(request, service.max_input_bytes))
        work = service.inspect(digest, query.request())
        return await answer(await _while_connected(request, work))

    @router.post(
        "/extractions",
        name="ExtractFunction",
        responses={200: json_content(kiln_pb2.ExtractFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY,
    )
    async def extract(request: Request, query: Annotated[ExtractQuery, Query()]) -> Response:
        """Returns a function of the library in the body, or makes one of a subgraph."""
        digest = await service.upload(_body(request, service.max_input_bytes))
        work = service.extract(digest, query.request())
        return await answer(await _while_connected(request, work))

    @router.get(
        "/targets",
        name="ListTargets",
        responses={200: json_content(kiln_pb2.ListTargetsResponse.DESCRIPTOR)},
    )
    async def list_targets() -> Response:
        """Returns what the workers can compile for."""
        return await answer(service.targets())

    @router.get(
        "/passes",
        name="ListPasses",
        responses={200: json_content(kiln_pb2.ListPassesResponse.DESCRIPTOR)},
    )
    async def list_passes() -> Response:
        """Returns the passes that a request may name, and those of each form."""
        return await answer(listed_passes())

    return router


def _operator_routes(service: Service) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    @router.get("/healthz")
    async def healthz() -> str:
        """Answers while the process is alive."""
        return "ok\n"

    @router.get("/readyz", responses={503: _PROBLEM})
    async def readyz() -> Response:
        """Answers 200 once a worker has loaded."""
        if service.ready:
            return PlainTextResponse("ok\n")
        return problems.problem_for(JobError("UNAVAILABLE", "No worker has loaded yet."))

    @router.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _observed_route(metrics: CallMetrics) -> type[APIRoute]:
    """A kind of route that is counted in the metrics and whose errors are problem documents."""

    class ObservedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handler = super().get_route_handler()
            metrics.declare("rest", self.name)

            async def handle(request: Request) -> Response:
                try:
                    return await handler(request)
                except RequestValidationError as error:
                    first = error.errors()[0]
                    raise InvalidInput(f"Bad {first['loc'][-1]}: {first['msg']}.") from error
                except ClientDisconnect as error:
                    raise JobError("CANCELLED", "The client has gone.") from error

            async def observe(request: Request) -> Response:
                try:
                    with metrics.observe("rest", self.name):
                        return await handle(request)
                except Exception as error:
                    return problems.problem_for(error)

            return observe

    return ObservedRoute


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    code = "NOT_FOUND" if status == HTTPStatus.NOT_FOUND else "UNIMPLEMENTED"
    detail = f"There is no {request.method} {quoted(request.url.path)}; /docs lists the routes."
    return problems.problem(status, code, detail, error.headers)


async def _body(request: Request, limit: int) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInput("Send the file itself as the body (curl --data-binary), not a form.")
    if request.headers.get("content-encoding", "identity") != "identity":
        raise InvalidInput("Send the body without a Content-Encoding.")
    check_size(int(request.headers.get("content-length", 0)), limit)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        check_size(size, limit)
        yield chunk


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the client leaves, which uvicorn does not do by itself."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            continue

    working = asyncio.create_task(work)
    leaving = asyncio.create_task(disconnection())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _blob(service: Service, digest: str, media_type: str) -> Response:
    size, chunks = await service.download(digest)
    headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
