"""A worker's builders: one idle process for each TensorFlow, which forks for each build.

XLA reads its flags once in a process and never frees an executable, so no process builds twice.
"""

import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import graphkiln
import graphkiln_client
from graphkiln.entries import fork_server
from graphkiln.errors import JobError, how_it_ended
from graphkiln.machine.installations import Installation
from graphkiln_client._shared.environments import Environment
from graphkiln_client.v1 import kiln_pb2, report_pb2

# The other Python is lent these two packages alone, since the rest of ours may clash with its own.
_LAUNCHER = """
import importlib.util, socket, sys
for name, path in zip(("graphkiln", "graphkiln_client"), sys.argv[2:]):
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
from graphkiln.entries import fork_server
fork_server.serve(socket.socket(fileno=int(sys.argv[1])))
"""

_installations: Sequence[Installation] = ()
_memory_bytes = 0
_connections: dict[str, socket.socket] = {}
"""By Python."""


def scratch_prefix(worker: int) -> str:
    """Of the folders that the worker of this process id leaves behind if it is killed."""
    return f"graphkiln-entry-{worker}-"


def start(installations: Sequence[Installation], memory_bytes: int) -> None:
    """Call it before TensorFlow has threads. If that is imported, its builder is only a fork."""
    global _installations, _memory_bytes
    _installations, _memory_bytes = installations, memory_bytes
    if "tensorflow" in sys.modules and any(e.python == sys.executable for e in installations):
        importlib.import_module(fork_server.BUILD_MODULE)
        ours, theirs = socket.socketpair()
        if not os.fork():
            try:
                ours.close()
                fork_server.serve(theirs)
            finally:
                os._exit(0)
        theirs.close()
        _connections[sys.executable] = ours


def build(
    function: bytes, stablehlo: bytes, binding: report_pb2.Binding, in_place: bool, fingerprint: str
) -> bytes:
    """Returns an Entry. With `stablehlo`, its function holds that in place of the cluster's ops."""
    wanted = Environment.parse(fingerprint)
    python = next(
        each.python
        for each in _installations
        if each.release == wanted.tensorflow and (each.has_cuda or wanted.target == "cpu")
    )
    slots = [f"resource:{e.spec}" if e.kind == "variable" else e.spec for e in binding.parameters]
    entry = kiln_pb2.Entry(
        cluster_key=binding.key,
        fingerprint=fingerprint,
        library=function,
        specs=[*(each.spec for each in binding.constants), *slots],
        constants=binding.constants,
    )
    with tempfile.TemporaryDirectory(prefix=scratch_prefix(os.getpid())) as name:
        folder = Path(name)
        (folder / "order").write_bytes(entry.SerializeToString())
        (folder / "binding").write_bytes(binding.SerializeToString())
        (folder / "stablehlo").write_bytes(stablehlo)
        if in_place:
            # If this fails, the next step builds an executable that copies.
            _run(python, "compile_in_place", folder)
        _check(_run(python, "build", folder), folder)
        return (folder / "entry").read_bytes()


def _check(status: int | None, folder: Path) -> None:
    if status is None:
        raise JobError(
            "RESOURCE_EXHAUSTED",
            f"The entry step passed the limit of {_memory_bytes >> 20} MiB of memory "
            "(the server's --worker-memory).",
        )
    if (folder / "error").exists():
        raise JobError(*json.loads((folder / "error").read_text()))
    if status:
        raise JobError("INTERNAL", f"TensorFlow {how_it_ended(status)} while it built an entry.")


def _run(python: str, step: str, folder: Path) -> int | None:
    """Returns the step's exit status, or None if it passed the limit of memory."""
    for _ in range(2):  # The builder may have died while it was idle.
        connection = _connections[python] = _connections.get(python) or _launch(python)
        try:
            return fork_server.ask(connection, step, folder, _memory_bytes)
        except (OSError, EOFError):
            _connections.pop(python).close()
    raise JobError("UNAVAILABLE", f"The TensorFlow of {python} does not start; the log says why.")


def _launch(python: str) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        packages = [str(each.__file__) for each in (graphkiln, graphkiln_client)]
        command = [python, "-c", _LAUNCHER, str(theirs.fileno()), *packages]
        subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, cwd="/")
    return ours
