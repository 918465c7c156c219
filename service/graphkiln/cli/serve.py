"""`graphkiln serve`."""

import asyncio

import click

from graphkiln.cli.settings_flags import Flag, begin, flags_of, require_dask
from graphkiln.machine.memory import return_freed_memory
from graphkiln.settings import Settings


@click.command(params=flags_of(Settings))
def serve(**flags: Flag) -> None:
    """Serve REST and gRPC until interrupted.

    With --scheduler it is a fleet's front end, and runs no workers itself.
    Each option is also a variable: --http-port is GRAPHKILN_HTTP_PORT.
    """
    return_freed_memory()
    # Imported here so that --help does not wait for FastAPI.
    from graphkiln.api import server

    settings = begin(Settings, flags)
    if settings.scheduler:
        require_dask()
    scheme = "https" if settings.tls_cert else "http"

    def announce(http_address: str, grpc_address: str) -> None:
        click.echo(
            f"graphkiln is serving REST on {scheme}://{http_address} and gRPC on {grpc_address}"
        )

    asyncio.run(server.serve(settings, announce))
