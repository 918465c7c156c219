"""What the manual shows of the client is exported, and a type checker knows its types."""

import re
import subprocess
import sys

import graphkiln_client as kiln
from tests.manual.pages import PAGES

PROGRAM = """
import graphkiln_client as kiln

@kiln.function(server="host:1")
def step(x: object) -> object: ...

reveal_type(step.calls)
reveal_type(kiln.function(print).explain())
reveal_type(kiln.keras(None).train)
step.get_concrete_function(1)
"""


def test_every_name_in_the_manual_is_exported():
    text = "\n".join(page.path.read_text() for page in PAGES)
    shown = set(re.findall(r"(?:\bkiln\.|from graphkiln_client import )(\w+)", text))
    assert shown - {"proto", "example", "Compile", "UploadBlob"} <= set(kiln.__all__)
    assert all(hasattr(kiln, name) for name in kiln.__all__)


def test_a_job_type_checks(checkout, tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "job.py"]
    printed = subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "(?:\w+\.)*(.*)"', printed)
    assert revealed == ["Counter[str]", "Explanation", "KilnFunction | None"], printed
    assert "Success" in printed
