"""This machine's GPUs, and their memory. It asks NVML, which starts no CUDA context."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from graphkiln.compiler.targets import (
    TARGETS,
    cuda,
    installed_version,
    missing_packages,
)
from graphkiln.errors import InvalidInput, quoted
from graphkiln.machine.installations import Installation

ALL, NONE = "all", "none"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InstalledGpu:
    uuid: str
    name: str
    target: str
    autotunes: bool = True
    """Whether jaxlib can use it. Otherwise only TensorFlow can."""


def find_devices(
    wanted: str = ALL, installations: Sequence[Installation] = ()
) -> list[InstalledGpu]:
    """`wanted` is `all`, `none`, or a list in the form of CUDA_VISIBLE_DEVICES."""
    if wanted == NONE:
        return []
    chosen = choose_devices(_installed_devices(), os.environ.get("CUDA_VISIBLE_DEVICES"), wanted)
    usable = []
    for device in chosen:
        obstacle = _obstacle(device)
        if obstacle and not any(each.has_cuda for each in installations):
            _log.warning("Not compiling on the %s %s: %s.", device.name, device.uuid, obstacle)
        else:
            usable.append(replace(device, autotunes=not obstacle))
    return usable


def choose_devices(
    installed: Sequence[InstalledGpu], visible: str | None, wanted: str
) -> list[InstalledGpu]:
    """The numbers in `wanted` count the devices that `visible` leaves."""
    devices = list(installed)
    if visible is not None:
        devices = []
        for entry in visible.split(","):
            # As CUDA does, it stops at the first entry that names no device.
            if (device := _named(installed, entry)) is None:
                break
            devices.append(device)
    if wanted != ALL:
        devices = [_required(devices, entry) for entry in wanted.split(",")]
    return list(dict.fromkeys(devices))


def _required(devices: Sequence[InstalledGpu], entry: str) -> InstalledGpu:
    if (device := _named(devices, entry)) is None:
        listed = "".join(f", {index} ({each.uuid})" for index, each in enumerate(devices))
        raise InvalidInput(
            f"There is no GPU {quoted(entry)} for --gpus; the choices are {ALL}, {NONE}{listed}."
        )
    return device


def _named(devices: Sequence[InstalledGpu], entry: str) -> InstalledGpu | None:
    """By its number, or by the start of its UUID."""
    entry = entry.strip()
    found = [
        device
        for index, device in enumerate(devices)
        if entry == str(index) or (entry.startswith("GPU-") and device.uuid.startswith(entry))
    ]
    return found[0] if len(found) == 1 else None


def _obstacle(device: InstalledGpu) -> str:
    if device.target not in TARGETS:
        return f"{device.target} is not a target"
    missing = missing_packages(device.target)
    missing += [package for package in cuda().autotuning_packages if not installed_version(package)]
    return f"that needs {', '.join(missing)}" if missing else ""


def _installed_devices() -> list[InstalledGpu]:
    try:
        import pynvml
    except ImportError:
        return []  # It comes with the `cuda` extra.
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
        ):
            _log.warning("Not compiling on any GPU, since NVML cannot start: %s.", error)
        return []
    try:
        return [
            InstalledGpu(
                pynvml.nvmlDeviceGetUUID(handle),
                pynvml.nvmlDeviceGetName(handle),
                "cuda:sm_{}{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
            )
            for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        ]
    except pynvml.NVMLError as error:
        _log.warning("Not compiling on any GPU, since NVML cannot list them: %s.", error)
        return []
    finally:
        pynvml.nvmlShutdown()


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
