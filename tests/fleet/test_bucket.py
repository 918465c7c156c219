"""The store in a real bucket, and front ends whose keys can write only uploads."""

import asyncio
import json
import os
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry

from graphkiln.compiler.fingerprints import fingerprint
from graphkiln.errors import JobError, NotFound
from graphkiln.options import Options
from graphkiln.service import results, status_records
from graphkiln.service.cache import Cache
from graphkiln.service.compilations import Compilations
from graphkiln.service.executables import Executables
from graphkiln.service.plans import Submission
from graphkiln.service.prefetch import Hints
from graphkiln.service.routes import plan_routes
from graphkiln.settings import WorkerSettings
from graphkiln.store import objects, sweeper
from graphkiln.store.digests import digest_of
from graphkiln.store.store import Place, Store, StoreUnavailable
from graphkiln.tasks import keys, records
from graphkiln.workers.engine import Offer
from graphkiln.workers.metrics import TaskMetrics
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.fleet.s3 import running_s3
from tests.fleet.s3_relay import relay_to
from tests.service.graphs import layer

KEY = digest_of(b"key")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def open_store(s3, tmp_path, monkeypatch):
    def with_keys(environment, url=s3.url):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return Store(Place(tmp_path, url))

    return with_keys


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def workers(s3, open_store):
    return Workers(open_store(s3.environment))


@pytest.fixture
def new_front(s3, open_store, workers, tenant):
    return lambda name=tenant: Front(open_store(s3.front_environment), workers, name)


class Workers:
    """An engine that runs the real tasks in a thread, with a worker's keys."""

    capacity = 1
    bytes_written = 0

    def __init__(self, store):
        self.store = store
        self.offers = [Offer("cpu", fingerprint("cpu"), 1)]
        self.ran = []
        self.may_compile = asyncio.Event()
        self.may_compile.set()
        self.compile_error = None

    async def run(self, task, progress=None, offer=None, is_foreground=None):
        if task.kind == "compile":
            await self.may_compile.wait()
            if self.compile_error:
                raise self.compile_error
        store = self.store.for_tenant(task.tenant)
        assert task.find(store) is None
        self.ran.append(task.kind)
        record = await asyncio.to_thread(task.run, store, lambda stage: None)
        assert task.find(store) is not None
        return record


class Front:
    def __init__(self, store, workers, tenant):
        self.registry = CollectorRegistry()
        shared = Cache(store, 1 << 30, workers, TaskMetrics(self.registry), in_fleet=True)
        cache = self.cache = shared.for_tenant(tenant)
        self.hints = Hints(cache)
        self.compilations = Compilations(cache, Executables(cache), self.hints)

    async def compile(self, graph, background=False, hint=""):
        with self.cache.store.scratch_file() as file:
            file.write(graph)
            await self.cache.upload(digest_of(graph), file, inline=True)
        routes = plan_routes(self.cache.engine.offers, "jaxlib", ["cpu"], pb.Job())
        options = Options(fetches=("y",), policy="all")
        submission = Submission(digest_of(graph), options, routes, hint=hint)
        return await self.compilations.submit(submission, background, foreground=not background)

    async def download(self, digest):
        return b"".join((await self.cache.open_blob(digest))[1])

    def metric(self, name):
        return self.registry.get_sample_value(f"graphkiln_{name}_total")


def executable_of(compilation):
    (found,) = [each for each in compilation.artifacts if each.kind == "executable"]
    return found


def blob_path(tenant, digest):
    return f"tenants/{tenant}/blobs/{digest[:2]}/{digest}"


@pytest.mark.parametrize("size", [0, 5, 11 << 20])
def test_a_front_end_can_write_uploads_and_nothing_else(s3, open_store, size):
    front, content = open_store(s3.front_environment), os.urandom(size)
    with front.scratch_file() as file:
        file.write(content)
        front.uploads.put_blob_file(digest_of(content), file)
    assert open_store(s3.environment).read_blob(digest_of(content)) == content
    assert not front.has_blob(digest_of(content))
    for write in (lambda: front.put_blob(content), lambda: front.put_record("any", KEY, content)):
        with pytest.raises(StoreUnavailable, match="privileges"):
            write()


def test_another_front_end_follows_a_compilation_and_then_has_a_hit(new_front, workers):
    async def scenario():
        first, second, stranger = new_front(), new_front(), new_front("stranger")
        workers.may_compile.clear()
        begun = await first.compile(layer(4), background=True, hint=KEY)
        watching = second.compilations.watch(begun.id)
        assert (await anext(watching)).state in status_records.UNFINISHED
        (listed,) = (await second.compilations.latest()).compilations
        assert (listed.id, listed.state in status_records.UNFINISHED) == (begun.id, True)
        workers.may_compile.set()
        made = await first.compile(layer(4))
        (listed,) = (await second.compilations.latest()).compilations
        assert (listed.state, listed.cluster_count) == ("succeeded", 1)
        assert [each async for each in watching][-1].artifacts == made.artifacts
        assert await second.compilations.get(made.id) == made
        hit = await second.compile(layer(4))
        assert (hit.cached, hit.artifacts) == (True, made.artifacts)
        assert workers.ran == ["rewrite", "compile"]
        assert second.metric("compile_seconds_saved") > made.seconds["read"]
        await first.hints.close()
        assert list((await second.hints.recall(KEY)).artifacts) == [executable_of(made)]

        assert not (await stranger.compilations.latest()).compilations
        assert not (await stranger.hints.recall(KEY)).artifacts
        for digest in (executable_of(made).digest, digest_of(layer(4))):
            with pytest.raises(NotFound):
                await stranger.download(digest)
        with pytest.raises(NotFound):
            await stranger.compilations.get(made.id)

    asyncio.run(scenario())


def test_a_damaged_blob_is_rebuilt_though_no_front_end_can_delete_it(
    s3, new_front, workers, tenant, monkeypatch
):
    monkeypatch.setattr(results, "_TRUSTED_SECONDS", 3600)

    async def scenario():
        front = new_front()
        await front.compile(layer(4))
        digest = executable_of(await front.compile(layer(4))).digest
        s3.objects().put(blob_path(tenant, digest), b"wrong")
        with pytest.raises(NotFound):
            await front.download(digest)
        assert bytes(s3.objects().get(blob_path(tenant, digest)).bytes()) == b"wrong"
        repaired = await front.compile(layer(4))
        assert (repaired.cached, workers.ran.count("compile")) == (False, 2)
        assert await front.download(executable_of(repaired).digest)
        assert front.metric("corrupt_entries") > 0

    asyncio.run(scenario())


def test_a_worker_writes_over_a_damaged_blob(s3, workers, tenant):
    store = workers.store.for_tenant(tenant)
    s3.objects().put(blob_path(tenant, store.put_blob(b"right")), b"wrong")
    assert store.read_blob(store.put_blob(b"right")) == b"right"


def test_failures_reach_other_front_ends_and_a_passing_one_fails_the_call(new_front, workers):
    async def scenario():
        first, second = new_front(), new_front()
        workers.compile_error = JobError("INTERNAL", "XLA refused.")
        partial = await first.compile(layer(4))
        assert partial.failures[0].error.message == "XLA refused."
        assert await second.compilations.get(partial.id) == partial
        workers.compile_error = JobError("UNAVAILABLE", "No scheduler.")
        with pytest.raises(JobError, match="No scheduler"):
            await second.compile(layer(4))

    asyncio.run(scenario())


def test_the_work_of_a_silent_front_end_ends_in_a_retryable_error(new_front, workers, monkeypatch):
    async def scenario():
        first = new_front()
        workers.may_compile.clear()
        begun = await first.compile(layer(4), background=True)
        monkeypatch.setattr(status_records, "_LOST_AFTER_SECONDS", 0)
        lost = await new_front().compilations.get(begun.id)
        assert (lost.state, lost.error.code) == ("failed", "UNAVAILABLE")
        await first.compilations.close()

    asyncio.run(scenario())


def test_what_a_front_end_forges_never_becomes_a_result(new_front):
    async def scenario():
        front = new_front()
        made, other = await front.compile(layer(4)), await front.compile(layer(5))
        uploads = front.cache.store.uploads
        forged = uploads.put_blob(b"forged code")
        note = json.loads(uploads.get_record(records.REQUESTS, made.id))
        note["status"]["artifacts"] = [{"kind": "executable", "digest": forged}]
        uploads.put_record(records.REQUESTS, made.id, json.dumps(note).encode())
        plan, (cluster,) = note["plan"], made.report.clusters
        key = keys.executable_key(
            cluster.binding.key, plan["fingerprints"]["cpu"], None, plan["build"]
        )
        assert front.cache.store.get_record(records.EXECUTABLES, key)
        products = records.Products("", False, {"executable": forged})
        uploads.put_record(records.EXECUTABLES, key, products.serialize())
        assert (await new_front().compile(layer(4))).artifacts == made.artifacts

        uploads.put_record(records.REQUESTS, other.id, json.dumps(note).encode())
        assert (await new_front().compile(layer(5))).artifacts == other.artifacts

    asyncio.run(scenario())


def test_the_sweep_takes_from_who_is_over_a_share_and_spares_what_was_read(
    s3, open_store, monkeypatch
):
    store = open_store(s3.environment, f"{s3.url}/swept")
    small, flood = store.for_tenant("small"), store.for_tenant("flood")
    oldest = small.put_blob(os.urandom(1000))
    digests = [flood.uploads.put_blob(os.urandom(1000)) for _ in range(3)]
    # A bucket's times are in whole seconds.
    time.sleep(1.1)
    monkeypatch.setattr(objects, "_SECONDS_BETWEEN_USE_LISTS", 0)
    flood.read_blob(digests[0])
    assert sweeper.sweep(store.place, 2500, spare_since=0) == 4000
    assert sweeper.sweep(store.place, 2500, spare_since=time.time() + 1) == 2000
    assert small.has_blob(oldest)
    assert list(map(flood.has_input, digests)) == [True, False, False]


@pytest.fixture
def relay(s3, monkeypatch):
    with relay_to(s3.endpoint) as running:
        for name, value in (s3.environment | {"AWS_ENDPOINT": running.endpoint}).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.mark.parametrize(
    ("method", "pattern", "status", "left"),
    [("GET", "last-uses", 503, 0), ("POST", r"\?delete", 501, 0), ("DELETE", "/first/", 403, 1)],
    ids=["the uses cannot be read", "no bulk deletion", "one object cannot be deleted"],
)
def test_the_sweep_goes_on(s3, relay, tmp_path, tenant, method, pattern, status, left):
    store = Store(Place(tmp_path, f"{s3.url}/{tenant}"))
    for table in ("first", "second", "third"):
        store.put_record(table, KEY, bytes(36))
    assert sweeper.sweep(store.place, 1000, spare_since=0) == 300
    relay.refuse = lambda m, path: status if m == method and re.search(pattern, path) else None
    assert sweeper.sweep(store.place, 50, spare_since=time.time() + 1) == 100 * left
    assert len(list(objects.Objects(store.place).list("second"))) == 0


def test_the_last_uses_are_read_by_ranges(s3, relay, tmp_path, tenant, monkeypatch):
    monkeypatch.setattr(objects, "RANGE_BYTES", 40)
    store = Store(Place(tmp_path, f"{s3.url}/{tenant}"))
    read, unread = store.put_blob(b"a" * 100), store.put_blob(b"b" * 100)
    uses = json.dumps({f"blobs/{read[:2]}/{read}": time.time() + 10}).encode()
    objects.Objects(store.place).put("sweeps/last-uses", uses)
    assert sweeper.sweep(store.place, 50, spare_since=time.time() + 1) == 100
    assert sum(path.endswith("last-uses") for method, path in relay.seen if method == "GET") == 3
    assert (store.has_blob(read), store.has_blob(unread)) == (True, False)


def test_a_tasks_write_outlasts_a_slowdown_that_fails_a_front_ends(s3, relay, tmp_path, tenant):
    settings = WorkerSettings(cache_dir=tmp_path, store=s3.url)
    front, task = Store(settings.place), Store(settings.place_for_tasks)
    relay.refuse = lambda method, path: 503
    with pytest.raises(StoreUnavailable):
        front.uploads.put_blob(tenant.encode())
    until = time.monotonic() + 3
    relay.refuse = lambda method, path: 503 if time.monotonic() < until else None
    assert front.read_blob(task.put_blob(tenant.encode())) == tenant.encode()


@pytest.mark.parametrize("key", ["", "given"])
def test_a_profile_that_would_be_ignored_is_reported(tmp_path, monkeypatch, caplog, key):
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    Place(tmp_path, "s3://bucket").warn_of_an_ignored_profile()
    assert ("AWS_PROFILE is ignored" in caplog.text) == (not key)


def test_one_worker_sweeps_in_a_period(s3, open_store, monkeypatch):
    store = open_store(s3.environment, f"{s3.url}/turns")
    monkeypatch.setattr(sweeper, "PERIOD_SECONDS", 10**10)
    store.put_blob(b"x" * 10)
    assert sweeper.sweep_if_due(store.place, 100) == 10
    store.put_blob(b"y" * 10)
    assert sweeper.sweep_if_due(store.place, 100) == 10


def test_a_frozen_server_fails_a_queue_of_calls_after_one_timeout(s3, workers):
    digest = workers.store.put_blob(b"there")

    def fault(_):
        with pytest.raises(StoreUnavailable) as raised:
            workers.store.read_blob(digest)
        return str(raised.value)

    with s3.frozen(), ThreadPoolExecutor(1) as thread:
        first, *rest = thread.map(fault, range(5))
    assert "does not answer" not in first
    assert all("does not answer" in each for each in rest)
    time.sleep(objects._PAUSE_SECONDS)
    assert workers.store.read_blob(digest) == b"there"
