"""What an executable depends on: the toolchain, and the machine that it is for."""

import functools
import hashlib
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from graphkiln.compiler.gpus import GPUS
from graphkiln.compiler.targets import (
    CPU,
    check_target,
    cuda,
    installed_version,
    packages,
    system_toolkit,
)
from graphkiln.errors import InvalidInput
from graphkiln_client._shared.environments import JOBS_CHOICE
from graphkiln_client._shared.processor import FIELDS, as_lines, from_lines, this_processor

_LONGEST_DESCRIPTION = 64 << 10
_GPU_SETTINGS = ("tensor_float_32", "op_determinism")


@dataclass(frozen=True)
class Machine:
    """What a compile is for."""

    fingerprint: str
    description: bytes = b""
    """What the compiler has to be told; empty for a target's usual machine."""
    settings: frozenset[str] = frozenset()
    """Those of `tensor_float_32` and `op_determinism` that the job has changed."""

    def with_settings(self, job: Mapping[str, str]) -> "Machine":
        """For jaxlib on a GPU. Neither changes its code for a CPU."""
        changed = {name: job[name] for name in _GPU_SETTINGS if job.get(name) in JOBS_CHOICE[name]}
        if not changed:
            return self
        fingerprint = as_lines(from_lines(self.fingerprint) | changed)
        return Machine(fingerprint, self.description, frozenset(changed))


def fingerprint(target: str) -> str:
    """Everything about this toolchain and machine that changes `target`'s executables."""
    parts = _toolchain(target)
    parts |= this_processor() if target == CPU else _device(GPUS[target].target_config())
    return as_lines(parts)


def autotuned_fingerprint(target: str, card: str) -> str:
    """The same for a compile on a GPU, whose libraries offer the kernels that it chooses from."""
    libraries = (*cuda().autotuning_packages, f"nvidia-cublas{cuda().suffix}")
    versions = {package: str(installed_version(package)) for package in libraries}
    return as_lines(_toolchain(target) | versions | {"card": card})


def job_processor(usual: str, jaxlib: str, description: str, topology: bytes) -> Machine:
    """A job's CPU; or a worker's, of fingerprint `usual`, if that suits it or for lack of another.

    Only a jaxlib that can read a topology writes one, and only its own version reads it right.
    """
    worker = from_lines(usual)
    if not topology or jaxlib != worker["jaxlib"]:
        return Machine(usual)
    if max(len(description), len(topology)) > _LONGEST_DESCRIPTION:
        raise InvalidInput(f"A job's cpu and topology have at most {_LONGEST_DESCRIPTION:,} bytes.")
    fields = from_lines(description)
    if "machine" not in fields or fields.keys() - FIELDS:
        raise InvalidInput(
            f"The job's cpu is not lines like `machine: x86_64`, named {', '.join(FIELDS)}."
        )
    parts = {name: value for name, value in worker.items() if name not in FIELDS} | fields
    if parts == worker:
        return Machine(usual)
    # The compiler reads the topology alone, so a wrong one must not reach other jobs.
    parts["topology"] = hashlib.sha256(topology).hexdigest()
    return Machine(as_lines(parts), topology)


def job_gpu(usual: str, description: str) -> Machine:
    """A job's GPU, in place of the card in a worker's fingerprint `usual`."""
    return Machine(as_lines(from_lines(usual) | _device(description)), description.encode())


def _toolchain(target: str) -> dict[str, str]:
    check_target(target)
    parts = {"target": target}
    parts |= {package: str(installed_version(package)) for package in packages(target)}
    if target != CPU and (toolkit := system_toolkit()):
        parts["ptxas"] = _assembler_version(toolkit)
    parts["XLA_FLAGS"] = _one_line(os.environ.get("XLA_FLAGS", ""))
    return parts


def _device(description: str) -> dict[str, str]:
    return {"device": _one_line(description)}


@functools.cache
def _assembler_version(toolkit: Path) -> str:
    output = subprocess.check_output([toolkit / "bin/ptxas", "--version"], text=True)
    return _one_line(output.rpartition("release")[2])


def _one_line(text: str) -> str:
    return " ".join(text.split())
