"""The machines that can be compiled for, and what an executable for each depends on."""

import functools
import os
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from graphkiln.compiler.gpus import GPUS
from graphkiln.errors import InvalidInput, quoted, suggestion

CPU = "cpu"
NO_TARGET = "none"
TARGETS = (CPU, *GPUS)

CUDA_PLUGIN = "jax-cuda13-pjrt"
CUDA_ASSEMBLER = "nvidia-cuda-nvcc"
_CPU_PACKAGES = ("jax", "jaxlib")
_CUDA_PACKAGES = (*_CPU_PACKAGES, CUDA_PLUGIN, CUDA_ASSEMBLER, "nvidia-nvvm")

# LLVM picks instructions by the features, and schedules them by the model.
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "flags"),  # x86
    *("CPU implementer", "CPU part", "Features"),  # Arm
)


def parse_targets(names: Sequence[str]) -> tuple[str, ...]:
    """Checks a request's targets and puts them in one order. With no names, it is the CPU."""
    targets = sorted(set(names)) or [CPU]
    if targets == [NO_TARGET]:
        return ()
    if NO_TARGET in targets:
        raise InvalidInput(f"The target {NO_TARGET!r} cannot be combined with another target.")
    for target in targets:
        check_target(target)
    return tuple(targets)


def check_target(target: str) -> None:
    """Raises unless this installation can compile for `target`."""
    if target not in TARGETS:
        choices = (*TARGETS, NO_TARGET)
        raise InvalidInput(
            f"Unknown target {quoted(target)}; the choices are {', '.join(choices)}."
            + suggestion(target, choices)
        )
    if missing := [package for package in _packages(target) if _version(package) is None]:
        extra = "runtime" if target == CPU else "cuda"
        raise InvalidInput(
            f"The compiler for the target {target} is not installed: it needs "
            f"{', '.join(missing)}. Install the service with its `{extra}` extra."
        )


def fingerprint(target: str) -> str:
    """Everything about the toolchain and this machine that changes `target`'s executables."""
    check_target(target)
    parts = {"target": target}
    parts |= {package: str(_version(package)) for package in _packages(target)}
    parts["XLA_FLAGS"] = " ".join(os.environ.get("XLA_FLAGS", "").split())
    if target == CPU:
        parts |= _host_cpu()
    else:
        parts["device"] = " ".join(GPUS[target].target_config().split())
    return "".join(f"{name}: {value}\n" for name, value in parts.items())


def _packages(target: str) -> tuple[str, ...]:
    return _CPU_PACKAGES if target == CPU else _CUDA_PACKAGES


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def _host_cpu() -> dict[str, str]:
    host = {"system": platform.system(), "machine": platform.machine()}
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        first_core = ""
    lines = (line.partition(":") for line in first_core.splitlines())
    fields = {name.strip(): " ".join(sorted(value.split())) for name, _, value in lines}
    known = {name: fields[name] for name in _CPU_FIELDS if name in fields}
    # Code for features that a CPU lacks crashes, so a host that hides them shares with no other.
    return host | (known or {"host": platform.node()})
