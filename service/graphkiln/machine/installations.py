"""The installations of TensorFlow that a worker builds entries with. It imports none of them."""

import functools
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata

from graphkiln.errors import InvalidInput, quoted
from graphkiln_client._shared import processor, xla_flags
from graphkiln_client._shared.environments import Environment

DISTRIBUTIONS = ("tensorflow-cpu", "tensorflow", "tf-nightly-cpu", "tf-nightly")
_OLDEST_RELEASE = (2, 19)
_OLDEST_PYTHON = [3, 11]
_PROBE_SECONDS = 60
_PROBE = f"""
import json, sys
from importlib import metadata
found = {{n: d.version for n in {DISTRIBUTIONS} for d in metadata.distributions(name=n)}}
print(json.dumps([sys.version_info[:2], found]))
"""


@dataclass(frozen=True)
class Installation:
    python: str
    release: str
    has_cuda: bool

    def environment(self, target: str, card: str = "") -> Environment:
        machine = {"card": card} if card else processor.this_processor()
        return Environment.of(target, self.release, xla_flags.effective(), machine)


def own_release() -> str:
    """Empty if this Python has no TensorFlow."""
    found = (each.version for name in DISTRIBUTIONS for each in metadata.distributions(name=name))
    return next(found, "")


def find_installations(pythons: Sequence[str] = ()) -> list[Installation]:
    """The service's own, if it has one, and then that of each Python."""
    found = [_probe(sys.executable)]
    for python in pythons:
        if (installation := _probe(python)) is None:
            raise InvalidInput(f"The Python {quoted(python)} of --tensorflow has no TensorFlow.")
        found.append(installation)
    return list(dict.fromkeys(filter(None, found)))


@functools.cache
def _probe(python: str) -> Installation | None:
    try:
        printed = subprocess.run(
            [python, "-c", _PROBE], capture_output=True, check=True, timeout=_PROBE_SECONDS, cwd="/"
        ).stdout
        version, releases = json.loads(printed)
    except (OSError, subprocess.SubprocessError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it did not answer as one"
        raise InvalidInput(
            f"--tensorflow takes a Python program, and {quoted(python)} cannot be run: {cause}."
        ) from None
    name = next((each for each in DISTRIBUTIONS if each in releases), None)
    if name is None:
        return None
    release = releases[name]
    if version < _OLDEST_PYTHON or tuple(map(int, release.split(".")[:2])) < _OLDEST_RELEASE:
        raise InvalidInput(
            f"{quoted(python)} is Python {version[0]}.{version[1]} with TensorFlow {release}. "
            "Entries need Python 3.11 and TensorFlow 2.19, or later."
        )
    return Installation(python, release, not name.endswith("-cpu"))
