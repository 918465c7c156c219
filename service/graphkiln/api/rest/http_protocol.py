"""uvicorn's fast HTTP parser, with the bound on a request's head that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from graphkiln.service.request_checks import MAX_HEAD_BYTES

# Past the routes' own limit, whose answer says more.
_MOST_HELD_BYTES = 4 * MAX_HEAD_BYTES


class BoundedHttp(HttpToolsProtocol):
    _held_bytes = 0
    """Read since the parser last handed anything on, so a body's trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > _MOST_HELD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's URL and headers are too large.")

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)
