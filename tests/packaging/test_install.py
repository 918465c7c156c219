"""The distribution works when it is installed, far from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.sampling import only_in_full

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "square" op: "MatMul" input: "x" input: "x"
       attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "Tanh" input: "square" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture(scope="module")
def wheel(uv, checkout, tmp_path_factory):
    """Built from the source distribution, so that a file which either one lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    uv(folder, "build", checkout, "--out-dir", folder)
    (built,) = folder.glob("*.whl")
    return built


def install(uv, folder, requirement, constraints):
    """Makes an environment in `folder`, and returns a function that runs its programs there."""
    (folder / "constraints.txt").write_text("\n".join(constraints))
    uv(folder, "venv", "--python", sys.executable, "env")
    uv(folder, "pip", "install", "--python", "env/bin/python", "-c", "constraints.txt", requirement)
    environment = {**os.environ, "PYTHONPATH": "", "XDG_CACHE_HOME": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(program, *arguments):
        command = [folder / "env/bin" / program, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return run


def test_the_server_extra_says_that_it_needs_tensorflow(uv, wheel, pins, tmp_path):
    run = install(uv, tmp_path, f"graphkiln[server] @ {wheel.as_uri()}", pins)
    assert "needs TensorFlow 2.22, and found none" in run("graphkiln", "serve").stderr


@only_in_full("the image's installation")
def test_the_server_extra_compiles_a_graph(uv, wheel, pins, tmp_path):
    run = install(uv, tmp_path, f"graphkiln[server] @ {wheel.as_uri()}", pins)
    uv(
        tmp_path,
        "pip",
        "install",
        "-p",
        "env/bin/python",
        "-c",
        "constraints.txt",
        "tensorflow-cpu",
    )
    (tmp_path / "graph.pbtxt").write_text(GRAPH)
    command = ["graphkiln", "compile", "graph.pbtxt", "--feed", "x=float32[4,4]", "--fetch", "y"]

    done = run(*command, "--policy", "all", "-o", "out")
    assert done.returncode == 0, done.stderr
    assert b"XlaLaunch" in (tmp_path / "out/graph.pb").read_bytes()
    (cluster,) = json.loads((tmp_path / "out/report.json").read_text())["clusters"]
    assert "square" in cluster["nodes"]
    artifacts = [path.read_bytes() for path in (tmp_path / "out/artifacts").glob("*.*")]
    assert any(b"\x7fELF" in artifact for artifact in artifacts)

    refused = run(*command, "--target", "cuda:sm_90", "-o", "gpu")
    assert refused.returncode != 0
    assert "`cuda` extra" in " ".join(refused.stderr.split())


def test_the_base_install_is_the_client_and_fits_beside_tensorflow_2_19(uv, wheel, tmp_path):
    (tmp_path / "job.in").write_text(f"graphkiln @ {wheel.as_uri()}\ntensorflow==2.19.*\n")
    # That release has no build for Python 3.13.
    resolved = uv(tmp_path, "pip", "compile", "--python-version", "3.12", "--no-annotate", "job.in")
    versions = [line for line in resolved.splitlines() if line.startswith(("grpcio=", "protobuf="))]
    assert len(versions) == 2

    run = install(uv, tmp_path, str(wheel), versions)
    installed = json.loads(uv(tmp_path, "pip", "list", "-p", "env/bin/python", "--format", "json"))
    assert not {"tensorflow-cpu", "jaxlib", "fastapi"} & {each["name"] for each in installed}
    imported = run("python", "-W", "error", "-c", "import graphkiln_client.v1.kiln_pb2_grpc")
    assert (imported.returncode, imported.stderr) == (0, "")

    refused = run("graphkiln", "serve")
    assert refused.returncode != 0
    assert "server" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_no_extra_overwrites_the_files_of_a_gpu_tensorflow(uv, wheel, tmp_path):
    extras = "server,cluster,tensorflow,cuda,cuda-compiler,runtime"
    (tmp_path / "job.in").write_text(
        f"graphkiln[{extras}] @ {wheel.as_uri()}\ntensorflow[and-cuda]"
    )
    resolved = uv(tmp_path, "pip", "compile", "--no-annotate", "job.in")
    names = {line.partition("==")[0] for line in resolved.splitlines()}
    assert {"tensorflow", "nvidia-cudnn-cu12"} <= names
    assert not {name for name in names if name == "tensorflow-cpu" or name.endswith("-cu13")}
