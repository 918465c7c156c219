"""A front end's connection to the scheduler, which is made again whenever it is lost."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client, Security

from graphkiln.workers.dask.dask_task import PROGRESS_TOPIC

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 20
_CLOSE_SECONDS = 2

_log = logging.getLogger(__name__)


class SchedulerConnection:
    def __init__(
        self,
        address: str,
        security: Security,
        on_workers: Callable[[Mapping[str, Any]], None],
        on_progress: Callable[[str, str, str], None],
    ) -> None:
        self.client: Client | None = None
        self._address = address
        self._security = security
        self._on_workers = on_workers
        self._on_progress = on_progress

    async def keep(self) -> None:
        """Runs until it is cancelled."""
        while True:
            client = Client(  # type: ignore[no-untyped-call]
                self._address, security=self._security, asynchronous=True, set_as_default=False
            )
            try:
                await self._follow(client)
            except Exception as error:
                cause = error.__cause__ or error
                _log.warning("The scheduler at %s is out of reach: %r", self._address, cause)
            finally:
                self.client = None
                self._on_workers({})
                with contextlib.suppress(Exception):
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        await client.close()  # type: ignore[no-untyped-call]
            await asyncio.sleep(_POLL_SECONDS)

    async def _follow(self, client: Client) -> None:
        async with asyncio.timeout(_ANSWER_SECONDS):
            await client
        stream = client.scheduler_comm
        client.subscribe_topic(  # type: ignore[no-untyped-call]
            PROGRESS_TOPIC, lambda event: self._on_progress(*event[1])
        )
        self.client = client
        # Dask's client reconnects for a while by itself, but without its subscription.
        while client.scheduler_comm is stream and client.scheduler is not None:
            async with asyncio.timeout(_ANSWER_SECONDS):
                identity = await client.scheduler.identity(n_workers=-1)
            self._on_workers(identity["workers"])
            await asyncio.sleep(_POLL_SECONDS)
        raise ConnectionError("the connection closed")
