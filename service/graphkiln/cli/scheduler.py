"""`graphkiln scheduler`."""

import asyncio

import click

from graphkiln.cli.settings_flags import Flag, begin, flags_of, require_dask
from graphkiln.settings import SchedulerSettings


@click.command(params=flags_of(SchedulerSettings))
def scheduler(**flags: Flag) -> None:
    """Share a fleet's tasks among its workers until interrupted.

    Each option is also a variable: --port is GRAPHKILN_PORT.
    """
    settings = begin(SchedulerSettings, flags)
    require_dask()
    from graphkiln.workers.dask.scheduler import schedule

    asyncio.run(schedule(settings, _announce))


def _announce(address: str, http_address: str) -> None:
    click.echo(
        f"graphkiln is scheduling on {address} with /health and /metrics on http://{http_address}"
    )
