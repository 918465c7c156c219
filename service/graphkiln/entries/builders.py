"""A worker's builders: one idle process for each TensorFlow, which forks for each build.

XLA reads its flags once in a process and never frees an executable, so no process builds twice.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import graphkiln
import graphkiln_client
from graphkiln.compiler.builds import Flags
from graphkiln.entries import fork_server
from graphkiln.errors import JobError, how_it_ended
from graphkiln.machine.installations import Installation
from graphkiln_client._shared.environments import ON_DEMAND, Environment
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

_STEPS = "graphkiln.tf_bridge.entries"


class Limits(NamedTuple):
    memory_bytes: int = 0
    task_seconds: float = 0


_installations: Sequence[Installation] = ()
_limits = Limits()
_connections: dict[str, socket.socket] = {}
"""By Python."""


def scratch_prefix(worker: int) -> str:
    """Of the folders that the worker of this process id leaves behind if it is killed."""
    return f"graphkiln-entry-{worker}-"


def start(installations: Sequence[Installation], limits: Limits) -> None:
    """Call it before TensorFlow has threads. If that is imported, its builder is only a fork."""
    global _installations, _limits
    _installations, _limits = installations, limits
    if "tensorflow" in sys.modules and any(e.python == sys.executable for e in installations):
        ours, theirs = socket.socketpair()
        if not os.fork():
            try:
                ours.close()
                fork_server.serve(theirs)
            finally:
                os._exit(0)
        theirs.close()
        _connections[sys.executable] = ours


def limits() -> Limits:
    return _limits


def own_fingerprint() -> str:
    """Of this Python's TensorFlow on the CPU; empty if it has none."""
    own = (each for each in _installations if each.python == sys.executable)
    return next((each.environment("cpu").fingerprint for each in own), "")


@contextlib.contextmanager
def order(function: bytes, binding: report_pb2.Binding, fingerprint: str) -> Iterator[Path]:
    """A folder that tells a step which cluster it is about."""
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
        yield folder


def build(
    function: bytes,
    stablehlo: bytes,
    binding: report_pb2.Binding,
    in_place: bool,
    fingerprint: str,
    flags: Flags = (),
) -> bytes:
    """Returns an Entry. With `stablehlo`, its function holds that in place of the cluster's ops."""
    with order(function, binding, fingerprint) as folder:
        (folder / "stablehlo").write_bytes(stablehlo)
        (folder / "flags").write_text(json.dumps(dict(flags)))
        if in_place:
            # If this fails, the next step builds an executable that copies.
            with beside(fingerprint, f"{_STEPS}:compile_in_place", folder) as wait:
                wait()
        with beside(fingerprint, f"{_STEPS}:build", folder) as wait:
            _check(wait(), folder)
        if ON_DEMAND in Environment.parse(fingerprint).settings:
            with beside(fingerprint, f"{_STEPS}:compile_on_demand", folder) as wait:
                _check(wait(), folder)
        return (folder / "entry").read_bytes()


@contextlib.contextmanager
def beside(fingerprint: str, step: str, folder: Path) -> Iterator[Callable[[], int | None]]:
    """Starts a step. Yields what waits for its exit status, which is None past the memory limit."""
    wanted = Environment.parse(fingerprint)
    python = next(
        each.python
        for each in _installations
        if each.release == wanted.tensorflow and (each.has_cuda or wanted.target == "cpu")
    )
    connection, child = _start(python, step, folder)

    def wait(memory_bytes: int = _limits.memory_bytes) -> int | None:
        try:
            return fork_server.wait(connection, child, memory_bytes)
        except (OSError, EOFError):
            raise JobError("UNAVAILABLE", "A builder died during its work. Try again.") from None

    try:
        yield wait
    except BaseException:
        with contextlib.suppress(JobError):
            wait(0)  # With no memory to spare, it is ended.
        raise


def _check(status: int | None, folder: Path) -> None:
    if status is None:
        raise JobError(
            "RESOURCE_EXHAUSTED",
            f"The entry step passed the limit of {_limits.memory_bytes >> 20} MiB of memory "
            "(the server's --worker-memory).",
        )
    if (folder / "error").exists():
        raise JobError(*json.loads((folder / "error").read_text()))
    if status:
        raise JobError("INTERNAL", f"TensorFlow {how_it_ended(status)} while it built an entry.")


def _start(python: str, step: str, folder: Path) -> tuple[socket.socket, int]:
    for _ in range(2):  # The builder may have died while it was idle.
        connection = _connections[python] = _connections.get(python) or _launch(python)
        try:
            return connection, fork_server.start(connection, step, folder)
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
