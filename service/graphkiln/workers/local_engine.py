"""The engine for one machine: a pool of general workers, and one for each model of GPU."""

import asyncio
from collections.abc import Callable, Sequence

from graphkiln.compiler.fingerprints import autotuned_fingerprint, fingerprint
from graphkiln.compiler.targets import CPU, TARGETS, missing_packages
from graphkiln.machine.gpus import InstalledGpu
from graphkiln.machine.installations import Installation
from graphkiln.settings import Limits
from graphkiln.store.store import Place, Store
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.engine import Offer
from graphkiln.workers.fair_queue import IsForeground, always_foreground
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.pool import WorkerPool
from graphkiln.workers.process import WorkerFault
from graphkiln.workers.process_main import ALL_MODULES, COMPILER_MODULES
from graphkiln.workers.quarantine import Quarantine


class LocalEngine:
    def __init__(
        self,
        workers: int,
        place: Place,
        limits: Limits,
        metrics: TaskMetrics,
        *,
        targets: Sequence[str] | None = (),
        devices: Sequence[InstalledGpu] = (),
        installations: Sequence[Installation] = (),
        preload: Sequence[str] = ALL_MODULES,
    ) -> None:
        """With no `targets`, it offers all whose compiler is installed; with None, none."""
        if targets is None:
            targets, devices = (), ()
        elif targets:
            devices = [each for each in devices if each.target in targets]
        else:
            targets = [each for each in TARGETS if not missing_packages(each)]
        self._metrics = metrics
        self._quarantine = Quarantine(Store(place), metrics, limits)
        self._general = WorkerPool(workers, preload, place, limits, metrics, (), installations)
        self._by_offer = {
            Offer(each, fingerprint(each), workers): self._general for each in targets
        }
        for each in installations if CPU in targets else ():
            self._by_offer[_entries_offer(each, CPU, workers)] = self._general
        self._gpu_pools: list[WorkerPool] = []
        for card, device in sorted({each.name: each for each in devices}.items()):
            target, gpus = device.target, [each.uuid for each in devices if each.name == card]
            pool = WorkerPool(
                len(gpus), COMPILER_MODULES, place, limits, metrics, gpus, installations
            )
            self._gpu_pools.append(pool)
            if device.autotunes:
                tuned = autotuned_fingerprint(target, card)
                self._by_offer[Offer(target, tuned, len(gpus), card)] = pool
            for each in installations:
                if each.has_cuda:
                    self._by_offer[_entries_offer(each, target, len(gpus), card)] = pool
        self._pools = [self._general, *self._gpu_pools]
        self.offers = tuple(self._by_offer)
        self.capacity = sum(pool.capacity for pool in self._pools)
        metrics.workers.set_function(lambda: sum(pool.loaded for pool in self._pools))

    @property
    def ready(self) -> bool:
        return self._general.ready

    @property
    def bytes_written(self) -> int:
        return sum(pool.bytes_written for pool in self._pools)

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        self._general.start(warm_up)
        for pool in self._gpu_pools:
            pool.start()

    async def run(
        self,
        task: Task,
        progress: Progress | None = None,
        offer: Offer | None = None,
        is_foreground: IsForeground = always_foreground,
        waited: float = 0,
    ) -> bytes:
        pool = self._general if offer is None else self._by_offer[offer]
        # What fails on a GPU is compiled ahead of time instead, so it is not held against the task.
        is_general = pool is self._general
        crashes = await self._quarantine.check(task) if is_general else 0
        lost = 0
        while True:
            try:
                return await pool.run(task, progress, is_foreground, waited)
            except WorkerFault as fault:
                if fault.cause == "lost":  # It never began the task, and each idle one may be dead.
                    if (lost := lost + 1) > pool.capacity:
                        raise
                elif not is_general:
                    raise
                else:
                    crashes += 1
                    await self._quarantine.note(task, crashes, str(fault))
                    # A limit of time or memory would only be passed again.
                    if fault.cause != "crash":
                        raise
                    self._metrics.task_retries.inc()
            waited = 0

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools))


def _entries_offer(installation: Installation, target: str, workers: int, card: str = "") -> Offer:
    built = installation.environment(target, card)
    return Offer(target, built.fingerprint, workers, card, built.tensorflow)
