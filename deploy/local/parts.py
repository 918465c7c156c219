"""A fleet's scheduler, workers and front ends as plain processes on loopback."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_FREE_PORTS = {
    "scheduler": ("--port=0", "--http-port=0"),
    "worker": ("--http-port=0",),
    "serve": ("--http-port=0", "--grpc-port=0"),
}
_STOP_SECONDS = 60


class Part:
    """`graphkiln COMMAND FLAGS`, on free ports unless the flags name some."""

    def __init__(
        self, command: str, flags: Sequence[object], variables: Mapping[str, str], log: Path
    ) -> None:
        self.log = log
        self.http = ""
        """The URL that has /metrics."""
        self.address = ""
        """A front end's gRPC address, or else the scheduler's."""
        self._arguments = [command, "--host=127.0.0.1", *_FREE_PORTS[command], *map(str, flags)]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GRAPHKILN_", "AWS_"))
        }
        self._environment = inherited | dict(variables)

    def start(self, *more_flags: str) -> Self:
        """Returns at once, so that several can load side by side. It may follow `kill`."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "graphkiln", *self._arguments, *more_flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self._environment,
                start_new_session=True,
            )
        return self

    def listening(self) -> Self:
        """Waits for the line in which it gives its addresses."""
        assert self.process.stdout is not None
        with self.process.stdout as output:
            line = output.readline()
        http = re.search(r"https?://\S+", line)
        address = re.search(r"(?:gRPC on|scheduling on|working for) (\S+)", line)
        if not http or not address:
            raise RuntimeError(f"{self._arguments[0]} did not start:\n{self.log.read_text()}")
        self.http, self.address = http[0], address[1]
        return self

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
