"""Errors over REST, as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from graphkiln.api.calls import retry_seconds
from graphkiln.tasks.failures import Overloaded, describe

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    "INVALID_ARGUMENT": HTTPStatus.BAD_REQUEST,
    "UNAUTHENTICATED": HTTPStatus.UNAUTHORIZED,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "FAILED_PRECONDITION": HTTPStatus.CONFLICT,
    "CANCELLED": HTTPStatus.CONFLICT,
    "OUT_OF_RANGE": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "UNIMPLEMENTED": HTTPStatus.NOT_IMPLEMENTED,
    "UNAVAILABLE": HTTPStatus.SERVICE_UNAVAILABLE,
    "DEADLINE_EXCEEDED": HTTPStatus.GATEWAY_TIMEOUT,
    "RESOURCE_EXHAUSTED": HTTPStatus.INSUFFICIENT_STORAGE,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="The name of the matching gRPC status code.")


def problem_for(failure: Exception) -> Response:
    error = describe(failure)
    status = _STATUSES.get(error.code, HTTPStatus.INTERNAL_SERVER_ERROR)
    if isinstance(failure, Overloaded):
        status = HTTPStatus.TOO_MANY_REQUESTS
    headers = {}
    if status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = 'Bearer realm="graphkiln"'
    if (seconds := retry_seconds(failure)) is not None:
        headers["Retry-After"] = str(seconds)
    return problem(status, error.code, error.message, headers)


def problem(
    status: HTTPStatus, code: str, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    document = Problem(title=status.phrase, status=status, detail=detail, code=code)
    return JSONResponse(document.model_dump(), status, headers, MEDIA_TYPE)
