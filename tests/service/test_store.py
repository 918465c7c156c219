import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from graphkiln.errors import InvalidInput, NotFound
from graphkiln.store import scratch
from graphkiln.store.digests import digest_of
from graphkiln.store.eviction import SizeBound
from graphkiln.store.shares import IDLE_AFTER_SECONDS
from graphkiln.store.store import CHUNK_BYTES, Place, Store, StoreUnavailable

KEY = digest_of(b"key")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def file_of(store, name):
    (path,) = store.root.rglob(name)
    return path


def from_now(owner):
    return time.time()


def age(path, seconds):
    os.utime(path, ns=(time.time_ns() - seconds * 10**9, path.stat().st_mtime_ns))


@pytest.mark.parametrize("size", [0, 5, 12 * CHUNK_BYTES + 1])
def test_a_blob_comes_back_whole_and_in_chunks(store, tmp_path, size):
    content = os.urandom(size)
    with store.scratch_file() as file:
        file.write(content)
        store.put_blob_file(digest_of(content), file)
    reopened = Store(tmp_path)
    length, chunks = reopened.open_blob(digest_of(content))
    chunks = list(chunks)
    assert (length, b"".join(chunks)) == (size, content)
    assert all(len(chunk) <= CHUNK_BYTES for chunk in chunks)
    assert reopened.read_blob(digest_of(content)) == content


@pytest.mark.parametrize("read", [Store.read_blob, Store.open_blob])
def test_a_damaged_blob_is_never_returned_and_can_be_stored_again(store, read):
    digest = store.put_blob(b"right")
    assert store.has_blob(digest)
    path = file_of(store, digest)
    before = path.stat()
    path.write_bytes(b"wrong")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(NotFound):
        read(store, digest)
    assert not store.has_blob(digest)
    assert store.read_blob(store.put_blob(b"right")) == b"right"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + b"!"])
def test_a_damaged_record_is_absent(store, damage):
    store.put_record("table", KEY, b"value")
    assert store.get_record("table", KEY) == b"value"
    path = file_of(store, KEY)
    path.write_bytes(damage(path.read_bytes()))
    assert store.get_record("table", KEY) is None


def test_readers_see_whole_values_while_writers_race(tmp_path):
    values = [bytes([number]) * 300_000 for number in range(4)]

    def write_and_read(value):
        store = Store(tmp_path)
        store.put_record("table", KEY, value)
        return store.get_record("table", KEY)

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, values * 10)) <= set(values)


@pytest.mark.parametrize("name", ["../../secret", "", "A" * 64, "a" * 64 + "\n"])
def test_only_a_digest_names_a_file(store, name):
    with pytest.raises(InvalidInput, match="not a digest"):
        store.read_blob(name)


def test_a_directory_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreUnavailable, match="Not a directory"):
        Store(tmp_path / "file")


def test_eviction_takes_what_was_used_longest_ago(store):
    digests = [store.put_blob(bytes([number]) * 100) for number in range(5)]
    for position, digest in enumerate(digests):
        age(file_of(store, digest), 100 - position)
    store.read_blob(digests[0])
    bound = SizeBound(store.root, 350)
    bound.enforce(store.bytes_written, from_now)
    assert [store.has_blob(digest) for digest in digests] == [True, False, False, True, True]
    assert bound.size == 300


def test_eviction_spares_what_running_work_has_used(store):
    bound = SizeBound(store.root, 150)
    old = store.put_blob(b"o" * 100)
    age(file_of(store, old), 100)
    bound.enforce(store.bytes_written, from_now)
    started = time.time()
    needed = store.put_blob(b"n" * 200)
    bound.enforce(store.bytes_written, lambda owner: started)
    assert (store.has_blob(old), store.has_blob(needed)) == (False, True)


def test_a_killed_writers_file_is_removed_once_it_is_old(store):
    abandoned, in_progress = store.root / "a#1", store.root / "b#1"
    abandoned.write_bytes(b"left")
    in_progress.write_bytes(b"new")
    os.utime(abandoned, (0, 0))
    bound = SizeBound(store.root, 100)
    bound.enforce(0, from_now)
    assert (list(store.root.iterdir()), bound.size) == ([in_progress], 3)


_UPLOADING = """
import sys, tempfile
from pathlib import Path
from graphkiln.store import scratch
from graphkiln.store.store import Store
tempfile.tempdir = sys.argv[1]
with Store(Path(sys.argv[1])).scratch_file() as file, scratch.temporary_folder() as folder:
    file.write(bytes(5_000_000))
    file.finish()
    Path(folder, "dump").touch()
    print(folder, flush=True)
    input()
"""


def test_a_live_servers_scratch_is_counted_and_a_killed_ones_is_removed(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def start_another():
        bound = SizeBound(store.root, 100)
        bound.enforce(0, from_now)
        with scratch.temporary_folder():
            return bound.size

    command = [sys.executable, "-c", _UPLOADING, tmp_path]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as other:
        dump = Path(other.stdout.readline().strip(), "dump")
        (draft,) = (store.root / "scratch").iterdir()
        os.utime(draft, (0, 0))
        assert (start_another(), draft.exists(), dump.exists()) == (5_000_000, True, True)
        other.kill()
    assert (start_another(), draft.exists()) == (0, False)
    assert list(tmp_path.iterdir()) == [store.root]


def test_an_upload_survives_the_deletion_of_the_directory(store):
    content = os.urandom(5 * CHUNK_BYTES)
    with store.scratch_file() as file:
        file.write(content)
        file.finish()
        shutil.rmtree(store.root)
        store.put_blob_file(digest_of(content), file)
    assert store.read_blob(digest_of(content)) == content


def test_a_server_notices_what_another_has_written_to_its_directory(store, tmp_path):
    bound = SizeBound(store.root, 1000)
    bound.enforce(0, from_now)
    theirs = Store(tmp_path).put_blob(bytes(900))
    age(file_of(store, theirs), 100)
    store.put_blob(bytes(200))
    bound.enforce(store.bytes_written, from_now)
    assert bound.size == 200


def fill(store, tenant, count, seconds_ago):
    """Entries of 100 bytes, of which some are uploads. Returns what counts those that are left."""
    view = store.for_tenant(tenant)
    digests = [(view, view.uploads)[n % 2].put_blob(os.urandom(100)) for n in range(count)]
    paths = [file_of(store, digest) for digest in digests]
    for path in paths:
        age(path, seconds_ago)
    return lambda: sum(path.exists() for path in paths)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((0, 0, 20), (0, 0, 20)),
        ((0, 0, 30), (0, 0, 18)),
        ((2, 0, 30), (2, 0, 16)),
        ((10, 0, 30), (10, 0, 9)),
        ((2, 12, 30), (2, 8, 8)),
    ],
)
def test_only_tenants_over_their_share_lose_entries(store, before, after):
    ages = {"": 300, "Team": 200, "flood": 100}
    left = [fill(store, name, n, ages[name]) for name, n in zip(ages, before, strict=True)]
    SizeBound(store.root, 2000).enforce(0, from_now)
    assert tuple(count() for count in left) == after


def test_a_tenant_that_has_long_been_idle_has_no_share(store):
    gone, busy = fill(store, "gone", 8, IDLE_AFTER_SECONDS + 1), fill(store, "busy", 15, 100)
    SizeBound(store.root, 2000).enforce(0, from_now)
    assert (gone(), busy()) == (3, 15)


@pytest.mark.parametrize(("running", "flood_left"), [("flood", 30), ("small", 13)])
def test_running_work_spares_its_own_tenant_alone_and_costs_no_other(store, running, flood_left):
    small = fill(store, "small", 5, 100)
    with store.for_tenant(running).sparing():
        flood = fill(store, "flood", 30, 0)
        time.sleep(0.1)
        SizeBound(store.root, 2000).enforce(0, store.spared_since)
    assert (small(), flood()) == (5, flood_left)


def test_tenants_share_no_entry(store):
    views = [store.for_tenant(name) for name in ("", "team", "Team", "uploads")]
    for number, view in enumerate(views):
        view.put_record("table", KEY, bytes([number]))
        digest = view.uploads.put_blob(bytes([number]))
        assert [each.has_input(digest) for each in views] == [each is view for each in views]
    assert [view.get_record("table", KEY)[0] for view in views] == [0, 1, 2, 3]
    assert len({str(path).lower() for path in store.root.rglob(KEY)}) == len(views)


@pytest.mark.parametrize("name", ["..", "a/b", ".hidden", "a b", "é", "a\n", "a" * 64])
def test_a_tenants_name_cannot_leave_its_prefix(store, name):
    with pytest.raises(InvalidInput, match="not a tenant's name"):
        store.for_tenant(name)


@pytest.mark.parametrize("url", ["bucket", "gs://bucket", "s3://", "s3://bucket/../other"])
def test_a_bad_url_is_refused(tmp_path, url):
    with pytest.raises(InvalidInput, match="s3://BUCKET/PREFIX"):
        Place(tmp_path, url)


def test_a_directory_of_the_first_release_is_read(tmp_path):
    digest = digest_of(b"blob")
    record = digest_of(KEY.encode() + b"value").encode() + b"value"
    for table, name, content in (("blobs", digest, b"blob"), ("results", KEY, record)):
        (tmp_path / "v1" / table / name[:2]).mkdir(parents=True)
        (tmp_path / "v1" / table / name[:2] / name).write_bytes(content)
    store = Store(tmp_path)
    assert (store.read_blob(digest), store.get_record("results", KEY)) == (b"blob", b"value")


def test_a_blob_that_changes_during_a_download_sends_no_wrong_byte(store):
    content = os.urandom(6 * CHUNK_BYTES)
    digest = store.put_blob(content)
    _, chunks = store.open_blob(digest)
    file_of(store, digest).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    sent = []
    with pytest.raises(StoreUnavailable, match="damaged while it was read"):
        sent.extend(chunks)
    assert content.startswith(b"".join(sent))


def test_the_cache_makes_room_on_a_disk_that_fills_before_its_bound(store, monkeypatch):
    digest = store.put_blob(b"old")
    age(file_of(store, digest), 100)
    bound = SizeBound(store.root, 1 << 40)
    bound.enforce(store.bytes_written, from_now)
    assert bound.size == 3
    full = shutil.disk_usage(store.root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    bound.enforce(store.bytes_written, from_now)
    assert not store.has_blob(digest)
