import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.deploy.containers import DOCKERFILE, compose_containers, kubernetes_containers
from tests.service.running import PATIENCE_SECONDS, eventually, is_alive
from tests.support.programs import require

CHECKOUT = DOCKERFILE.parent
COMMAND = [sys.executable, "-m", "deploy.local", "--front-ends", "1", "--workers", "1"]


@pytest.fixture(scope="module")
def web():
    with httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def urls():
    """Each part's. Afterwards, Ctrl-C has to end every process."""
    require("weed", "prometheus")
    with subprocess.Popen(
        COMMAND, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as script:
        try:
            found = dict(script.stdout.readline().split()[:2] for _ in range(5))
            assert "Ctrl-C" in script.stdout.readline()
            yield found
            processes = psutil.Process(script.pid).children(recursive=True)
        finally:
            os.killpg(script.pid, signal.SIGINT)
    assert script.returncode == 0
    eventually(lambda: not any(map(is_alive, processes)))


def test_a_compile_on_the_fleet_shows_in_its_prometheus(urls, web):
    def query(text):
        answer = web.get(f"{urls['prometheus']}/api/v1/query", params={"query": text}).json()
        return [float(each["value"][1]) for each in answer["data"]["result"]]

    eventually(lambda: web.get(f"{urls['front']}/readyz").is_success)
    graph = (CHECKOUT / "examples/graph.pbtxt").read_bytes()
    response = web.post(f"{urls['front']}/v1/compilations?fetch=scores", content=graph)
    assert response.status_code == 200, response.text
    assert "executable" in {each["kind"] for each in response.json()["artifacts"]}
    eventually(lambda: query("sum(graphkiln_xla_compiles_total)") == [1])
    eventually(lambda: query("up") == [1, 1, 1])


@pytest.mark.parametrize("containers", [compose_containers, kubernetes_containers])
def test_the_real_parts_answer_the_deployments_probes(urls, web, containers, deployment):
    eventually(lambda: web.get(f"{urls['front']}/readyz").is_success)
    for container in containers(deployment):
        url = urls[container.name.removeprefix("gpu-")]
        for probe in container.probes:
            assert web.get(url + probe.path).status_code == 200, (container.name, probe.path)


def test_a_missing_program_is_named():
    done = subprocess.run(COMMAND, cwd=CHECKOUT, env={"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Not on the PATH: weed, prometheus." in done.stderr
