"""Chooses what runs a server's tasks."""

from graphkiln.machine.gpus import find_devices
from graphkiln.settings import Settings
from graphkiln.workers.engine import Engine
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics


def make_engine(settings: Settings, metrics: TaskMetrics) -> Engine:
    return (_fleet_engine if settings.scheduler else _local_engine)(settings, metrics)


def _fleet_engine(settings: Settings, metrics: TaskMetrics) -> Engine:
    # Imported here, since one machine needs no Dask.
    from graphkiln.workers.dask.config import configure_dask
    from graphkiln.workers.dask.engine import DaskEngine
    from graphkiln.workers.dask.security import security_of

    configure_dask()
    security = security_of(settings, settings.scheduler)
    return DaskEngine(settings.scheduler, security, settings.place, metrics)


def _local_engine(settings: Settings, metrics: TaskMetrics) -> Engine:
    return LocalEngine(
        settings.workers,
        settings.place_for_tasks,
        settings.limits,
        metrics,
        targets=settings.target,
        installations=settings.installations,
        devices=find_devices(settings.gpus, settings.installations),
    )
