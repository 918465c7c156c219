"""The channel to the service, which is replaced when its connection is of no more use."""

import contextlib
import ipaddress
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

import grpc

from graphkiln_client._errors import KilnError
from graphkiln_client._transport.endpoint import Endpoint
from graphkiln_client.v1.kiln_pb2_grpc import KilnStub

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Or a new channel would share the old one's connection.
    ("grpc.use_local_subchannel_pool", 1),
)
_NO_PROXY = ("grpc.enable_http_proxy", 0)
"""gRPC would follow `https_proxy` even to reach this machine."""


@dataclass(eq=False)
class Channel:
    grpc: grpc.Channel
    stub: KilnStub
    calls: int = 0
    """Those in progress."""
    has_answered: bool = False


class Channels:
    """A channel keeps its connection, even to a server that is draining or has vanished."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.is_closed = False
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._current: Channel | None = None
        self._open: set[Channel] = set()

    @contextlib.contextmanager
    def current(self) -> Iterator[Channel]:
        """For one call. It opens a channel if there is none."""
        with self._lock:
            if self.is_closed:
                raise KilnError("The client is closed.", "CANCELLED")
            channel = self._current = self._current or _channel_to(self._endpoint)
            channel.calls += 1
            self._open.add(channel)
        try:
            yield channel
        finally:
            with self._lock:
                channel.calls -= 1
                if not channel.calls and channel is not self._current:
                    self._open.discard(channel)
                    channel.grpc.close()

    def retire(self, channel: Channel) -> None:
        """From within a call on it. Its other calls go on, since a draining server ends those."""
        with self._lock:
            if channel is self._current:
                self._current = None

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            for channel in self._open:
                channel.grpc.close()


def _channel_to(endpoint: Endpoint) -> Channel:
    options = (*_OPTIONS, _NO_PROXY) if _is_loopback(endpoint.server) else _OPTIONS
    if endpoint.tls:
        credentials = grpc.ssl_channel_credentials(endpoint.authorities)
        channel = grpc.secure_channel(endpoint.server, credentials, options)
    else:
        channel = grpc.insecure_channel(endpoint.server, options)
    return Channel(channel, KilnStub(channel))


def _is_loopback(server: str) -> bool:
    try:
        host = urlsplit("//" + server.removeprefix("dns:///")).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
