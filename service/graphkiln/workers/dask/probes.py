"""A worker's HTTP port."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from graphkiln.errors import JobError


def serve_probes(
    host: str, port: int, registry: CollectorRegistry, ready: Callable[[], bool]
) -> int:
    """Serves in the running loop, so that a stuck worker fails its probe. Returns the port."""

    class Metrics(RequestHandler):
        def get(self) -> None:
            self.set_header("Content-Type", CONTENT_TYPE_LATEST)
            self.write(generate_latest(registry))

    class Probe(RequestHandler):
        def get(self, name: str) -> None:
            self.set_status(200 if name == "healthz" or ready() else 503)

    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise JobError("UNAVAILABLE", f"Cannot listen for HTTP: {error.strerror}.") from error
    routes = [("/metrics", Metrics), ("/(healthz|readyz)", Probe)]
    HTTPServer(Application(list(routes), log_function=lambda handler: None)).add_sockets(sockets)
    return int(sockets[0].getsockname()[1])
