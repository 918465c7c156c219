"""Reads XLA_FLAGS and TF_XLA_FLAGS as XLA does, and picks those that can change an executable."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

VARIABLES = ("XLA_FLAGS", "TF_XLA_FLAGS")

# Dumps, paths, thread and device counts, and how TensorFlow's auto-clustering picks clusters.
_NO_EFFECT = re.compile(
    "xla_(enable_)?dump|xla_gpu_dump_|xla_detailed_logging|xla_gpu_cuda_data_dir"
    "|xla_force_host_platform_device_count|xla_gpu_force_compilation_parallelism"
    "|tf_xla_(persistent_cache_|auto_jit|cpu_global_jit|m.._cluster_size|clustering_|ops_to_cluster"
    "|cluster_exclude_ops|enable_xla_devices|enable_lazy_compilation|async_compilation"
    "|deterministic_cluster_names|disable_strict_signature_checks)"
)


def text_of(variable: str) -> str:
    """A value that does not begin with a flag is the name of a file of flags."""
    value = os.environ.get(variable, "").strip()
    return value if not value or value.startswith("-") else Path(value).read_text()


def parse(text: str) -> dict[str, str]:
    pairs = (word.lstrip("-").partition("=") for word in shlex.split(text))
    return {name: value if sign else "true" for name, sign, value in pairs}


def effective() -> dict[str, str]:
    """This process's flags that can change an executable for some target."""
    flags = {name: value for each in VARIABLES for name, value in parse(text_of(each)).items()}
    return {name: value for name, value in flags.items() if not _NO_EFFECT.match(name)}


def lowering_flags() -> str:
    """Those of them that TensorFlow reads when it turns ops into XLA's."""
    return as_text({name: value for name, value in effective().items() if name.startswith("tf_")})


def for_target(flags: Mapping[str, str], target: str) -> dict[str, str]:
    other = "xla_gpu_" if target == "cpu" else "xla_cpu_"
    return {name: value for name, value in sorted(flags.items()) if not name.startswith(other)}


def as_text(flags: Mapping[str, str]) -> str:
    return " ".join(f"--{name}={shlex.quote(value)}" for name, value in sorted(flags.items()))
