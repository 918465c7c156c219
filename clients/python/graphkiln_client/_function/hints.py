"""Names a function before it is traced, so that its executables can load meanwhile."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphkiln_client._function.settings import Settings
from graphkiln_client._shared.environments import Environment


def hint_for(
    python_function: Callable[..., Any], arguments: Any, settings: Settings, job: Environment
) -> str:
    """A name for this function that the next run of the job will arrive at before it traces."""
    owner = getattr(python_function, "__self__", None) or getattr(python_function, "model", None)
    code = getattr(python_function, "__code__", None)
    leaves = tf.nest.flatten([arguments, getattr(owner, "weights", None)])
    parts = [
        Path(sys.argv[0]).name if sys.argv else "",
        getattr(python_function, "__qualname__", ""),
        code and code.co_code,
        [f"{getattr(each, 'dtype', '')}{getattr(each, 'shape', '')}" for each in leaves],
        (settings.policy, settings.semantics, job.fingerprint),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def for_route(hint: str, route: str) -> str:
    """Each route has executables of its own."""
    return hint and hashlib.sha256(f"{hint} {route}".encode()).hexdigest()
