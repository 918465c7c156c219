"""`graphkiln serve`."""

import asyncio
import logging
from typing import get_origin

import click
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from graphkiln.api.settings import Settings, flag_of


def _flags() -> list[click.Parameter]:
    return [
        click.Option(
            [flag_of(name)],
            metavar=name.rpartition("_")[2].upper(),
            multiple=get_origin(field.annotation) is tuple,
            help=_help(field),
        )
        for name, field in Settings.model_fields.items()
    ]


def _help(field: FieldInfo) -> str:
    if field.default_factory:
        return f"{field.description}"
    default = field.default
    shown = default.human_readable() if isinstance(default, ByteSize) else default
    return f"{field.description}  [default: {shown}]"


@click.command(params=_flags())
def serve(**flags: str | tuple[str, ...] | None) -> None:
    """Serve REST and gRPC until interrupted.

    Each option is also a variable: --http-port is GRAPHKILN_HTTP_PORT.
    """
    # Imported here so that --help does not wait for FastAPI.
    from graphkiln.api import server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(server.serve(Settings.load(**flags), _announce))


def _announce(http_address: str, grpc_address: str) -> None:
    click.echo(f"graphkiln is serving REST on http://{http_address} and gRPC on {grpc_address}")
