"""`graphkiln worker`."""

import asyncio

import click

from graphkiln.cli.settings_flags import Flag, begin, flags_of, require_dask
from graphkiln.settings import WorkerSettings


@click.command(params=flags_of(WorkerSettings))
def worker(**flags: Flag) -> None:
    """Rewrite and compile for a fleet until interrupted.

    Each option is also a variable: --scheduler is GRAPHKILN_SCHEDULER.
    """
    settings = begin(WorkerSettings, flags)
    require_dask()
    from graphkiln.workers.dask.worker import work

    def announce(http_address: str) -> None:
        click.echo(
            f"graphkiln is working for {settings.scheduler} with /metrics on http://{http_address}"
        )

    asyncio.run(work(settings, announce))
