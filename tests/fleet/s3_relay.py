"""Stands before a real S3 server, and refuses the requests that a test chooses."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path))
        if status := self.server.refuse(self.command, self.path):
            self.send_error(status)
            return
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def relay_to(endpoint):
    """Its `refuse` takes a method and a path, and gives a status or None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream = endpoint.removeprefix("http://")
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        server.seen = []
        server.refuse = lambda method, path: None
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
