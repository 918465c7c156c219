import shutil
import subprocess
import tomllib

import pytest


@pytest.fixture(scope="session")
def checkout(pytestconfig):
    return pytestconfig.rootpath


@pytest.fixture(scope="session")
def pins(checkout):
    pyproject = tomllib.loads((checkout / "pyproject.toml").read_text())
    return pyproject["tool"]["uv"]["constraint-dependencies"]


@pytest.fixture(scope="session")
def uv():
    """Runs uv in a given folder and returns what it printed."""
    if not shutil.which("uv"):
        pytest.skip("uv is not on the PATH; run `python scripts/uv.py run pytest`")

    def run(folder, *arguments):
        done = subprocess.run(["uv", *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
