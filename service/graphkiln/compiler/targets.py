"""The machines that can be compiled for, and the packages that compile for each."""

import functools
from collections.abc import Sequence
from importlib import metadata

from graphkiln.compiler.gpus import GPUS
from graphkiln.errors import InvalidInput, quoted, suggestion

CPU = "cpu"
NO_TARGET = "none"
TARGETS = (CPU, *GPUS)

CUDA_PLUGIN = "jax-cuda13-pjrt"
CUDA_ASSEMBLER = "nvidia-cuda-nvcc"
_CPU_PACKAGES = ("jax", "jaxlib")
_CUDA_PACKAGES = (*_CPU_PACKAGES, CUDA_PLUGIN, CUDA_ASSEMBLER, "nvidia-nvvm")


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
    if missing := [package for package in packages(target) if installed_version(package) is None]:
        extra = "runtime" if target == CPU else "cuda"
        raise InvalidInput(
            f"The compiler for the target {target} is not installed: it needs "
            f"{', '.join(missing)}. Install the service with its `{extra}` extra."
        )


def packages(target: str) -> tuple[str, ...]:
    return _CPU_PACKAGES if target == CPU else _CUDA_PACKAGES


@functools.cache
def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
