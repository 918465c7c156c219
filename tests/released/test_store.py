"""What a released version stored opens whole. record_store.py wrote the archives."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
from google.protobuf import json_format

from graphkiln_client.v1.kiln_pb2 import Compilation
from tests.released.record_store import ANSWERS, as_tenant, write_tokens
from tests.service.running import running_server


@pytest.fixture(scope="module", params=["cf369c1"])
def opened(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name(f"store-{request.param}.tar.xz")) as tar:
        tar.extractall(folder / "store", filter="data")
    with running_server(folder / "store", "--tokens", write_tokens(folder)) as server:
        yield server, json.loads((folder / "store" / ANSWERS).read_text())


def as_message(answer):
    return json_format.ParseDict(answer, Compilation())


def test_each_compilation_is_read_by_its_id_and_listed(opened):
    server, answers = opened
    for tenant, answer in answers:
        headers = as_tenant(tenant)
        found = server.rest.get(f"/v1/compilations/{answer['id']}", headers=headers)
        assert as_message(found.json()) == as_message(answer)
        assert answer["state"] == "succeeded"
        listed = server.rest.get("/v1/compilations", headers=headers).json()["compilations"]
        assert answer["id"] in [each["id"] for each in listed]


def test_each_blob_is_read_by_its_digest(opened):
    server, answers = opened
    read = set()
    for tenant, answer in answers:
        parts = [answer, *answer["artifacts"], *answer["passes"]]
        for digest in {v for each in parts for k, v in each.items() if k.endswith("digest") and v}:
            blob = server.rest.get(f"/v1/blobs/{digest}", headers=as_tenant(tenant)).content
            assert hashlib.sha256(blob).hexdigest() == digest
            read.add(digest)
    stored = server.cache_dir.glob("v1/tenants/*/blobs/*/*")
    assert read == {each.name for each in stored}
