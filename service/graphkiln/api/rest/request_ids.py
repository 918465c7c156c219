"""Names each request, in the logs and in its answer."""

from collections.abc import MutableMapping
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from graphkiln import logs
from graphkiln.api.calls import REQUEST_ID_KEY


class RequestIds:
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
