"""Chooses what runs a server's tasks."""

from graphkiln.api.settings import Settings
from graphkiln.jobs.admission import BoundedEngine
from graphkiln.jobs.devices import find_devices
from graphkiln.jobs.engine import Engine
from graphkiln.jobs.local_engine import LocalEngine
from graphkiln.jobs.metrics import JobMetrics


def make_engine(settings: Settings, metrics: JobMetrics) -> BoundedEngine:
    choose = _fleet_engine if settings.scheduler else _local_engine
    return BoundedEngine(choose(settings, metrics), settings.max_queue, metrics)


def _fleet_engine(settings: Settings, metrics: JobMetrics) -> Engine:
    # Imported here, since one machine needs no Dask.
    from graphkiln.api.fleet.security import security_of
    from graphkiln.jobs.fleet.dask_engine import DaskEngine
    from graphkiln.jobs.fleet.dask_setup import configure_dask

    configure_dask()
    security = security_of(settings, settings.scheduler)
    return DaskEngine(settings.scheduler, security, settings.place, metrics)


def _local_engine(settings: Settings, metrics: JobMetrics) -> Engine:
    return LocalEngine(
        settings.workers,
        settings.place,
        settings.limits,
        metrics,
        targets=settings.target,
        installations=settings.installations,
        devices=find_devices(settings.gpus, settings.installations),
    )
