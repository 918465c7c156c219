"""One TCP address in front of servers that come and go."""

import contextlib
import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """Like a Kubernetes Service, it chooses a backend for each connection."""

    daemon_threads = True

    def __init__(self, choose_backend):
        super().__init__(("127.0.0.1", 0), Passage)
        self.choose_backend = choose_backend
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.passages = []


class Passage(socketserver.BaseRequestHandler):
    is_silenced = False

    def handle(self):
        self.server.passages.append(self)
        host, _, port = self.server.choose_backend().rpartition(":")
        with contextlib.suppress(OSError), socket.create_connection((host, port)) as backend:
            other = {self.request: backend, backend: self.request}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if not self.is_silenced:
                    other[source].sendall(data)


@contextlib.contextmanager
def running_relay(choose_backend):
    with Relay(choose_backend) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()
