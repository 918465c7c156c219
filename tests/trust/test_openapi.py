"""Schemathesis sends what the OpenAPI document allows, and what it does not."""

import subprocess
import sys

from tests.service.graphs import layer
from tests.trust.guarded import ADA

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def test_no_request_breaks_the_server_or_its_document(guarded, tmp_path):
    made = guarded.compile(layer(3), fetch="y", policy="all", dump_passes="true")
    # A random id would never reach an answer that succeeds.
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [dictionaries]
        ids = {{ values = ["{made["id"]}"] }}
        digests = {{ values = ["{made["graph_digest"]}"] }}
        [parameters]
        "path.id" = {{ dictionary = "ids", probability = 0.5 }}
        "path.digest" = {{ dictionary = "digests", probability = 0.5 }}
        """
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{guarded.http}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {ADA}", "--tls-verify", guarded.ca]
    command += ["--checks", ",".join(CHECKS), "--phases", "fuzzing", "--seed", "1"]
    command += ["--max-examples", "15", "--generation-database", "none", "--no-shrink"]
    before = guarded.metric("graphkiln_requests_total")
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert guarded.metric("graphkiln_requests_total") > before + 100
    assert guarded.compile(layer(3), fetch="y", policy="all", dump_passes="true")["cached"]
