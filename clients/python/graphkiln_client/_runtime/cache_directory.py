"""The directory of TensorFlow's persistent cache, in which a job's XlaLaunch finds its entries.

TensorFlow reads TF_XLA_FLAGS once, at its first use. The variable is changed for that moment
alone, so the job may still set it after its imports, and its child processes never see the change.
"""

import atexit
import contextlib
import importlib.util
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from graphkiln_client._shared import xla_flags
from graphkiln_client._shared.model_executables import file_name

if TYPE_CHECKING:
    from graphkiln_client.v1.kiln_pb2 import CacheFile

_VARIABLE = "TF_XLA_FLAGS"
_OWN_PREFIX = "graphkiln-entries-"
_WITNESS = "tf_xla_disable_constant_folding"
"""A flag that Python can read back, and so shows whether TensorFlow took ours."""
_TOO_LATE = (
    "TensorFlow was in use before graphkiln_client was imported; "
    "import it at the top of the job to load the service's executables"
)


@dataclass(frozen=True)
class _Directory:
    path: str
    is_own: bool
    prefix: str = "xla_compile_cache"
    device_types: str = ""


_directory: _Directory | None = None
_is_settled = False
_settling = threading.Lock()


def claim() -> None:
    """Arranges to name the directory to TensorFlow, whether or not that is imported yet."""
    with contextlib.suppress(Exception):
        if importlib.util.find_spec("tensorflow") is not None:
            import wrapt  # It comes with TensorFlow.

            wrapt.register_post_import_hook(_once_imported, "tensorflow")


def obstacle(target: str) -> str:
    """Why TensorFlow would not find an entry for the target, as a clause; empty if it would."""
    if _directory is None:
        return _TOO_LATE
    types = _directory.device_types
    if types and ("CPU" if target == "cpu" else "GPU") not in types.replace("_", ",").split(","):
        return "its --tf_xla_persistent_cache_device_types leaves this device out"
    if "://" in _directory.path:
        return "its --tf_xla_persistent_cache_directory is not on a local disk"
    return ""


def write(cached: "CacheFile") -> Path:
    """The file stays until the job ends, since another device may yet need it."""
    assert _directory is not None
    cached.key.prefix = _directory.prefix
    directory = Path(_directory.path)
    if _directory.is_own:
        _make_own(directory)
    else:
        directory.mkdir(parents=True, exist_ok=True)
    path = directory / file_name(cached)
    # TensorFlow never forgets a file that it once read in part.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".") as scratch:
        whole = Path(scratch, "entry")
        whole.write_bytes(cached.SerializeToString())
        whole.replace(path)
    atexit.register(_remove, path, os.getpid())
    return path


def _once_imported(tensorflow: object) -> None:
    with contextlib.suppress(Exception):
        from graphkiln_client import _compat

        _compat.before_first_use(_settle)


def _settle() -> None:
    global _directory, _is_settled
    with _settling, contextlib.suppress(Exception):
        if not _is_settled:
            _is_settled = True
            _directory = _choose()


def _choose() -> _Directory | None:
    text = xla_flags.text_of(_VARIABLE)
    flags = xla_flags.parse(text)
    path = flags.get("tf_xla_persistent_cache_directory", "")
    directory = _Directory(
        path or os.path.join(tempfile.gettempdir(), _OWN_PREFIX + uuid.uuid4().hex),
        not path,
        flags.get("tf_xla_persistent_cache_prefix", _Directory.prefix),
        flags.get("tf_xla_persistent_cache_device_types", ""),
    )
    if not directory.is_own:
        return directory
    from graphkiln_client import _compat

    wanted = flags.get(_WITNESS, "false").lower() in ("true", "1")
    # Read-only, or TensorFlow would store the job's own jit_compile functions there.
    ours = {
        "tf_xla_persistent_cache_directory": directory.path,
        "tf_xla_persistent_cache_read_only": "true",
        _WITNESS: str(not wanted).lower(),
    }
    with _variable_set(f"{text} {xla_flags.as_text(ours)}".strip()):
        if bool(_compat.is_constant_folding_disabled()) == wanted:
            return None
    _compat.set_constant_folding_disabled(wanted)
    return directory


@contextlib.contextmanager
def _variable_set(value: str) -> Iterator[None]:
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VARIABLE]
        else:
            os.environ[_VARIABLE] = before


def _make_own(directory: Path) -> None:
    """Executables are code, so no other user may put one there."""
    import fcntl  # Not above, since the plain client also runs on Windows.

    try:
        directory.mkdir(mode=0o700)
    except FileExistsError:
        if directory.lstat().st_uid != os.getuid():
            raise
        return
    # The lock ends with the process, so it tells the directories that killed jobs left behind.
    fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_SH)
    atexit.register(_remove, directory, os.getpid())
    for other in directory.parent.glob(_OWN_PREFIX + "*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(other, os.O_RDONLY | os.O_DIRECTORY))
            if any(other.iterdir()):  # An empty one may be about to be locked.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(other)


def _remove(path: Path, owner: int) -> None:
    """A forked child inherits its parent's exit handlers."""
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()
