"""The machines that can be compiled for, and the packages that compile for each."""

import functools
import os
import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from graphkiln.compiler.gpus import GPUS
from graphkiln.errors import InvalidInput, quoted, suggestion

CPU = "cpu"
NO_TARGET = "none"
TARGETS = (CPU, *GPUS)
_MEANS_A_GPU = re.compile(r"gpu|cuda|nvidia|sm_?\d", re.IGNORECASE)


class Cuda(NamedTuple):
    """The packages of one major release."""

    major: int
    suffix: str
    """Of the packages whose names had one until CUDA 13."""
    toolkit_folder: str

    @property
    def plugin(self) -> str:
        return f"jax-cuda{self.major}-pjrt"

    @property
    def assembler(self) -> str:
        return f"nvidia-cuda-nvcc{self.suffix}"

    @property
    def toolkit_packages(self) -> tuple[str, ...]:
        return (self.assembler,) if self.suffix else (self.assembler, "nvidia-nvvm")

    @property
    def autotuning_packages(self) -> tuple[str, ...]:
        """What running on a GPU needs beyond the compiler."""
        return f"jax-cuda{self.major}-plugin", f"nvidia-cudnn-cu{self.major}"


_CUDAS = (Cuda(13, "", "nvidia/cu13"), Cuda(12, "-cu12", "nvidia/cuda_nvcc"))
_CPU_PACKAGES = ("jax", "jaxlib")


def cuda() -> Cuda:
    """The release of which the most is installed."""
    return max(
        _CUDAS,
        key=lambda e: sum(bool(installed_version(p)) for p in (e.plugin, *e.autotuning_packages)),
    )


def parse_targets(names: Sequence[str], offered: Sequence[str] | None = None) -> tuple[str, ...]:
    """Checks a request's targets and puts them in one order. With no names, it is the CPU.

    They have to be among `offered`, or without it, among what this installation can compile for.
    """
    targets = sorted(set(names)) or [CPU]
    if targets == [NO_TARGET]:
        return ()
    if NO_TARGET in targets:
        raise InvalidInput(f"The target {NO_TARGET!r} cannot be combined with another target.")
    for target in targets:
        if offered is None:
            check_target(target)
        else:
            _check_choice(target, offered)
    return tuple(targets)


def check_target(target: str) -> None:
    """Raises unless this installation can compile for `target`."""
    _check_choice(target, TARGETS)
    if missing := missing_packages(target):
        raise InvalidInput(
            f"The compiler for the target {target} is not installed: it needs "
            f"{', '.join(missing)}. Install the service with its `{_extra(target)}` extra."
        )


def missing_packages(target: str) -> list[str]:
    return [package for package in packages(target) if installed_version(package) is None]


def packages(target: str) -> tuple[str, ...]:
    if target == CPU:
        return _CPU_PACKAGES
    return (*_CPU_PACKAGES, cuda().plugin, *(() if system_toolkit() else cuda().toolkit_packages))


@functools.cache
def system_toolkit() -> Path | None:
    """The machine's own CUDA toolkit, where it has to stand in for NVIDIA's wheels."""
    if installed_version(cuda().assembler):
        return None
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    assembler = shutil.which("ptxas", path=f"{home}/bin") or shutil.which("ptxas")
    return Path(assembler).resolve().parent.parent if assembler else None


@functools.cache
def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_choice(target: str, offered: Sequence[str]) -> None:
    if target in offered:
        return
    choices = (*offered, NO_TARGET)
    listed = f"the choices are {', '.join(choices)}."
    if target not in TARGETS and _MEANS_A_GPU.search(target):
        cards = ", ".join(f"{name} ({gpu.name})" for name, gpu in GPUS.items())
        unserved = "" if GPUS.keys() & offered else " No worker here serves any of them."
        raise InvalidInput(
            f"Unknown target {quoted(target)}; {listed} A GPU's target names its architecture: "
            f"{cards}.{unserved}{suggestion(target, GPUS) if 'sm' in target else ''}"
        )
    if target not in TARGETS:
        raise InvalidInput(
            f"Unknown target {quoted(target)}; {listed}{suggestion(target, choices)}"
        )
    raise InvalidInput(
        f"No worker serves the target {target}; {listed} One that does needs the "
        f"`{_extra(target)}` extra, and no --target setting that leaves it out."
    )


def _extra(target: str) -> str:
    return "server" if target == CPU else "cuda"
