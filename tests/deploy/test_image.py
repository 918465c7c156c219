"""The Dockerfile's own steps, carried out in an empty folder, give a server that compiles."""

import importlib.metadata
import re
import ssl
import subprocess
import tomllib

import httpx
import pytest

from tests.deploy.containers import DOCKERFILE
from tests.deploy.replay import build, stages_of
from tests.service.running import PATIENCE_SECONDS

CHECKOUT = DOCKERFILE.parent


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(CHECKOUT, "cpu", tmp_path_factory.mktemp("image") / "root")


def test_the_image_holds_pinned_versions_and_no_tools(image):
    pyproject = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    pins = {pin.split()[0] for pin in pyproject["tool"]["uv"]["constraint-dependencies"]}
    (packages,) = image.root.glob("opt/*/lib/*/site-packages")
    installed = {
        re.sub("[_.]", "-", each.name.lower()): each.version
        for each in importlib.metadata.distributions(path=[str(packages)])
    }
    del installed["graphkiln"]
    assert {f"{name}=={version}" for name, version in installed.items()} <= pins
    assert "distributed" in installed
    assert not {"pytest", "uv"} & set(installed)
    assert int(image.user.partition(":")[0]) > 0


def test_the_image_serves_a_compile_with_the_made_secrets(image, deployment):
    secrets = deployment / "secrets"
    variables = {
        "GRAPHKILN_HOST": "127.0.0.1",
        "GRAPHKILN_HTTP_PORT": "0",
        "GRAPHKILN_GRPC_PORT": "0",
        "GRAPHKILN_WORKERS": "1",
        "GRAPHKILN_TOKENS": secrets / "tokens",
        "GRAPHKILN_TLS_CERT": secrets / "front-tls/tls.crt",
        "GRAPHKILN_TLS_KEY": secrets / "front-tls/tls.key",
        "XDG_CACHE_HOME": "",
    }
    with subprocess.Popen(
        [*image.entrypoint, *image.command],
        cwd=image.path("."),
        env=image.environment() | variables,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            with httpx.Client(
                base_url=re.search(r"REST on (\S+)", process.stdout.readline())[1],
                headers={"Authorization": f"Bearer {(secrets / 'tokens').read_text().split()[1]}"},
                verify=ssl.create_default_context(cafile=secrets / "front-tls/ca.crt"),
                timeout=PATIENCE_SECONDS,
                trust_env=False,
            ) as rest:
                response = rest.post(
                    "/v1/compilations",
                    content=(CHECKOUT / "examples/graph.pbtxt").read_bytes(),
                    params={"fetch": "scores", "target": ["cpu", "cuda:sm_90"]},
                )
                assert response.status_code == 200, response.text
                artifacts = response.json()["artifacts"]
                executables = [each for each in artifacts if each["kind"] == "executable"]
                assert {each["target"] for each in executables} == {"cpu", "cuda:sm_90"}
                for each in executables:
                    assert b"\x7fELF" in rest.get(f"/v1/blobs/{each['digest']}").content
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_cuda_target_differs_only_in_its_extra():
    """It takes gigabytes, so only the other is carried out."""
    stages = stages_of(DOCKERFILE)
    expected = [
        (kind, rest.replace("--extra cuda-compiler", "--group cuda13"))
        for kind, rest in stages["build-cpu"]
    ]
    assert stages["build-cuda"] == expected
