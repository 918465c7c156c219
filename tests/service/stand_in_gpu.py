"""A GPU that cannot be opened, and a task that autotunes without one, for real worker processes."""

import contextlib
import dataclasses
import json
import os
import sys

from prometheus_client import CollectorRegistry

from graphkiln.compiler.builds import Compiled
from graphkiln.machine.gpus import InstalledGpu
from graphkiln.service.cache import Cache
from graphkiln.service.executables import Executables, Order
from graphkiln.service.programs import Program
from graphkiln.service.routes import plan_routes
from graphkiln.settings import Limits
from graphkiln.store.store import Store
from graphkiln.tasks.compile import AutotuneCluster
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.queue_limit import Ticket
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.report_pb2 import Binding

ABSENT_GPU = InstalledGpu("GPU-00000000-absent", "NVIDIA H100 80GB HBM3", "cuda:sm_90")


class PretendToAutotune(AutotuneCluster):
    """The real task around a compiler whose executable tells, in JSON, what its process saw."""

    def obstacle(self):
        return "it is only pretence"

    def compile(self, store, stablehlo, build):
        from graphkiln.compiler import xla

        xla.compile_on_gpu = _pretend
        return super().compile(store, stablehlo, build)


def _pretend(stablehlo, build, tunings, memory_fraction):
    if b"crash" in stablehlo:
        os.abort()
    seen = {
        "tunings": sorted(path.name for path in tunings.iterdir()),
        "directory": str(tunings),
        "devices": os.environ["CUDA_VISIBLE_DEVICES"],
        "fraction": memory_fraction,
        "tensorflow": "tensorflow" in sys.modules,
    }
    (tunings / f"kernel-{len(stablehlo)}").write_text("fastest")
    return Compiled(json.dumps(seen).encode(), True, dict.fromkeys(build.extras, b"tuned"))


@dataclasses.dataclass
class Compilers:
    """The service's compile step, without its rewrite and so without TensorFlow."""

    engine: LocalEngine
    executables: Executables
    store: Store
    registry: CollectorRegistry

    async def get(self, stablehlo, target, gpu="", extras=()):
        """Returns the products and whether they were cached."""
        (route,) = plan_routes(self.engine.offers, "jaxlib", [target], pb.Job(gpu=gpu))
        digest = self.store.put_blob(stablehlo)
        program = Program(digest, digest, Binding(key=digest), in_place=False)
        return await self.executables.get(Order(program, route, extras), Ticket())

    def read(self, products, kind="executable"):
        return self.store.read_blob(products.digests[kind])

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"graphkiln_{name}", labels)


@contextlib.asynccontextmanager
async def compilers(cache_dir, devices, memory_fraction=0.25):
    registry = CollectorRegistry()
    metrics = TaskMetrics(registry)
    limits = Limits(300, 32 << 30, memory_fraction)
    store = Store(cache_dir)
    engine = LocalEngine(1, store.place, limits, metrics, devices=devices, preload=())
    executables = Executables(Cache(store, 1 << 30, engine, metrics))
    try:
        yield Compilers(engine, executables, store, registry)
    finally:
        await executables.close()
        await engine.close()
