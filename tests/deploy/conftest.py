import shutil
import subprocess
import sys

import pytest

from tests.support.programs import require


@pytest.fixture(scope="session")
def deployment(pytestconfig, tmp_path_factory):
    """A copy of deploy/ with fresh secrets."""
    require("openssl")
    folder = tmp_path_factory.mktemp("checkout") / "deploy"
    shutil.copytree(
        pytestconfig.rootpath / "deploy", folder, ignore=shutil.ignore_patterns("secrets")
    )
    command = [sys.executable, "-S", "-m", "deploy.make_secrets", "kiln.example.org"]
    subprocess.run(command, cwd=folder.parent, check=True)
    return folder
