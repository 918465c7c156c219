"""What an executable depends on: the toolchain, and the machine that it is for."""

import hashlib
import os
from dataclasses import dataclass

from graphkiln.compiler.gpus import GPUS
from graphkiln.compiler.targets import CPU, check_target, installed_version, packages
from graphkiln.errors import InvalidInput
from graphkiln_client._processor import FIELDS, as_lines, from_lines, this_processor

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
    if not topology or jaxlib != installed_version("jaxlib"):
        return None
    if max(len(description), len(topology)) > _LONGEST_DESCRIPTION:
        raise InvalidInput(f"A job's cpu and topology have at most {_LONGEST_DESCRIPTION:,} bytes.")
    fields = from_lines(description)
    if "machine" not in fields or fields.keys() - FIELDS:
        raise InvalidInput(
            f"The job's cpu is not lines like `machine: x86_64`, named {', '.join(FIELDS)}."
        )
    return None if fields == this_processor() else Processor(as_lines(fields), topology)


def fingerprint(target: str, processor: Processor | None = None) -> str:
    """Everything about the toolchain and the machine that changes `target`'s executables."""
    check_target(target)
    parts = {"target": target}
    parts |= {package: str(installed_version(package)) for package in packages(target)}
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
