"""A Prometheus on loopback, with the project's alert rules."""

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ALERTS = Path(__file__).resolve().parents[1] / "prometheus/alerts.yml"
_INTERVAL = "1s"


@contextlib.contextmanager
def running_prometheus(folder: Path, jobs: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Scrapes each job's HOST:PORT targets, and yields its URL once it answers queries."""
    folder.mkdir(parents=True, exist_ok=True)
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    settings = {
        "global": {"scrape_interval": _INTERVAL, "evaluation_interval": _INTERVAL},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": list(targets)}]}
            for job, targets in jobs.items()
        ],
    }
    config.write_text(json.dumps(settings))
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output, start_new_session=True) as process,
    ):
        try:
            yield _url_when_ready(process, log)
        finally:
            process.terminate()


def _url_when_ready(process: subprocess.Popen[bytes], log: Path) -> str:
    while process.poll() is None:
        text = log.read_text()
        address = re.search(r'"Listening on".* address=(\S+)', text)
        if address and "Server is ready" in text:
            return f"http://{address[1]}"
        time.sleep(0.05)
    raise RuntimeError(f"Prometheus ended:\n{log.read_text()}")
