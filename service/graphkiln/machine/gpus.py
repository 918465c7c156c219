"""This machine's GPUs, and their memory. It asks NVML, which starts no CUDA context."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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

ALL, REQUIRED, NONE = "all", "required", "none"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InstalledGpu:
    uuid: str
    name: str
    target: str
    autotunes: bool = True
    """Whether jaxlib can use it. Otherwise only TensorFlow can."""
    cuda_major: int | None = None
    """Of the newest CUDA that its driver runs."""


class _NoGpus(Exception):
    """NVML shows none."""

    def __init__(self, why: str, is_usual: bool = False) -> None:
        super().__init__(why)
        self.is_usual = is_usual
        """On a machine that has none."""


def find_devices(
    wanted: str = ALL, installations: Sequence[Installation] = ()
) -> list[InstalledGpu]:
    """`wanted` is `all`, `required`, `none`, or a list in the form of CUDA_VISIBLE_DEVICES."""
    if wanted == NONE:
        return []
    try:
        installed = _installed_devices()
    except _NoGpus as why:
        if wanted != ALL:
            raise InvalidInput(f"--gpus is {quoted(wanted)}, but {why}.") from None
        if not why.is_usual or _has_device_files():
            _log.warning("Not compiling on any GPU, since %s.", why)
        return []
    usable: list[InstalledGpu] = []
    faults: list[str] = []
    for device in choose_devices(installed, os.environ.get("CUDA_VISIBLE_DEVICES"), wanted):
        if not (obstacle := _obstacle(device)):
            usable.append(device)
            continue
        faults.append(f"the {device.name} {device.uuid}: {obstacle}")
        if any(each.has_cuda for each in installations):
            _log.warning("Only TensorFlow's entries are built on %s.", faults[-1])
            usable.append(replace(device, autotunes=False))
        else:
            _log.warning("Not compiling on %s.", faults[-1])
    if wanted == REQUIRED and not usable:
        why_not = f"it cannot compile on {faults[0]}" if faults else "no GPU is visible"
        raise InvalidInput(f"--gpus is {quoted(wanted)}, but {why_not}.")
    return usable


def _has_device_files() -> bool:
    """A device plugin adds the device's file even where the driver's libraries are not found."""
    return any(Path("/dev").glob("nvidia[0-9]*"))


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
    if wanted not in (ALL, REQUIRED):
        devices = [_required(devices, entry) for entry in wanted.split(",")]
    return list(dict.fromkeys(devices))


def _required(devices: Sequence[InstalledGpu], entry: str) -> InstalledGpu:
    if (device := _named(devices, entry)) is None:
        listed = "".join(f", {index} ({each.uuid})" for index, each in enumerate(devices))
        raise InvalidInput(
            f"There is no GPU {quoted(entry)} for --gpus; the choices are "
            f"{REQUIRED}, {ALL}, {NONE}{listed}."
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
    if missing:
        return f"that needs {', '.join(missing)}"
    if device.cuda_major is not None and device.cuda_major < cuda().major:
        return (
            f"its driver runs CUDA {device.cuda_major} at most, and the compiler installed is for "
            f"CUDA {cuda().major}"
        )
    return ""


def _installed_devices() -> list[InstalledGpu]:
    try:
        import pynvml
    except ImportError:
        raise _NoGpus("nvidia-ml-py, of the `cuda` extra, is not installed", True) from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            why = "the driver's libnvidia-ml.so.1 is not on the library path (LD_LIBRARY_PATH)"
            raise _NoGpus(why, is_usual=True) from None
        is_usual = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
        raise _NoGpus(f"NVML cannot start: {error}", is_usual) from None
    try:
        return [
            InstalledGpu(
                pynvml.nvmlDeviceGetUUID(handle),
                pynvml.nvmlDeviceGetName(handle),
                "cuda:sm_{}{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
                # It asks libcuda, so a container's compatibility libraries count.
                cuda_major=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
            )
            for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        ]
    except pynvml.NVMLError as error:
        raise _NoGpus(f"NVML cannot list them: {error}") from None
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
