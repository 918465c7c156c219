import os
from concurrent.futures import ThreadPoolExecutor

from graphkiln_client._transport.cache import DiskCache, digest_of

LIMIT = 1 << 20


def put(cache, size):
    content = os.urandom(size)
    cache.put_blob(digest_of(content), content)
    return digest_of(content)


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def test_short_lived_jobs_keep_the_bound_and_what_is_in_use(tmp_path):
    used, unused = (put(DiskCache(tmp_path, LIMIT), 50_000) for _ in range(2))
    for _ in range(60):
        cache = DiskCache(tmp_path, LIMIT)
        put(cache, 50_000)
        # The file system's clock is too coarse to order writes that come so fast.
        for path in tmp_path.glob("v1/blobs/*"):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.blob(used)
        assert size_of(tmp_path) <= LIMIT
    assert cache.blob(unused) is None


def test_a_blob_past_the_bound_evicts_nothing(tmp_path):
    cache = DiskCache(tmp_path, LIMIT)
    small, huge = put(cache, 10), put(cache, LIMIT)
    assert (bool(cache.blob(small)), cache.blob(huge)) == (True, None)


def test_a_record_is_whole_while_others_replace_it(tmp_path):
    contents = [bytes([index]) * 100_000 for index in range(4)]

    def write_and_read(content):
        cache = DiskCache(tmp_path)
        cache.put_record("key", content)
        return cache.record("key")

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, contents * 50)) <= set(contents)
    assert os.listdir(tmp_path / "v1/records") == ["key"]
