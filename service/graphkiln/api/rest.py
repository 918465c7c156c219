"""The REST face of the service."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, MutableMapping
from http import HTTPStatus
from typing import Any, Literal, TypeVar, cast

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from google.protobuf import json_format
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from graphkiln import logs
from graphkiln.api import problems
from graphkiln.api.bodies import read_body
from graphkiln.api.calls import REQUEST_ID_KEY, Calls, stopping
from graphkiln.api.limits import MAX_HEAD_BYTES, MAX_MESSAGE_BYTES, check_size
from graphkiln.api.messages import listed_passes
from graphkiln.api.page.routes import add_page
from graphkiln.api.queries import CompileQuery, ExtractQuery, GraphQuery, InspectQuery
from graphkiln.api.rendering import JsonRenderer
from graphkiln.api.schemas import json_content
from graphkiln.api.service import Service
from graphkiln.errors import InvalidInput, quoted
from graphkiln.jobs import keys
from graphkiln.jobs.failures import JobError
from graphkiln_client.v1 import kiln_pb2

T = TypeVar("T")

_PREFIX = "/v1"
_BINARY = "application/octet-stream"
_FILE = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_GRAPH = {"content": {**_FILE["content"], "text/plain": {"schema": {"type": "string"}}}}
_FILE_BODY = {"requestBody": {"required": True, **_FILE}}
_COMPILATION = json_content(kiln_pb2.Compilation.DESCRIPTOR)
_PROBLEM = {
    "description": "An RFC 9457 problem document",
    "content": {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}},
}
_RETRY = {
    **_PROBLEM,
    "headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}},
}


def create_app(calls: Calls, registry: CollectorRegistry) -> FastAPI:
    api = _api_routes(calls)
    app = FastAPIOffline(
        title="graphkiln",
        summary="Rewrites TensorFlow graphs and compiles their clusters with XLA.",
        version=keys.toolchain().graphkiln,
        redoc_url=None,
        static_url="/docs/static",
        # Or the page would send this server's address to a public validator.
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={HTTPException: functools.partial(_no_such_route, api)},
    )
    app.include_router(api)
    app.include_router(_operator_routes(calls, registry))
    add_page(app)
    app.add_middleware(_RequestIds)
    if calls.tokens:
        _describe_tokens(app.openapi())
    return app


def _describe_tokens(document: dict[str, Any]) -> None:
    """By hand, since a FastAPI dependency would cost each call time to do nothing."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document.setdefault("components", {})["securitySchemes"] = schemes
    for path, operations in document["paths"].items():
        if path.startswith(_PREFIX):
            for operation in operations.values():
                operation["security"] = [{"token": []}]


def _api_routes(calls: Calls) -> APIRouter:
    router = APIRouter(
        prefix=_PREFIX,
        route_class=_served_route(calls),
        default_response_class=Response,
        responses={429: _RETRY, 503: _RETRY, "default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    renderer = JsonRenderer()

    async def answer(message: Message, status: HTTPStatus = HTTPStatus.OK) -> Response:
        return Response(await renderer.render(message), status, media_type="application/json")

    @router.post(
        "/compilations",
        name="Compile",
        responses={200: _COMPILATION, 202: _COMPILATION},
        openapi_extra=_FILE_BODY | CompileQuery.described(),
    )
    async def compile_graph(request: Request) -> Response:
        """Rewrites and compiles the file in the body."""
        query = CompileQuery.read(request.query_params)
        service = _service_of(request)
        options = query.options(service.target_names)
        job = kiln_pb2.Job(gpu=query.gpu_description)
        digest = await _upload(request)
        work = service.compile(digest, options, not query.wait, job=job, label=query.label)
        if query.wait:
            return await answer(await _while_connected(request, work))
        compilation = await work
        response = await answer(compilation, HTTPStatus.ACCEPTED)
        response.headers["Location"] = f"/v1/compilations/{compilation.id}"
        return response

    @router.get(
        "/compilations",
        name="ListCompilations",
        responses={200: json_content(kiln_pb2.ListCompilationsResponse.DESCRIPTOR)},
    )
    async def list_compilations(request: Request) -> Response:
        """Returns the latest compilations, newest first."""
        return await answer(await _service_of(request).compilations.latest())

    @router.get("/compilations/{id}", name="GetCompilation", responses={200: _COMPILATION})
    async def get_compilation(request: Request, id: str) -> Response:
        """Returns a compilation as it is now."""
        service = _service_of(request)
        return await answer(await service.compilations.get(id))

    @router.delete("/compilations/{id}", name="CancelCompilation", responses={200: _COMPILATION})
    async def cancel_compilation(request: Request, id: str) -> Response:
        """Withdraws one `wait=false` request. The work stops unless another still wants it."""
        service = _service_of(request)
        return await answer(await service.compilations.cancel(id))

    @router.get(
        "/compilations/{id}/graph",
        name="GetGraph",
        responses={200: _GRAPH},
        openapi_extra=GraphQuery.described(),
    )
    async def get_graph(request: Request, id: str) -> Response:
        """Returns the rewritten GraphDef."""
        query = GraphQuery.read(request.query_params)
        service = _service_of(request)
        as_text = query.format == "text"
        digest = await _while_connected(request, service.graph_digest(id, as_text))
        return await _blob(service, digest, "text/plain" if as_text else _BINARY)

    @router.get(
        "/compilations/{id}/passes/{index}/{side}",
        name="GetDump",
        responses={200: _GRAPH},
        openapi_extra=GraphQuery.described(),
    )
    async def get_dump(
        request: Request, id: str, index: int, side: Literal["before", "after"]
    ) -> Response:
        """Returns the GraphDef before or after one of the passes of a `dump_passes` request."""
        query = GraphQuery.read(request.query_params)
        service = _service_of(request)
        as_text = query.format == "text"
        work = service.dump_digest(id, index, side == "after", as_text)
        digest = await _while_connected(request, work)
        return await _blob(service, digest, "text/plain" if as_text else _BINARY)

    @router.get("/blobs/{digest}", name="DownloadBlob", responses={200: _FILE})
    async def download_blob(request: Request, digest: str) -> Response:
        """Returns an artifact."""
        service = _service_of(request)
        return await _blob(service, digest, _BINARY)

    @router.post(
        "/specializations",
        name="Specialize",
        responses={200: json_content(kiln_pb2.SpecializeResponse.DESCRIPTOR)},
        openapi_extra={"requestBody": json_content(kiln_pb2.SpecializeRequest.DESCRIPTOR)},
    )
    async def specialize(request: Request) -> Response:
        """Compiles one cluster for given shapes and constants, without a second rewrite."""
        service = _service_of(request)
        body = b"".join([chunk async for chunk in read_body(request, MAX_MESSAGE_BYTES)])
        try:
            message = await asyncio.to_thread(json_format.Parse, body, kiln_pb2.SpecializeRequest())
        except (json_format.ParseError, UnicodeError) as error:
            raise InvalidInput(f"The body is not a SpecializeRequest in JSON: {error}") from error
        return await answer(await _while_connected(request, service.specialize(message)))

    @router.post(
        "/inspections",
        name="InspectFunction",
        responses={200: json_content(kiln_pb2.InspectFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY | InspectQuery.described(),
    )
    async def inspect(request: Request) -> Response:
        """Returns the signature, the compilability and the IR of one function in the body."""
        query = InspectQuery.read(request.query_params)
        service = _service_of(request)
        digest = await _upload(request)
        work = service.inspect(digest, query.request())
        return await answer(await _while_connected(request, work))

    @router.post(
        "/extractions",
        name="ExtractFunction",
        responses={200: json_content(kiln_pb2.ExtractFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY | ExtractQuery.described(),
    )
    async def extract(request: Request) -> Response:
        """Returns a function of the library in the body, or makes one of a subgraph."""
        query = ExtractQuery.read(request.query_params)
        service = _service_of(request)
        digest = await _upload(request)
        work = service.extract(digest, query.request())
        return await answer(await _while_connected(request, work))

    @router.get(
        "/targets",
        name="ListTargets",
        responses={200: json_content(kiln_pb2.ListTargetsResponse.DESCRIPTOR)},
    )
    async def list_targets(request: Request) -> Response:
        """Returns what the workers can compile for."""
        service = _service_of(request)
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


def _operator_routes(calls: Calls, registry: CollectorRegistry) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)

    @router.get("/healthz")
    async def healthz() -> str:
        """Answers while the process is alive."""
        return "ok\n"

    @router.get("/readyz", responses={503: _RETRY})
    async def readyz() -> Response:
        """Answers 200 while there is a worker to take a task, and until the server drains."""
        if calls.ready:
            return PlainTextResponse("ok\n")
        unready = JobError("UNAVAILABLE", "No worker is ready.")
        return problems.problem_for(stopping() if calls.draining else unready)

    @router.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router


class _RequestIds:
    """Middleware that names each request, in the logs and in its answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = logs.new_request_id(Headers(scope=scope).get(REQUEST_ID_KEY, ""))
        logs.request_id.set(request_id)
        header = REQUEST_ID_KEY.encode(), request_id.encode()

        async def send_with_id(event: MutableMapping[str, Any]) -> None:
            if event["type"] == "http.response.start":
                event["headers"] = [*event.get("headers", ()), header]
            await send(event)

        await self._app(scope, receive, send_with_id)


def _served_route(calls: Calls) -> type[APIRoute]:
    """A kind of route that needs a token, is counted, and whose errors are problem documents."""

    class ServedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handler = super().get_route_handler()
            calls.metrics.declare("rest", self.name)

            async def handle(request: Request) -> Response:
                _check_head(request.scope)
                try:
                    return await handler(request)
                except RequestValidationError as error:
                    first = error.errors()[0]
                    raise InvalidInput(f"Bad {first['loc'][-1]}: {first['msg']}.") from error
                except ClientDisconnect as error:
                    raise JobError("CANCELLED", "The client has gone.") from error
                except asyncio.CancelledError:
                    # The time to drain is over, and uvicorn's own answer would be a 500.
                    if calls.draining:
                        raise stopping() from None
                    raise

            async def serve(request: Request) -> Response:
                authorization = request.headers.get("authorization", "")
                try:
                    with calls.serving("rest", self.name, authorization) as service:
                        request.state.service = service
                        return await handle(request)
                except Exception as error:
                    return problems.problem_for(error)

            return serve

    return ServedRoute


def _service_of(request: Request) -> Service:
    return cast(Service, request.state.service)


async def _upload(request: Request) -> str:
    service = _service_of(request)
    return await service.upload(read_body(request, service.max_input_bytes), inline=True)


def _check_head(scope: Scope) -> None:
    size = sum(len(name) + len(value) for name, value in scope["headers"])
    size += len(scope["raw_path"]) + len(scope["query_string"])
    check_size(size, MAX_HEAD_BYTES, "URL with its headers")


async def _no_such_route(api: APIRouter, request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    code = "NOT_FOUND" if status == HTTPStatus.NOT_FOUND else "UNIMPLEMENTED"
    detail = f"There is no {request.method} {quoted(request.url.path)}; /docs lists the routes."
    # Starlette's own `Allow` has the methods of only the first route with this path.
    allowed = [
        method
        for route in api.routes
        if isinstance(route, APIRoute) and route.path_regex.match(request.scope["path"])
        for method in route.methods or ()
    ]
    headers = {"Allow": ", ".join(allowed)} if allowed else error.headers
    return problems.problem(status, code, detail, headers)


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the client leaves, which uvicorn does not do by itself."""

    async def end_on_disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            continue
        connected.reschedule(0)

    connected = asyncio.timeout(None)
    try:
        async with connected:
            watching = asyncio.create_task(end_on_disconnection())
            try:
                return await work
            finally:
                watching.cancel()
    except TimeoutError:
        if connected.expired():
            raise ClientDisconnect from None
        raise


async def _blob(service: Service, digest: str, media_type: str) -> Response:
    size, chunks = await service.download(digest)
    headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
