"""The machines that can be compiled for, and the packages that compile for each."""

import functools
import os
import shutil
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
AUTOTUNING_PACKAGES = ("jax-cuda13-plugin", "nvidia-cudnn-cu13")
"""What running on a GPU needs beyond the compiler."""
_CPU_PACKAGES = ("jax", "jaxlib")
_CUDA_PACKAGES = (*_CPU_PACKAGES, CUDA_PLUGIN)
_TOOLKIT_PACKAGES = (CUDA_ASSEMBLER, "nvidia-nvvm")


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
    return _CUDA_PACKAGES if system_toolkit() else (*_CUDA_PACKAGES, *_TOOLKIT_PACKAGES)


@functools.cache
def system_toolkit() -> Path | None:
    """The machine's own CUDA toolkit, where it has to stand in for NVIDIA's wheels."""
    if installed_version(CUDA_ASSEMBLER):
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
