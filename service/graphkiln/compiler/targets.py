"""The machines that can be compiled for, and what an executable for each depends on."""

import functools
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata

from graphkiln.compiler.gpus import GPUS
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln_client._processor import FIELDS, as_lines, from_lines, this_processor

CPU = "cpu"
NO_TARGET = "none"
TARGETS = (CPU, *GPUS)

CUDA_PLUGIN = "jax-cuda13-pjrt"
CUDA_ASSEMBLER = "nvidia-cuda-nvcc"
_CPU_PACKAGES = ("jax", "jaxlib")
_CUDA_PACKAGES = (*_CPU_PACKAGES, CUDA_PLUGIN, CUDA_ASSEMBLER, "nvidia-nvvm")
_LONGEST_DESCRIPTION = 64 << 10


@dataclass(frozen=True)
class Processor:
    """A job's CPU, where it is not this machine's."""

    description: str
    topology: bytes


def job_processor(jaxlib: str, description: str, topology: bytes) -> Processor | None:
    """None if the job gets this machine's executables, because they suit it or for lack of others.

    Only a jaxlib that can read a topology writes one, and only its own version reads it right.
    """
    if not topology or jaxlib != _version("jaxlib"):
        return None
    if max(len(description), len(topology)) > _LONGEST_DESCRIPTION:
        raise InvalidInput(f"A job's cpu and topology have at most {_LONGEST_DESCRIPTION:,} bytes.")
    fields = from_lines(description)
    if "machine" not in fields or fields.keys() - FIELDS:
        raise InvalidInput(
            f"The job's cpu is not lines like `machine: x86_64`, named {', '.join(FIELDS)}."
        )
    return None if fields == this_processor() else Processor(as_lines(fields), topology)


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


def fingerprint(target: str, processor: Processor | None = None) -> str:
    """Everything about the toolchain and the machine that changes `target`'s executables."""
    check_target(target)
    parts = {"target": target}
    parts |= {package: str(_version(package)) for package in _packages(target)}
    parts["XLA_FLAGS"] = " ".join(os.environ.get("XLA_FLAGS", "").split())
    if target != CPU:
        parts["device"] = " ".join(GPUS[target].target_config().split())
    elif processor is None:
        parts |= this_processor()
    else:
        parts |= from_lines(processor.description)
        # The compiler reads the topology alone, so a wrong one must not reach other jobs.
        parts["topology"] = hashlib.sha256(processor.topology).hexdigest()
    return as_lines(parts)


def _packages(target: str) -> tuple[str, ...]:
    return _CPU_PACKAGES if target == CPU else _CUDA_PACKAGES


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
