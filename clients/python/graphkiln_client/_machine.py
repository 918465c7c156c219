"""What the service needs to know of this job, and whether an executable is safe to load in it."""

import functools
import re
from importlib import metadata
from typing import Any

from graphkiln_client._processor import FEATURE_FIELDS, as_lines, from_lines, this_processor
from graphkiln_client.v1 import kiln_pb2

_MOST_FEATURES_NAMED = 6
_CUDA_PLUGIN = re.compile(r"jax-cuda\d+-pjrt")


def job(tensorflow: str, topology: bytes = b"") -> kiln_pb2.Job:
    return kiln_pb2.Job(
        tensorflow=tensorflow,
        jaxlib=_jaxlib_version(),
        cpu=as_lines(this_processor()),
        cpu_topology=topology,
    )


def mismatch(fingerprint: str, target: str = "cpu") -> str:
    """Why an executable must not be loaded on this `target`, as a clause; empty if it may be.

    jaxlib checks none of this: it loads the executable, and the process dies when it runs.
    """
    made_for, here = from_lines(fingerprint), this_processor()
    if made_for.get("target") != target:
        wanted = "a CPU" if target == "cpu" else target
        return f"it was compiled for {made_for.get('target') or 'an unknown target'}, not {wanted}"
    if made_for.get("jaxlib") != _jaxlib_version():
        installed = _jaxlib_version() or "none"
        return f"it was compiled by jaxlib {made_for.get('jaxlib')} and this job has {installed}"
    if target != "cpu":
        return _plugin_mismatch(made_for)
    theirs, ours = (f"{each.get('system')} on {each.get('machine')}" for each in (made_for, here))
    if theirs != ours:
        return f"it was compiled for {theirs} and this job runs {ours}"
    field = next((name for name in FEATURE_FIELDS if name in made_for and name in here), None)
    if field is None:
        same_host = "host" in here and made_for.get("host") == here["host"]
        return "" if same_host else "it was compiled on another host, whose CPU cannot be compared"
    if lacking := sorted(set(made_for[field].split()) - set(here[field].split())):
        more = " and more" if len(lacking) > _MOST_FEATURES_NAMED else ""
        named = ", ".join(lacking[:_MOST_FEATURES_NAMED])
        return f"it was compiled for CPU features that this host lacks ({named}{more})"
    return ""


def _plugin_mismatch(made_for: dict[str, str]) -> str:
    """The CUDA plugin, not jaxlib, holds the compiler and the runtime of a GPU."""
    plugin = next(filter(_CUDA_PLUGIN.fullmatch, made_for), None)
    if plugin is None:
        return "it does not say which CUDA plugin compiled it"
    if made_for[plugin] != (installed := _version(plugin) or "none"):
        return f"it was compiled by {plugin} {made_for[plugin]} and this job has {installed}"
    return ""


@functools.cache
def cpu_topology() -> bytes:
    """jaxlib's description of this CPU, with which a service can compile for it; or nothing."""
    release = tuple(int(part) for part in _jaxlib_version().split(".")[:3] if part.isdecimal())
    if release < (0, 11, 2):
        return b""
    from jaxlib import xla_client

    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    topology: Any = xla_client.get_topology_for_devices(client.local_devices())
    return bytes(topology.serialize())


def _jaxlib_version() -> str:
    return _version("jaxlib")


@functools.cache
def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""
