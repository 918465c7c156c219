"""Sets Dask up, in the same way for every part of a fleet."""

import logging

import dask

from graphkiln.workers.quarantine import MOST_CRASHES

_CONFIG = {
    "distributed.scheduler.allowed-failures": MOST_CRASHES - 1,
    "distributed.scheduler.worker-ttl": "60s",
    "distributed.comm.timeouts.connect": "10s",
    # These ports have no TLS, so they get nothing that shows tasks or changes anything.
    "distributed.scheduler.http.routes": [
        "distributed.http.health",
        "distributed.http.scheduler.prometheus",
    ],
    "distributed.worker.http.routes": [],
    # Only slots compute, so Dask's own watch on its process would be wasted.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # Each connection keeps its latest messages, and a task may carry large constants.
    "distributed.admin.low-level-log-length": 10,
    "distributed.diagnostics.nvml": False,
    "distributed.diagnostics.computations.max-history": 0,
}


def configure_dask() -> None:
    dask.config.set(_CONFIG)
    # Dask gives these their own handlers, which would bypass the format of the other lines.
    for name in ("distributed", "distributed.client", "tornado", "tornado.application"):
        logger = logging.getLogger(name)
        logger.handlers.clear()
        logger.propagate = True
        logger.setLevel(logging.WARNING)
    # Two front ends' copies of a task differ in who sent them and when, which is harmless.
    logging.getLogger("distributed.scheduler").addFilter(
        lambda record: "Detected different `run_spec`" not in str(record.msg)
    )
