"""A cache on a real disk of 64 MiB, and uploads that stall."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import threading
import time

import grpc
import pytest

from graphkiln.store.digests import digest_of
from graphkiln.store.faults import NoRoom
from graphkiln.store.store import Place, Store
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer
from tests.service.running import eventually, running_server

MIB = 1 << 20


@contextlib.contextmanager
def mounted(folder, options):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]).returncode:
        pytest.skip("It needs the right to mount a tmpfs.")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with mounted(tmp_path_factory.mktemp("disk"), "size=64m") as folder:
        yield folder


@pytest.fixture(scope="module")
def server(disk):
    with running_server(disk, "--workers=1", "--upload-timeout=1") as running:
        yield running


@pytest.fixture
def store(disk):
    shutil.rmtree(disk / "v1", ignore_errors=True)
    (disk / "other").unlink(missing_ok=True)
    return Store(disk)


def fill(view, mebibytes):
    """Returns what counts those that are left."""
    digests = [view.put_blob(os.urandom(MIB)) for _ in range(mebibytes)]
    time.sleep(0.1)
    return lambda: sum(map(view.peeking().has_blob, digests))


def take_the_rest(disk):
    with (disk / "other").open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(MIB))


def upload(server, content):
    chunks = (content[start : start + MIB] for start in range(0, len(content), MIB))
    return server.stub.UploadBlob(pb.UploadBlobRequest(chunk=each) for each in chunks).digest


def padded(graph, size):
    """With a comment."""
    return graph + b"#" + os.urandom(size // 2).hex().encode() + b"\n"


@pytest.mark.parametrize("size", [10, 12 * MIB])
def test_a_compilation_evicts_from_a_disk_that_another_program_has_filled(
    server, store, disk, size
):
    left = fill(store, 56)
    take_the_rest(disk)
    assert server.compile(padded(layer(3), size), fetch="y")["state"] == "succeeded"
    assert 24 < left() < 56


def test_a_grpc_upload_evicts_and_takes_its_size_only_once(server, store):
    left, content = fill(store, 60), os.urandom(12 * MIB)
    assert store.read_blob(upload(server, content)) == content
    assert 32 < left() < 60


def test_a_long_upload_of_unknown_size_is_measured_and_fits_the_next_time(server, store):
    fill(store, 60)
    content = os.urandom(48 * MIB)
    with pytest.raises(grpc.RpcError, match="send it again") as failure:
        upload(server, content)
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    assert upload(server, content) == digest_of(content)


def test_an_upload_that_can_never_fit_leaves_most_of_the_cache(server, store):
    left = fill(store, 60)
    for _ in range(3):
        with pytest.raises(grpc.RpcError, match="would not make enough"):
            upload(server, bytes(70 * MIB))
    assert left() > 30
    assert not list((store.root / "scratch").iterdir())


def test_one_of_a_known_size_that_can_never_fit_evicts_nothing(store):
    left = fill(store, 60)
    with pytest.raises(NoRoom):
        store.put_blob(bytes(70 * MIB))
    with store.scratch_file(expected_bytes=70 * MIB) as file:
        for _ in range(70):
            file.write(bytes(MIB))
        with pytest.raises(NoRoom):
            file.finish()
    assert left() == 60


def test_a_task_evicts_for_its_writes_but_never_its_own(store, disk):
    left = fill(store, 60)
    task = Store(Place(disk, for_tasks=True))
    made = fill(task, 40)
    with pytest.raises(NoRoom):
        task.put_blob(bytes(30 * MIB))
    assert (made(), 0 < left() <= 24) == (40, True)


def test_a_flood_on_a_full_disk_evicts_only_its_own(store):
    small, flood = store.for_tenant("small"), store.for_tenant("flood")
    kept = fill(small, 20)
    for _ in range(5):
        fill(flood, 20)
    with pytest.raises(NoRoom):
        flood.put_blob(bytes(50 * MIB))
    assert kept() == 20


def test_a_floods_running_work_does_not_keep_another_tenant_out(store):
    flood = store.for_tenant("flood")
    with flood.sparing():
        fill(flood, 63)
        assert fill(store.for_tenant("small"), 10)() == 10


def test_a_disk_with_no_inodes_left_heals_too(tmp_path):
    with mounted(tmp_path, "size=64m,nr_inodes=40"):
        store = Store(tmp_path)
        for number in range(60):
            store.put_record("table", f"{number:064}", b"value")
            if number % 10 == 0:
                time.sleep(0.06)
        assert store.get_record("table", f"{59:064}") == b"value"


@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_a_stalled_rest_upload_is_refused_and_its_scratch_file_goes(server, store, trickle):
    host, _, port = server.http.removeprefix("http://").partition(":")
    head = f"POST /v1/compilations HTTP/1.1\r\nHost: {host}\r\nContent-Length: {9 * MIB}\r\n\r\n"
    with socket.create_connection((host, int(port))) as caller:
        caller.sendall(head.encode() + bytes(6 * MIB))
        eventually(lambda: list(store.root.glob("scratch/*")))
        eventually(lambda: caller.sendall(trickle) or not list(store.root.glob("scratch/*")))
        answer = http.client.HTTPResponse(caller)
        answer.begin()
        assert b"--upload-timeout" in answer.read()


def test_a_stalled_grpc_upload_is_refused_and_a_slow_one_is_not(server, store):
    ended = threading.Event()

    def chunks(*pauses):
        for pause in pauses:
            yield pb.UploadBlobRequest(chunk=bytes(3 * MIB))
            ended.wait(pause)

    assert server.stub.UploadBlob(chunks(0.3, 0.3, 0.3, 0.3)).digest
    with pytest.raises(grpc.RpcError, match="stalled") as failure:
        server.stub.UploadBlob(chunks(0, 0, 60))
    ended.set()
    assert failure.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert not list(store.root.glob("scratch/*"))
