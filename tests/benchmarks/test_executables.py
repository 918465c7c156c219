import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import stored_program
from benchmarks.stored_program import StoredProgram

COMMAND = [sys.executable, str(Path(stored_program.__file__).with_name("executables.py"))]
ABSENT = ("tensorflow", "fastapi", "grpc", "google", "pydantic", "obstore", "pebble")


def test_it_runs_programs_on_the_cpu_with_only_jax_and_numpy(tmp_path):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    (tmp_path / "sitecustomize.py").write_text(blocked)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [*COMMAND, "--target", "cpu", "--program", "mlp"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines() if "| ahead |" in line]
    assert [row[0] for row in rows] == ["| mlp"]


def test_without_a_gpu_it_says_so():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(COMMAND, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "No GPU can be opened" in done.stderr


@pytest.mark.parametrize("factor", [1.1, np.nan])
def test_one_wrong_output_is_noticed(factor):
    program = StoredProgram.read("mlp")
    outputs = list(program.expected)
    assert program.error(outputs) == 0
    outputs[-1] = outputs[-1] * factor
    assert program.error(outputs) > 0.09
