"""Puts the REST API, its description, the operators' routes and the page together."""

import functools
from http import HTTPStatus

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException

from graphkiln.api.calls import Calls
from graphkiln.api.page.routes import add_page
from graphkiln.api.rest import problems
from graphkiln.api.rest.openapi import describe_tokens
from graphkiln.api.rest.operators import operator_routes
from graphkiln.api.rest.origins import OriginCheck
from graphkiln.api.rest.request_ids import RequestIds
from graphkiln.api.rest.routes import api_routes
from graphkiln.errors import quoted
from graphkiln.settings import Settings
from graphkiln.tasks import keys


def create_app(calls: Calls, registry: CollectorRegistry, settings: Settings) -> FastAPI:
    api = api_routes(calls)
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
    app.include_router(operator_routes(calls, registry))
    add_page(app)
    if calls.tokens:
        describe_tokens(app.openapi(), api.prefix)
    else:
        app.add_middleware(OriginCheck, settings.allow_host, settings.on_loopback)
    app.add_middleware(RequestIds)
    return app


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
