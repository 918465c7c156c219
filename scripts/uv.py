"""Runs uv with the given arguments, after installing it into .tools/ if it is not there yet.

This is all that a machine with only Python needs: `python scripts/uv.py run graphkiln serve`.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

UV_VERSION = "0.13.15"
TOOLS = Path(__file__).resolve().parent.parent / ".tools"
UV_HOME = TOOLS / f"uv-{UV_VERSION}"


def python_with_pip(scratch: Path) -> str:
    if importlib.util.find_spec("pip"):
        return sys.executable
    venv.create(scratch / "venv", with_pip=True)
    return str(scratch / "venv/bin/python")


def install() -> None:
    print(f"Installing uv {UV_VERSION} into {TOOLS}", file=sys.stderr)
    TOOLS.mkdir(exist_ok=True)
    # Moved into place when whole, so that an interrupted install is never taken for a good one.
    with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
        staged = Path(scratch, "uv")
        pip = [python_with_pip(Path(scratch)), "-m", "pip", "install", "--quiet"]
        command = [*pip, "--only-binary=:all:", f"--target={staged}", f"uv=={UV_VERSION}"]
        quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        if subprocess.run(command, env={**os.environ, **quiet}).returncode:
            sys.exit(f"pip could not install uv {UV_VERSION}; its message is above.")
        try:
            staged.rename(UV_HOME)
        except OSError:
            if not UV_HOME.exists():  # Otherwise another run has just installed it.
                raise


def main() -> None:
    if not UV_HOME.exists():
        install()
    programs = UV_HOME / "bin"
    # The project's scripts and tests call uv and uvx in their turn.
    os.environ["PATH"] = os.pathsep.join([str(programs), *os.get_exec_path()])
    os.execv(programs / "uv", ["uv", *sys.argv[1:]])


if __name__ == "__main__":
    main()
