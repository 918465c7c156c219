"""Runs Dask's scheduler until a signal stops it. It keeps nothing that a restart would lose."""

import socket
from collections.abc import Callable
from typing import Any

from distributed import Scheduler
from distributed.comm.addressing import unparse_host_port

from graphkiln.errors import JobError
from graphkiln.settings import SchedulerSettings
from graphkiln.signals import stop_signal
from graphkiln.workers.dask.config import configure_dask
from graphkiln.workers.dask.security import check_private, security_of


class _Scheduler(Scheduler):
    async def listen(self, *arguments: Any, **options: Any) -> None:
        # Bound to every address, Dask would learn its own by aiming a socket at a public one.
        await super().listen(  # type: ignore[no-untyped-call]
            *arguments, default_host=socket.gethostname(), **options
        )


async def schedule(settings: SchedulerSettings, announce: Callable[[str, str], None]) -> None:
    """Calls `announce` with its own address and that of its HTTP port."""
    security = security_of(settings)
    check_private(settings)
    configure_dask()
    stopping = stop_signal()
    scheduler = _Scheduler(
        host=unparse_host_port(settings.host),
        port=settings.port,
        protocol="tls" if settings.cluster_ca else "tcp",
        security=security,
        dashboard=False,
        dashboard_address=unparse_host_port(settings.host, settings.http_port),
    )
    # Dask takes another port when that one is in use, where no probe would find it.
    http_port = scheduler.http_server.port  # type: ignore[attr-defined]
    if settings.http_port not in (0, http_port):
        raise JobError("UNAVAILABLE", f"Cannot listen on the port {settings.http_port}.")
    try:
        await scheduler
    except RuntimeError as error:
        raise JobError("UNAVAILABLE", f"Cannot start: {error.__cause__ or error}") from error
    announce(scheduler.address, unparse_host_port(settings.host, http_port))
    await stopping.wait()
    await scheduler.close()
