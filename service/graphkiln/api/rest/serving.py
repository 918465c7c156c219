"""What happens around each call of the API: its token, its limits, its errors and its end."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from graphkiln.api.calls import Calls, stopping
from graphkiln.api.rest import problems
from graphkiln.errors import InvalidInput, JobError
from graphkiln.service.request_checks import MAX_HEAD_BYTES, check_size
from graphkiln.service.service import Service

T = TypeVar("T")

_TENANT_KEY = "x-graphkiln-tenant"


def served_route(calls: Calls) -> type[APIRoute]:
    """A kind of route that needs a token, is counted, and whose errors are problem documents."""

    class ServedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            self.summary = re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).capitalize()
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
                        response = await handle(request)
                        if service.tenant:
                            response.headers[_TENANT_KEY] = service.tenant
                        return response
                except Exception as error:
                    return problems.problem_for(error)

            return serve

    return ServedRoute


def service_of(request: Request) -> Service:
    return cast(Service, request.state.service)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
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


def _check_head(scope: Scope) -> None:
    size = sum(len(name) + len(value) for name, value in scope["headers"])
    size += len(scope["raw_path"]) + len(scope["query_string"])
    check_size(size, MAX_HEAD_BYTES, "URL with its headers")
