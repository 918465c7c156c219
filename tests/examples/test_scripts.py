import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.service.running import clean_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=["curl", "grpcurl"])
def tool(request):
    if missing := [name for name in (request.param, "jq") if not shutil.which(name)]:
        pytest.skip(f"not on the PATH: {', '.join(missing)}")
    return request.param


def run(tool, address, directory):
    command = [EXAMPLES / f"{tool}.sh", address]
    environment = clean_environment(no_proxy="127.0.0.1")
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def test_a_script_fetches_the_graph_and_its_executable(tool, server, tmp_path):
    done = run(tool, server.http if tool == "curl" else server.grpc, tmp_path)
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert printed["state"] == "succeeded"
    assert [op["node"] for op in printed["host_ops"]] == ["numbers"]
    assert {"logits", "scores"} <= set(printed["clusters"][0])

    compilation = server.compile((EXAMPLES / "graph.pbtxt").read_bytes(), fetch="scores")
    (executable,) = (each for each in compilation["artifacts"] if each["kind"] == "executable")
    digests = {"graph.pb": compilation["graph_digest"], "cluster.executable": executable["digest"]}
    for name, digest in digests.items():
        assert (tmp_path / name).read_bytes() == server.blob_path(digest).read_bytes()


def test_a_script_fails_when_the_server_is_down(tool, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = run(tool, f"127.0.0.1:{unused.getsockname()[1]}", tmp_path)
    assert done.returncode != 0
    assert "127.0.0.1" in done.stderr
    assert not list(tmp_path.iterdir())
