"""The memory of this machine's GPUs, read from NVML at each scrape."""

import contextlib
from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector


class GpuMemory(Collector):
    def __init__(self, uuids: Sequence[str]) -> None:
        self._uuids = uuids

    def collect(self) -> Iterator[GaugeMetricFamily]:
        import pynvml  # It comes with the `cuda` extra.

        used = GaugeMetricFamily(
            "graphkiln_gpu_memory_used_bytes", "What all processes hold of a GPU.", labels=["gpu"]
        )
        total = GaugeMetricFamily(
            "graphkiln_gpu_memory_total_bytes", "A GPU's memory.", labels=["gpu"]
        )
        for uuid in self._uuids:
            # A GPU that has failed loses its own series, and the scrape keeps the rest.
            with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as stack:
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(uuid))
                used.add_metric([uuid], memory.used)
                total.add_metric([uuid], memory.total)
        yield used
        yield total
