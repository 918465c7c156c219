import shutil
import subprocess
import sys

import pytest


@pytest.mark.usefixtures("uv")
def test_every_package_that_a_checkout_installs_is_pinned(checkout, tmp_path):
    shutil.copy(checkout / "pyproject.toml", tmp_path)
    shutil.copytree(checkout / "scripts", tmp_path / "scripts")
    subprocess.run([sys.executable, tmp_path / "scripts/pin_dependencies.py"], check=True)
    repinned = (tmp_path / "pyproject.toml").read_text()
    assert (checkout / "pyproject.toml").read_text() == repinned, "run scripts/pin_dependencies.py"


def test_pins_are_exact_and_name_no_registry(pins):
    assert pins
    assert [pin for pin in pins if "==" not in pin.partition(";")[0] or "://" in pin] == []
