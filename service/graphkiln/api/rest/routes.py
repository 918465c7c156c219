"""The routes under /v1."""

import asyncio
from http import HTTPStatus
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from google.protobuf import json_format
from google.protobuf.message import Message

from graphkiln.api.calls import Calls
from graphkiln.api.rest.bodies import declared_size, read_body
from graphkiln.api.rest.openapi import PROBLEM, RETRY, json_content
from graphkiln.api.rest.queries import (
    CompileQuery,
    ExtractQuery,
    GraphQuery,
    HloQuery,
    InspectQuery,
)
from graphkiln.api.rest.rendering import JsonRenderer
from graphkiln.api.rest.serving import served_route, service_of, while_connected
from graphkiln.errors import InvalidInput
from graphkiln.service.messages import listed_passes, options_from
from graphkiln.service.request_checks import MAX_MESSAGE_BYTES
from graphkiln_client._shared.choices import PRIORITY_KEY
from graphkiln_client.v1 import kiln_pb2

_BINARY = "application/octet-stream"
_FILE = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_GRAPH = {"content": {**_FILE["content"], "text/plain": {"schema": {"type": "string"}}}}
_FILE_BODY = {"requestBody": {"required": True, **_FILE}}
_COMPILATION = json_content(kiln_pb2.Compilation.DESCRIPTOR)


def api_routes(calls: Calls) -> APIRouter:
    router = APIRouter(
        prefix="/v1",
        route_class=served_route(calls),
        default_response_class=Response,
        responses={429: RETRY, 503: RETRY, "default": PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    renderer = JsonRenderer()

    async def answer(message: Message, status: HTTPStatus = HTTPStatus.OK) -> Response:
        return Response(await renderer.render(message), status, media_type="application/json")

    @router.post(
        "/compilations",
        name="Compile",
        responses={200: _COMPILATION, 202: _COMPILATION},
        openapi_extra={"requestBody": _FILE} | CompileQuery.described(),
    )
    async def compile_graph(request: Request) -> Response:
        """Rewrites and compiles the file in the body, or a stored input."""
        query = CompileQuery.read(request.query_params)
        service = service_of(request)
        options = options_from(query.message(), service.target_names)
        job = kiln_pb2.Job(gpu=query.gpu_description)
        digest = await _input_digest(request, query.digest)
        work = service.compile(
            digest, options, not query.wait, job=job, label=query.label, priority=_priority(request)
        )
        if query.wait:
            return await answer(await while_connected(request, work))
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
        return await answer(await service_of(request).compilations.latest())

    @router.get("/compilations/{id}", name="GetCompilation", responses={200: _COMPILATION})
    async def get_compilation(request: Request, id: str) -> Response:
        """Returns a compilation as it is now."""
        return await answer(await service_of(request).compilations.get(id))

    @router.delete("/compilations/{id}", name="CancelCompilation", responses={200: _COMPILATION})
    async def cancel_compilation(request: Request, id: str, claim: str = "") -> Response:
        """Withdraws the `wait=false` request of this claim. The work stops if it was the last."""
        return await answer(await service_of(request).compilations.cancel(id, claim))

    @router.get(
        "/compilations/{id}/graph",
        name="GetGraph",
        responses={200: _GRAPH},
        openapi_extra=GraphQuery.described(),
    )
    async def get_graph(request: Request, id: str) -> Response:
        """Returns the rewritten GraphDef."""
        query = GraphQuery.read(request.query_params)
        return await _graph(request, await service_of(request).graph_digest(id), query)

    @router.get(
        "/compilations/{id}/description",
        name="DescribeCompilation",
        responses={200: json_content(kiln_pb2.DescribeCompilationResponse.DESCRIPTOR)},
    )
    async def describe_compilation(request: Request, id: str) -> Response:
        """Returns what it was asked with, and the step times that jobs measured with it."""
        return await answer(await service_of(request).details.describe(id))

    @router.get(
        "/compilations/{id}/hlo",
        name="GetHlo",
        responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
        openapi_extra=HloQuery.described(),
    )
    async def get_hlo(request: Request, id: str) -> Response:
        """Makes one cluster's HLO for the compilation's first target."""
        query = HloQuery.read(request.query_params)
        work = service_of(request).details.stage_digest(id, query.cluster, query.stage)
        return await _blob(request, await while_connected(request, work), "text/plain")

    @router.get(
        "/compilations/{id}/passes",
        name="ListDumps",
        responses={200: json_content(kiln_pb2.PassRuns.DESCRIPTOR)},
    )
    async def list_dumps(request: Request, id: str) -> Response:
        """Returns the passes with their graphs, which it makes from the stored input if need be."""
        return await answer(await while_connected(request, service_of(request).details.dumps(id)))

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
        digest = await service_of(request).dump_digest(id, index, side == "after")
        return await _graph(request, digest, query)

    @router.get("/blobs/{digest}", name="DownloadBlob", responses={200: _FILE})
    async def download_blob(request: Request, digest: str) -> Response:
        """Returns an artifact, a graph or a drawing."""
        return await _blob(request, digest, _BINARY)

    @router.post(
        "/specializations",
        name="Specialize",
        responses={200: json_content(kiln_pb2.SpecializeResponse.DESCRIPTOR)},
        openapi_extra={"requestBody": json_content(kiln_pb2.SpecializeRequest.DESCRIPTOR)},
    )
    async def specialize(request: Request) -> Response:
        """Compiles one cluster for given shapes and constants, without a second rewrite."""
        service = service_of(request)
        body = b"".join([chunk async for chunk in read_body(request, MAX_MESSAGE_BYTES)])
        try:
            message = await asyncio.to_thread(json_format.Parse, body, kiln_pb2.SpecializeRequest())
        except (json_format.ParseError, UnicodeError) as error:
            raise InvalidInput(f"The body is not a SpecializeRequest in JSON: {error}") from error
        return await answer(
            await while_connected(request, service.specialize(message, _priority(request)))
        )

    @router.post(
        "/inspections",
        name="InspectFunction",
        responses={200: json_content(kiln_pb2.InspectFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY | InspectQuery.described(),
    )
    async def inspect(request: Request) -> Response:
        """Returns the signature, the compilability and the IR of one function in the body."""
        query = InspectQuery.read(request.query_params)
        service = service_of(request)
        digest = await _upload(request)
        work = service.inspect(digest, query.request())
        return await answer(await while_connected(request, work))

    @router.post(
        "/extractions",
        name="ExtractFunction",
        responses={200: json_content(kiln_pb2.ExtractFunctionResponse.DESCRIPTOR)},
        openapi_extra=_FILE_BODY | ExtractQuery.described(),
    )
    async def extract(request: Request) -> Response:
        """Returns a function of the library in the body, or makes one of a subgraph."""
        query = ExtractQuery.read(request.query_params)
        service = service_of(request)
        digest = await _upload(request)
        work = service.extract(digest, query.request())
        return await answer(await while_connected(request, work))

    @router.get(
        "/targets",
        name="ListTargets",
        responses={200: json_content(kiln_pb2.ListTargetsResponse.DESCRIPTOR)},
    )
    async def list_targets(request: Request) -> Response:
        """Returns what the workers can compile for."""
        return await answer(service_of(request).targets())

    @router.get(
        "/passes",
        name="ListPasses",
        responses={200: json_content(kiln_pb2.ListPassesResponse.DESCRIPTOR)},
    )
    async def list_passes() -> Response:
        """Returns the passes that a request may name, and those of each form."""
        return await answer(listed_passes())

    return router


def _priority(request: Request) -> str:
    return request.headers.get(PRIORITY_KEY, "")


async def _input_digest(request: Request, named: str) -> str:
    if not named:
        return await _upload(request)
    async for chunk in request.stream():
        if chunk:
            raise InvalidInput("Send a body or name a stored input's digest, but not both.")
    return named


async def _upload(request: Request) -> str:
    service = service_of(request)
    chunks = read_body(request, service.max_input_bytes)
    return await service.upload(chunks, inline=True, expected_bytes=declared_size(request))


async def _graph(request: Request, digest: str, query: GraphQuery) -> Response:
    if query.format == "binary":
        return await _blob(request, digest, _BINARY)
    printed = await while_connected(request, service_of(request).text_digest(digest))
    return await _blob(request, printed, "text/plain")


async def _blob(request: Request, digest: str, media_type: str) -> Response:
    size, chunks = await service_of(request).download(digest)
    headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
