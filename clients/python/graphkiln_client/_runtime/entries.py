"""Fetches and checks the service's entries, and has TensorFlow load each once in a process."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import tensorflow as tf

from graphkiln_client import _background, _compat
from graphkiln_client._runtime import cache_directory, function_defs, loader
from graphkiln_client._runtime.function_defs import Functions
from graphkiln_client._shared.environments import Environment
from graphkiln_client._transport.client import Client
from graphkiln_client.v1 import kiln_pb2


class Unloadable(Exception):
    """Its message is a clause that says why an entry cannot run in this job."""


@dataclass(frozen=True)
class Loaded:
    entry: kiln_pb2.Entry
    """Without its executable."""
    functions: Functions
    registered: list[_compat.Registered]

    @property
    def name(self) -> str:
        """Of the function to launch."""
        return next(reversed(self.functions))


_loaded: dict[str, Loaded] = {}
"""By digest. TensorFlow never frees an executable either."""
_outcomes: dict[tuple[str, str], Future[str]] = {}
"""By digest and device: what went wrong, or nothing."""
_locks: dict[str, threading.Lock] = {}
_PATIENCE_IN_A_STEP_SECONDS = 2


def load(
    client: Client,
    digest: str,
    job: Environment,
    device: str,
    cluster_key: str = "",
    in_a_step: bool = False,
) -> Loaded:
    """With no `cluster_key`, it is only a guess.

    Preparing takes one of TensorFlow's threads, and a step may be holding them all. So a step waits
    only briefly, and otherwise its XlaLaunch does the loading.
    """
    with _locks.setdefault(digest, threading.Lock()):
        known = _loaded.get(digest)
        entry = known.entry if known else kiln_pb2.Entry.FromString(client.blob(digest))
        _check(entry, job, cluster_key)
        loaded = _loaded[digest] = known or _install(entry)
    if in_a_step and tf.config.threading.get_inter_op_parallelism_threads() == 1:
        return loaded
    ours: Future[str] = Future()
    outcome = _outcomes.setdefault((digest, device), ours)
    if outcome is ours:
        prepare = functools.partial(_prepare, loaded, device, outcome)
        _background.start(prepare) if in_a_step else prepare()
    with contextlib.suppress(TimeoutError):
        if failure := outcome.result(_PATIENCE_IN_A_STEP_SECONDS if in_a_step else None):
            raise Unloadable(failure)
    return loaded


def compile_here(function: str, inputs: kiln_pb2.Entry, device: str) -> None:
    """For a registered function that has no entry. If it fails, its XlaLaunch will say why."""
    with contextlib.suppress(Exception), _background.inside_tensorflow(), tf.init_scope():
        loader.prepare(function, inputs, device)


def load_side_by_side(loads: Sequence[Callable[[], object]]) -> None:
    """Gives the later ones a head start. The caller still makes each call, and sees its errors."""

    def from_the_end() -> None:
        for each in reversed(loads[1:]):
            with contextlib.suppress(Exception):
                each()

    if len(loads) > 1:
        _background.start(from_the_end)


def check_origin(fingerprint: str, tensorflow_revision: str, job: Environment) -> None:
    if cause := Environment.parse(fingerprint).mismatch(job):
        raise Unloadable(f"an executable does not suit it: {cause}")
    if tensorflow_revision != tf.version.GIT_VERSION:
        raise Unloadable(
            f"the worker's TensorFlow is of revision {tensorflow_revision}, "
            f"and this job's of {tf.version.GIT_VERSION}"
        )


def _check(entry: kiln_pb2.Entry, job: Environment, cluster_key: str) -> None:
    check_origin(entry.fingerprint, entry.tensorflow_revision, job)
    if cluster_key not in ("", entry.cluster_key):
        raise Unloadable("it was given the executable of another cluster")


def _install(entry: kiln_pb2.Entry) -> Loaded:
    with _background.inside_tensorflow():
        try:
            cache_directory.write(entry.cached)
        except OSError as error:
            raise Unloadable(f"it cannot write an executable to the disk ({error})") from error
        entry.ClearField("cached")
        library = _compat.FunctionDefLibrary.FromString(entry.library)
        functions = function_defs.read_library(library)
        registered = list(map(_compat.Registered, functions.values()))
    # A cleared field's memory is freed only with its message.
    return Loaded(kiln_pb2.Entry.FromString(entry.SerializeToString()), functions, registered)


def _prepare(loaded: Loaded, device: str, outcome: Future[str]) -> None:
    failure = ""
    try:
        with _background.inside_tensorflow(), tf.init_scope():
            loader.prepare(loaded.name, loaded.entry, device)
    except Exception as error:
        failure = f"an executable did not load ({str(error).strip()})"
    finally:
        outcome.set_result(failure)
