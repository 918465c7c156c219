"""Runs one machine's slots as a Dask worker, until a signal drains it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple

from distributed import Security, Status, Worker
from distributed.comm.addressing import unparse_host_port
from prometheus_client import CollectorRegistry

from graphkiln.errors import InvalidInput, JobError
from graphkiln.machine.gpus import InstalledGpu, find_devices
from graphkiln.settings import WorkerSettings
from graphkiln.signals import stop_signal
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.store.sweeper import sweep_if_due
from graphkiln.tasks import keys
from graphkiln.workers.dask.config import configure_dask
from graphkiln.workers.dask.dask_task import RUNNER, Runner
from graphkiln.workers.dask.probes import serve_probes
from graphkiln.workers.dask.resources import Resources
from graphkiln.workers.dask.security import check_private, security_of
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics, register_process_metrics
from graphkiln.workers.process_main import ALL_MODULES, COMPILER_MODULES
from graphkiln.workers.warm_up import warm_up

_POLL_SECONDS = 0.1
_SWEEP_SECONDS = 30
_QUIET_WAIT_SECONDS = 15
_WILDCARDS = ("0.0.0.0", "::")

_log = logging.getLogger(__name__)


async def work(settings: WorkerSettings, announce: Callable[[str], None]) -> None:
    """Calls `announce` with the address of its HTTP port. The scheduler need not be up yet."""
    if not settings.scheduler:
        raise InvalidInput("A worker needs --scheduler.")
    if "rewrite" in settings.role and not keys.toolchain().tensorflow:
        raise InvalidInput("Rewriting needs TensorFlow. Install it, or give --role compile.")
    security = security_of(settings, settings.scheduler)
    check_private(settings)
    configure_dask()
    stopping = stop_signal()
    devices = (
        find_devices(settings.gpus, settings.installations) if "compile" in settings.role else []
    )
    registry = CollectorRegistry()
    register_process_metrics(registry, [each.uuid for each in devices])
    member = _Member(settings, security, devices, TaskMetrics(registry))
    port = serve_probes(settings.host, settings.http_port, registry, lambda: member.joined)
    announce(unparse_host_port(settings.host, port))

    duties = [
        asyncio.create_task(each) for each in (member.stay(), member.sweep(), stopping.wait())
    ]
    try:
        ended, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        for duty in ended:
            duty.result()
    finally:
        for duty in duties:
            duty.cancel()
        await member.leave()


class _Member:
    """The slots stay warm while Dask's worker, which ends with its scheduler, is replaced."""

    def __init__(
        self,
        settings: WorkerSettings,
        security: Security,
        devices: Sequence[InstalledGpu],
        metrics: TaskMetrics,
    ) -> None:
        self._settings = settings
        self._security = security
        self._metrics = metrics
        self._rewrites = "rewrite" in settings.role
        self._resources = Resources(settings.store)
        self._engine = LocalEngine(
            settings.workers,
            settings.place_for_tasks,
            settings.limits,
            metrics,
            targets=settings.target if "compile" in settings.role else None,
            devices=devices,
            installations=settings.installations,
            preload=ALL_MODULES if self._rewrites else COMPILER_MODULES,
        )
        store = Store(settings.place)
        store.on_damage = metrics.corrupt_entries.inc
        self._runner = Runner(self._engine, store, self._resources)
        self._dask: Worker | None = None
        # Dask holds a task back until a slot is free, so the queue is there and not in the pools.
        metrics.queued_tasks.set_function(
            lambda: len(self._dask.state.constrained) if self._dask else 0
        )

    @property
    def joined(self) -> bool:
        return self._dask is not None and self._dask.status == Status.running

    async def stay(self) -> None:
        self._engine.start(warm_up if self._rewrites else None)
        while not self._engine.ready:
            await asyncio.sleep(_POLL_SECONDS)
        while True:
            self._dask = self._new_dask_worker()
            await self._join(self._dask)
            await self._dask.finished()  # type: ignore[no-untyped-call]
            self._dask = None
            _log.warning("The scheduler at %s is gone.", self._settings.scheduler)

    async def sweep(self) -> None:
        settings = self._settings
        while True:
            try:
                size = await asyncio.to_thread(sweep_if_due, settings.place, settings.cache_size)
                self._metrics.store_bytes.set(size)
            except StoreUnavailable as error:
                _log.warning("The store was not swept. %s", error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def leave(self) -> None:
        """Finishes what it is running, within the time allowed. Others get what it has not."""
        if self._dask is not None and self.joined:
            self._dask.status = Status.closing_gracefully
            deadline = time.monotonic() + self._settings.drain_seconds
            # A result stays in `data` until its front ends have it.
            while (self._dask.state.executing or self._dask.data) and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
            await self._dask.close()
        await self._engine.close()

    async def _join(self, worker: Worker) -> None:
        reminder = asyncio.get_running_loop().call_later(
            _QUIET_WAIT_SECONDS,
            _log.warning,
            "Still waiting for the scheduler at %s. Is it up, and do the certificates agree?",
            self._settings.scheduler,
        )
        try:
            await worker
        except RuntimeError as error:
            cause = error.__cause__ or error
            raise JobError("UNAVAILABLE", f"Cannot join the fleet: {cause}") from error
        finally:
            reminder.cancel()

    def _new_dask_worker(self) -> Worker:
        settings, offers = self._settings, self._engine.offers
        return Worker(
            settings.scheduler,
            # With no host, Dask takes the address from which it reaches the scheduler.
            host=None if settings.host in _WILDCARDS else unparse_host_port(settings.host),
            port=settings.port,
            security=self._security,
            nthreads=self._engine.capacity,
            resources=self._resources.met_by(settings.workers, self._rewrites, offers),
            startup_information={self._resources.offers_field: lambda _: [*map(astuple, offers)]},
            extensions={RUNNER: lambda _: self._runner},  # type: ignore[dict-item]
            memory_limit=0,
            dashboard=False,
            dashboard_address="127.0.0.1:0",
        )
