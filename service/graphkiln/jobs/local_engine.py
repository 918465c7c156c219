"""The engine for one machine: a pool of general workers, and one for each model of GPU."""

import asyncio
from collections.abc import Callable, Sequence

from graphkiln.compiler.fingerprints import autotuned_fingerprint, fingerprint
from graphkiln.compiler.targets import CPU, TARGETS, missing_packages
from graphkiln.entries.installations import Installation
from graphkiln.jobs import tasks
from graphkiln.jobs.devices import Device
from graphkiln.jobs.engine import Offer, Progress, Task
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.pool import WorkerPool
from graphkiln.jobs.strikes import Strikes
from graphkiln.jobs.worker import Limits, WorkerFault
from graphkiln.store.store import Place, Store


class LocalEngine:
    def __init__(
        self,
        workers: int,
        place: Place,
        limits: Limits,
        metrics: JobMetrics,
        *,
        targets: Sequence[str] | None = (),
        devices: Sequence[Device] = (),
        installations: Sequence[Installation] = (),
        preload: Sequence[str] = tasks.HEAVY_MODULES,
    ) -> None:
        """With no `targets`, it offers all whose compiler is installed; with None, none."""
        if targets is None:
            targets, devices = (), ()
        elif targets:
            devices = [each for each in devices if each.target in targets]
        else:
            targets = [each for each in TARGETS if not missing_packages(each)]
        self._metrics = metrics
        self._strikes = Strikes(Store(place), metrics, limits)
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
                len(gpus), tasks.COMPILER_MODULES, place, limits, metrics, gpus, installations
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
        waited: float = 0,
    ) -> bytes:
        pool = self._general if offer is None else self._by_offer[offer]
        if pool is not self._general:
            # What fails on a GPU is compiled ahead of time instead.
            return await pool.run(task, progress, waited)
        strikes = await self._strikes.check(task)
        while True:
            try:
                return await pool.run(task, progress, waited)
            except WorkerFault as fault:
                if fault.cause == "lost":
                    raise
                strikes += 1
                await self._strikes.note(task, strikes, str(fault))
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
