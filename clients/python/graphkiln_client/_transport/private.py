"""The service that a job starts for itself when it has none. Jobs that are alike share one.

Each job holds a shared lock on one file, and the service ends once it can lock that alone.
"""

import contextlib
import hashlib
import importlib.util
import os
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from graphkiln_client import _background
from graphkiln_client._errors import KilnError
from graphkiln_client._shared import requirements, xla_flags

_START_SECONDS = 120
_POLL_SECONDS = 0.05
_LONGEST_TEMPORARY_PATH = 50
"""A socket's whole path has at most 107 bytes."""
_LONGEST_CAUSE = 400


def can_stand_in_for(server: str) -> bool:
    """Whether this environment can run the service, and nothing listens at that address."""
    version = getattr(sys.modules.get("tensorflow"), "__version__", "")
    if sys.platform != "linux" or not requirements.is_the_services_release(version):
        return False
    if requirements.missing_modules() or importlib.util.find_spec("graphkiln") is None:
        return False
    host, _, port = server.rpartition(":")
    return not _accepts(socket.AF_INET, (host, int(port)))


class PrivateService:
    def __init__(self) -> None:
        alike = (
            sys.executable,
            __file__,
            [os.environ.get(each) for each in ("XDG_CACHE_HOME", "HOME", "GRAPHKILN_CACHE_DIR")],
            xla_flags.effective(),
        )
        name = f"graphkiln-{os.getuid()}-{hashlib.sha256(repr(alike).encode()).hexdigest()[:16]}"
        base = tempfile.gettempdir()
        self._folder = Path(
            base if len(os.fsencode(base)) < _LONGEST_TEMPORARY_PATH else "/tmp", name
        )
        self._socket = self._folder / "socket"
        self._membership: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        # What answers there gives the job code to run, so no other user may.
        self._folder.mkdir(mode=0o700, exist_ok=True)
        status = self._folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077 or stat.S_ISLNK(status.st_mode):
            raise KilnError(
                f"The folder {self._folder} is not this user's alone.", "PERMISSION_DENIED"
            )

    @property
    def address(self) -> str:
        return f"unix:{self._socket}"

    def ensure_running(self) -> None:
        import fcntl  # Not above, since the plain client also runs on Windows.

        if not self._is_listening():
            _background.note_delay()
        with self._starting:
            if self._membership is None:
                self._membership = os.open(self._folder / "jobs", os.O_RDWR | os.O_CREAT, 0o600)
                fcntl.flock(self._membership, fcntl.LOCK_SH)
            deadline, has_started = time.monotonic() + _START_SECONDS, False
            while not self._is_listening():
                with (
                    contextlib.suppress(BlockingIOError),
                    (self._folder / "service").open("w") as lock,
                ):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if has_started:
                        raise self._failure("ended")
                    self._start(lock.fileno())
                    has_started = True
                if time.monotonic() > deadline:
                    raise self._failure("did not start in time")
                time.sleep(_POLL_SECONDS)

    def _is_listening(self) -> bool:
        return _accepts(socket.AF_UNIX, str(self._socket))

    def _start(self, lock: int) -> None:
        """It keeps the lock for as long as it lives."""
        module = "graphkiln.cli.private"
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, self._socket, self._folder / "jobs"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,  # Ctrl-C in one job must not end it for the others.
            )

    def _failure(self, what: str) -> KilnError:
        log = self._folder / "log"
        last = log.read_text(errors="replace").strip().rpartition("\n")[2][:_LONGEST_CAUSE]
        return KilnError(
            f"The job's private service {what}; see {log}. {last}", "FAILED_PRECONDITION"
        )


def _accepts(family: socket.AddressFamily, address: str | tuple[str, int]) -> bool:
    with socket.socket(family) as probe:
        probe.settimeout(_POLL_SECONDS)
        # One that is too busy to accept is still there.
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
            with contextlib.suppress(TimeoutError, BlockingIOError):
                probe.connect(address)
            return True
    return False
