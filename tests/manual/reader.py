"""Follows a page as its reader would: in one folder, one shell and one Python session."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.manual.pages import CHECKOUT, RUNNABLE
from tests.service.running import PATIENCE_SECONDS, clean_environment

# Without a server, each of these would spend seconds on starting a worker of its own.
_SHARING_THE_SERVER = """
graphkiln() {
  case "$* " in
    *" --server "*) command graphkiln "$@" ;;
    compile*|explain*|verify*|inspect*|extract*|rewrite-model*)
      command graphkiln "$@" --server "$GRAPHKILN_SERVER" ;;
    *) command graphkiln "$@" ;;
  esac
}
"""


class Reader(contextlib.ExitStack):
    """`folder` has to be the current directory, and `environment` the process's."""

    def __init__(self, folder, server, *, alone=False):
        """With `alone`, a command that names no server does the work itself, as written."""
        super().__init__()
        self._folder = folder
        self._take_ports(server.http, server.grpc)
        self._preamble = "" if alone else _SHARING_THE_SERVER
        self._names = {"__name__": "__main__"}
        self._printed = None
        self.environment = clean_environment(
            PATH=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            XDG_CACHE_HOME=folder / ".cache",
            GRAPHKILN_SERVER=server.grpc,
            GRAPHKILN_HTTP_PORT=0,
            GRAPHKILN_GRPC_PORT=0,
            GRAPHKILN_WORKERS=1,
            no_proxy="127.0.0.1,localhost",
        )
        for example in CHECKOUT.glob("examples/*.*"):
            copy = Path(shutil.copy(example, self._new(f"examples/{example.name}")))
            copy.write_text(self._addressed(example.read_text()))
        (folder / ".variables").touch()

    def follow(self, page):
        for block in page.blocks():
            if block.is_skipped:
                self._printed = None
            elif block.marker == "output":
                assert self._printed is not None, f"{block.place} is the output of nothing."
                missing = first_missing(self._addressed(block.text), self._printed)
                assert not missing, f"{block.place} shows {missing!r}, not in:\n{self._printed}"
            elif block.marker.startswith("save as "):
                self._new(block.marker.removeprefix("save as ")).write_text(block.text)
            elif block.marker == "serves":
                self._printed = self._serve(block)
            elif block.language in RUNNABLE:
                run = self._shell if block.language == "sh" else self._python
                self._printed = run(block)

    def _shell(self, block):
        done = subprocess.run(
            self._bash(block),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        status = int(block.marker.removeprefix("exits with ") or 0)
        assert done.returncode == status, f"{block.place} printed:\n{done.stdout}"
        return done.stdout

    def _python(self, block):
        """In this process, which has TensorFlow loaded; from a file, for the stack traces."""
        script = self._new(re.sub(r"\W", "_", block.place) + ".py")
        script.write_text(self._addressed(block.text))
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(script.read_text(), script, "exec"), self._names)
        return printed.getvalue()

    def _serve(self, block):
        shell = subprocess.Popen(self._bash(block), stdout=subprocess.PIPE, text=True)
        self.enter_context(shell)
        self.callback(_stop_children, shell)
        line = shell.stdout.readline()
        addresses = re.search(r"REST on (\S+) and gRPC on (\S+)", line)
        assert addresses, f"{block.place} printed {line!r}."
        self._take_ports(*addresses.groups())
        return line

    def _bash(self, block):
        """Variables are exported and saved, so that the next block has them."""
        start = "set -aeo pipefail; source .variables; trap 'export -p > .variables' EXIT"
        return ["bash", "-c", "\n".join([start, self._preamble, self._addressed(block.text)])]

    def _take_ports(self, http, grpc):
        self._ports = {"8080": http.rpartition(":")[2], "8081": grpc.rpartition(":")[2]}

    def _addressed(self, text):
        """Nothing may reach the default ports, or listen beyond loopback."""
        text = re.sub(r"\b808[01]\b", lambda port: self._ports[port[0]], text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def _new(self, name):
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def first_missing(shown, printed):
    """The first line shown that was not printed after those above it. Spacing does not count."""
    remaining = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in shown.splitlines():
        line = " ".join(line.split())
        pattern = ".*".join(map(re.escape, line.split("...")))
        if line not in ("", "...") and not any(re.fullmatch(pattern, each) for each in remaining):
            return line
    return None


def _stop_children(shell):
    if shell.poll() is None:
        for child in psutil.Process(shell.pid).children():
            child.terminate()
