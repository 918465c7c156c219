"""The flags that send a command's work to a server."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

_SERVER_OPTIONS = (
    click.option("--server", metavar="HOST:PORT", help="A server's gRPC address; by default none."),
    click.option(
        "--token", metavar="TOKEN", help="A token for it; GRAPHKILN_TOKEN is more private."
    ),
    click.option(
        "--ca",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Use TLS, and trust this PEM file; by default GRAPHKILN_CA.",
    ),
    click.option(
        "--tls/--no-tls", default=None, help="Use TLS even with no --ca; by default GRAPHKILN_TLS."
    ),
)


@dataclass(frozen=True)
class Server:
    """What is None here comes from the client's GRAPHKILN_* variables."""

    address: str
    token: str | None = field(repr=False)
    ca: Path | None
    tls: bool | None


def server_option(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command --server and the options that go with it, as its argument `server`."""

    @functools.wraps(command)
    def with_server(
        server: str | None, token: str | None, ca: Path | None, tls: bool | None, **given: Any
    ) -> None:
        if server is None and (token or ca or tls):
            raise click.UsageError("--token, --ca and --tls need --server.")
        command(server=None if server is None else Server(server, token, ca, tls), **given)

    decorated: Callable[..., None] = with_server
    for option in reversed(_SERVER_OPTIONS):
        decorated = option(decorated)
    return decorated
