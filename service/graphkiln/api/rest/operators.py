"""The routes for probes and for Prometheus, which need no token."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from graphkiln.api.calls import Calls, stopping
from graphkiln.api.rest import problems
from graphkiln.api.rest.openapi import RETRY
from graphkiln.errors import JobError


def operator_routes(calls: Calls, registry: CollectorRegistry) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse)

    @router.get("/healthz")
    async def healthz() -> str:
        """Answers while the process is alive."""
        return "ok\n"

    @router.get("/readyz", responses={503: RETRY})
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
