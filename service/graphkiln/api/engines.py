"""Chooses what runs a server's tasks."""

from graphkiln.api.settings import Settings
from graphkiln.jobs.admission import BoundedEngine
from graphkiln.jobs.devices import find_devices
from graphkiln.jobs.engine import Engine
from graphkiln.jobs.local_engine import LocalEngine
from graphkiln.jobs.metrics import JobMetrics


def make_engine(settings: Settings, metrics: JobMetrics) -> Engine:
    engine = LocalEngine(
        settings.workers,
        settings.place,
        settings.limits,
        metrics,
        targets=settings.target,
        devices=find_devices(settings.gpus),
    )
    return BoundedEngine(engine, settings.max_queue, metrics)
