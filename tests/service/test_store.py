import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphkiln.errors import InvalidInput, NotFound
from graphkiln.store.digests import digest_of
from graphkiln.store.eviction import SizeBound
from graphkiln.store.store import CHUNK_BYTES, Place, Store, StoreUnavailable

KEY = digest_of(b"key")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def file_of(store, name):
    (path,) = store.root.rglob(name)
    return path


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
    bound.enforce(store.bytes_written, spare_since=time.time())
    assert [store.has_blob(digest) for digest in digests] == [True, False, False, True, True]
    assert bound.size == 300


def test_eviction_spares_what_running_work_has_used(store):
    bound = SizeBound(store.root, 150)
    old = store.put_blob(b"o" * 100)
    age(file_of(store, old), 100)
    bound.enforce(store.bytes_written, spare_since=time.time())
    started = time.time()
    needed = store.put_blob(b"n" * 200)
    bound.enforce(store.bytes_written, spare_since=started)
    assert (store.has_blob(old), store.has_blob(needed)) == (False, True)


def test_a_killed_writers_file_is_removed_once_it_is_old(store):
    abandoned, in_progress = store.root / "a#1", store.root / "b#1"
    abandoned.touch()
    in_progress.touch()
    os.utime(abandoned, (0, 0))
    SizeBound(store.root, 100).enforce(0, spare_since=time.time())
    assert list(store.root.iterdir()) == [in_progress]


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
    bound.enforce(store.bytes_written, spare_since=time.time())
    assert bound.size == 3
    full = shutil.disk_usage(store.root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    bound.enforce(store.bytes_written, spare_since=time.time())
    assert not store.has_blob(digest)
