import os
import subprocess
import sys
import tomllib

from tests.service.running import COMMAND, clean_environment


def test_a_server_starts_with_the_oldest_releases_allowed(uv, checkout, tmp_path):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    oldest = [
        each.replace(">=", "==")
        for each in project["optional-dependencies"]["server"]
        if each.startswith(("pydantic-settings>=", "uvicorn>="))
    ]
    assert len(oldest) == 2
    target = tmp_path / "oldest"
    uv(tmp_path, "pip", "install", "-p", sys.executable, "--no-deps", "--target", target, *oldest)
    path = os.pathsep.join(filter(None, [str(target), os.environ.get("PYTHONPATH")]))
    flags = ["--http-port=0", "--grpc-port=0", "--workers=1", f"--cache-dir={tmp_path}"]
    with subprocess.Popen(
        [*COMMAND, "serve", *flags],
        env=clean_environment(PYTHONPATH=path),
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        announced = server.stdout.readline()
        server.kill()
    assert "is serving" in announced
