"""A whole fleet, in health and under each fault. One file, so that it starts once."""

import asyncio
import contextlib
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from prometheus_client import CollectorRegistry

from graphkiln.errors import KilnError
from graphkiln.service.engines import make_engine
from graphkiln.settings import Settings
from graphkiln.workers.metrics import TaskMetrics
from tests.fleet.load import Load, essence, fresh_sizes, over_grpc, over_rest
from tests.fleet.running import (
    certificates,
    compile_slots,
    delete,
    get,
    metric,
    post,
    running_fleet,
    slot_of,
)
from tests.fleet.training import running_training
from tests.service.graphs import two_clusters
from tests.service.running import eventually, is_alive, thaw
from tests.service.worker_tasks import Act, begun
from tests.support.programs import require

COMPILES = "xla_compiles_total"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require("weed")
    with running_fleet(tmp_path_factory.mktemp("fleet")) as running:
        yield running


def test_64_identical_requests_to_two_front_ends_compile_each_cluster_once(fleet):
    graph = two_clusters(next(fresh_sizes))
    compiles = fleet.total(COMPILES)
    rewrites = fleet.total("task_seconds_count", kind="rewrite")
    lookups = [metric(each, "cache_lookups_total", cache="request") for each in fleet.fronts]
    slot = slot_of(fleet.rewriter)
    # No request can end, and so turn the others into hits, before all have arrived.
    slot.suspend()
    with ThreadPoolExecutor(64) as threads:
        calls = [
            threads.submit(protocol, front, graph)
            for front in fleet.fronts
            for protocol in (over_rest, over_grpc) * 16
        ]
        try:
            for front, before in zip(fleet.fronts, lookups, strict=True):
                eventually(
                    lambda front=front, before=before: (
                        metric(front, "cache_lookups_total", cache="request") >= before + 32
                    )
                )
        finally:
            slot.resume()
    results = [call.result() for call in calls]
    assert all(essence(each) == essence(results[0]) and not each.cached for each in results)
    assert all(each.artifacts == results[0].artifacts for each in results)
    assert [each.kind for each in results[0].artifacts].count("executable") == 2
    assert fleet.total(COMPILES) == compiles + 2
    assert fleet.total("task_seconds_count", kind="rewrite") == rewrites + 1
    assert [metric(each, COMPILES) for each in (fleet.rewriter, *fleet.fronts)] == [0, 0, 0]


def test_a_claim_withdraws_its_request_at_any_front_end(fleet):
    slot = slot_of(fleet.rewriter)
    slot.suspend()
    try:
        started = post(fleet.fronts[0], two_clusters(next(fresh_sizes)), wait="false").json()
        path = f"/v1/compilations/{started['id']}"
        assert delete(fleet.fronts[1], f"{path}?claim={started['claim']}").is_success
        eventually(lambda: get(fleet.fronts[1], path).json()["state"] == "cancelled")
        eventually(lambda: not is_alive(slot))
    finally:
        thaw([slot])


def test_a_target_that_no_worker_has_is_refused_with_the_choices(fleet):
    response = post(fleet.fronts[0], two_clusters(2), target="cuda:sm_90")
    assert response.status_code == 400
    assert "the choices are cpu, none" in response.text


def test_a_compile_worker_loads_no_tensorflow(fleet):
    def has_tensorflow(process):
        return any("libtensorflow" in each.path for each in process.memory_maps())

    assert has_tensorflow(slot_of(fleet.rewriter))
    worker = fleet.compilers[0]
    assert not any(map(has_tensorflow, (slot_of(worker), psutil.Process(worker.process.pid))))


def test_only_a_peer_with_the_fleets_certificate_is_answered(fleet, tmp_path):
    def greeting(port, identity):
        context = ssl.create_default_context(cafile=fleet.tls["cluster_ca"])
        if identity:
            context.load_cert_chain(identity["cluster_cert"], identity["cluster_key"])
        with (
            contextlib.suppress(ssl.SSLError, ConnectionError),
            socket.create_connection(("127.0.0.1", port)) as plain,
            context.wrap_socket(plain, server_hostname="127.0.0.1") as secured,
        ):
            return secured.recv(1)
        return b""

    stranger = certificates(tmp_path / "other")
    scheduler_port = int(fleet.scheduler.address.rpartition(":")[2])
    assert greeting(scheduler_port, fleet.tls)
    assert not greeting(scheduler_port, None)
    assert not greeting(scheduler_port, stranger)
    assert get(fleet.scheduler, "/health").is_success
    assert "dask_scheduler_workers" in get(fleet.scheduler, "/metrics").text
    assert get(fleet.scheduler, "/json/identity.json").status_code == 404


@pytest.fixture
def engines(fleet, tmp_path, monkeypatch):
    """Runs a scenario with two front ends' engines, and their offer for the CPU."""
    for name, value in fleet.s3.front_environment.items():
        monkeypatch.setenv(name, value)
    settings = Settings(
        scheduler=fleet.scheduler.address, store=fleet.s3.url, cache_dir=tmp_path, **fleet.tls
    )

    async def run(scenario):
        async with contextlib.AsyncExitStack() as stack:
            pair = [make_engine(settings, TaskMetrics(CollectorRegistry())) for _ in range(2)]
            for engine in pair:
                engine.start()
                stack.push_async_callback(engine.close)
            await until(lambda: all(each.capacity >= len(fleet.workers) for each in pair))
            await scenario(*pair, pair[0].offers[0])

    yield lambda scenario: asyncio.run(run(scenario))
    fleet.revive()


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def owner_of(slot, workers):
    (owner,) = [each for each in workers if each.process.pid == slot.parent().ppid()]
    return owner


def test_a_task_stops_when_the_last_front_end_gives_it_up(engines, tmp_path):
    async def scenario(first, second, cpu):
        shared = Act("wait", tmp_path / "go")
        leaving, slot = await begun(first, shared, cpu)
        staying = asyncio.create_task(second.run(shared, offer=cpu))
        await until(lambda: second._scheduler.client.futures)
        # Each front end's messages keep their order, so a later task's end shows their arrival.
        await second.run(Act("nothing"))
        leaving.cancel()
        await first.run(Act("nothing"))
        (tmp_path / "go").touch()
        assert int(await staying) == slot.pid

        call, slot = await begun(first, Act("hang"), cpu)
        call.cancel()
        await until(lambda: not is_alive(slot))

    engines(scenario)


def test_tenants_share_no_task(engines, tmp_path):
    async def scenario(first, second, cpu):
        task = Act("wait", tmp_path / "go")
        calls = [(await begun(first, replace(task, tenant=name), cpu))[0] for name in "ab"]
        (tmp_path / "go").touch()
        assert len(set(await asyncio.gather(*calls))) == 2

    engines(scenario)


def test_dask_runs_a_light_tenants_task_before_anothers_backlog(fleet, engines, tmp_path):
    async def scenario(first, second, cpu):
        ended = []

        async def run(engine, tenant):
            await engine.run(Act("wait", tmp_path / "go", tenant=tenant))
            ended.append(tenant)

        running, _ = await begun(first, Act("wait", tmp_path / "go", tenant="busy"))
        calls = [asyncio.create_task(run(first, "busy")) for _ in range(6)]
        await until(lambda: first._priorities.held_back == 5 and queued() == 1)
        calls.append(asyncio.create_task(run(second, "quiet")))
        await until(lambda: queued() == 2)
        (tmp_path / "go").touch()
        await asyncio.gather(running, *calls)
        assert ended[0] == "quiet"

    def queued():
        return metric(fleet.rewriter, "queued_tasks")

    engines(scenario)


def test_a_task_that_keeps_crashing_is_refused_to_every_front_end(fleet, engines):
    async def scenario(first, second, cpu):
        crashes = fleet.total("worker_restarts_total", cause="crash")
        task = Act("segfault")
        for engine in (first, second):
            with pytest.raises(KilnError, match=r"signal 11.*ended 3 workers") as refusal:
                await engine.run(task, offer=cpu)
            assert refusal.value.code == "FAILED_PRECONDITION"
        assert fleet.total("worker_restarts_total", cause="crash") == crashes + 3

    engines(scenario)


def test_a_task_follows_dying_workers_until_it_has_ended_three(fleet, engines):
    spare = fleet.start_worker("compile")

    async def scenario(first, second, cpu):
        await until(lambda: first.offers[0].workers == 3)
        task, stages = Act("hang"), asyncio.Queue()
        call = asyncio.create_task(first.run(task, stages.put_nowait, cpu))
        for _ in range(3):
            while not (stage := await stages.get()).startswith("hang"):
                continue
            slot = psutil.Process(int(stage.split()[-1]))
            owner_of(slot, [spare, *fleet.compilers]).kill()
            await until(lambda slot=slot: not is_alive(slot))
        with pytest.raises(KilnError, match=r"whole worker died.*ended 3 workers"):
            await call
        await asyncio.to_thread(fleet.revive)
        await until(lambda: second.offers[0].workers == 2)
        with pytest.raises(KilnError, match="whole worker died"):
            await second.run(task, offer=cpu)

    engines(scenario)


def test_sigterm_lets_a_worker_finish_and_gives_it_nothing_new(fleet, engines, tmp_path):
    async def scenario(first, second, cpu):
        call, slot = await begun(first, Act("wait", tmp_path / "go"), cpu)
        worker = owner_of(slot, fleet.compilers)
        worker.process.terminate()
        await until(lambda: first.offers[0].workers == 1)
        assert get(worker, "/readyz").status_code == 503
        assert int(await first.run(Act("nothing"), offer=cpu)) != slot.pid
        (tmp_path / "go").touch()
        assert int(await call) == slot.pid
        assert await asyncio.to_thread(worker.process.wait) == 0

    engines(scenario)


@pytest.fixture(scope="module")
def training(fleet):
    """The same jobs live through every fault."""
    with running_training(fleet) as running:
        yield running


@pytest.fixture
def load(fleet, server, training):
    """Afterwards the fleet must serve again, and every result must equal one machine's.

    Every model that the jobs began must then run compiled, with plain TensorFlow's weights.
    """
    load = Load(fleet.fronts, training)
    eventually(lambda: load.ask(fleet.fronts[0], load.sizes[0]))
    with load.running():
        yield load
        fleet.revive()
        load.recovers()
    training.finish()
    load.compare_with(server)


@contextlib.contextmanager
def caught_midway(load, workers, front=None):
    """Yields a request that these workers' frozen slots keep from ending, and the slots."""
    slots = [slot_of(each) for each in workers]
    for slot in slots:
        slot.suspend()
    with ThreadPoolExecutor() as threads:
        try:
            call = threads.submit(load.ask, front or load.fronts[0], next(fresh_sizes))
            eventually(lambda: any(metric(each, "running_tasks") for each in workers))
            # A step that waited for its compile would never end.
            assert not any("artifact" in calls for calls in load.training.begin())
            yield call, slots
        finally:
            thaw(slots)
    call.result()


def test_killed_slots_fail_no_request(fleet, load):
    for workers in ([fleet.rewriter], fleet.compilers):
        with caught_midway(load, workers) as (call, slots):
            for slot in slots:
                slot.kill()
        assert call.result()


def test_without_workers_hits_are_served_and_the_rest_is_retryable(fleet, load):
    with caught_midway(load, fleet.compilers) as (_, slots):
        for worker in fleet.workers:
            worker.kill()
        eventually(lambda: not any(map(is_alive, slots)))
        # A front end that has never met a worker takes the offers from the store.
        newcomer = fleet.fronts[1]
        newcomer.kill()
        newcomer.start().listening()
        eventually(lambda: get(newcomer, "/readyz").is_success)
        for front in fleet.fronts:
            eventually(lambda front=front: not compile_slots(front))
            assert eventually(lambda front=front: load.ask(front, load.sizes[0])).cached
            assert post(front, two_clusters(next(fresh_sizes))).status_code == 503
        fleet.revive()


def test_a_killed_front_end_leaves_the_other_serving(fleet, load):
    with caught_midway(load, [fleet.rewriter]) as (call, _):
        fleet.fronts[0].kill()
    assert call.result() is None
    eventually(lambda: load.ask(fleet.fronts[1], next(fresh_sizes)))


def test_a_rolling_restart_of_the_front_ends_loses_no_work(fleet, load):
    for front in fleet.fronts:
        with caught_midway(load, fleet.compilers, front):
            front.process.terminate()
            eventually(lambda front=front: get(front, "/readyz").status_code == 503)
            if front is fleet.fronts[0]:
                load.training.begin()
        assert front.process.wait() == 0
        fleet.revive()


def test_everyone_rejoins_a_scheduler_that_was_killed(fleet, load):
    others = [each.process.pid for each in (*fleet.workers, *fleet.fronts)]
    with caught_midway(load, [fleet.rewriter]) as (_, slots):
        fleet.scheduler.kill()
        thaw(slots)
        assert eventually(lambda: load.ask(fleet.fronts[1], load.sizes[0])).cached
        eventually(lambda: not compile_slots(fleet.fronts[1]))
        assert load.ask(fleet.fronts[1], next(fresh_sizes)) is None
        fleet.revive()
    assert [each.process.pid for each in (*fleet.workers, *fleet.fronts)] == others


def test_damaged_entries_are_made_again(fleet, load):
    load.damage_expected = True
    load.training.begin()
    objects = fleet.s3.objects()
    compiles = fleet.total(COMPILES)
    for entry in objects.list().collect():
        with contextlib.suppress(FileNotFoundError):
            content = bytearray(objects.get(entry["path"]).bytes())
            if content:
                content[len(content) // 2] ^= 1
                objects.put(entry["path"], content)
    for front in fleet.fronts:
        eventually(lambda front=front: load.ask(front, load.sizes[0]))
    assert fleet.total(COMPILES) >= compiles + 2
    assert sum(metric(each, "corrupt_entries_total") for each in fleet.fronts)


def test_a_full_disk_fails_requests_until_there_is_room(fleet, load):
    with fleet.disk.full(fleet.s3.process.pid):
        eventually(lambda: load.ask(fleet.fronts[0], next(fresh_sizes)) is None)
        load.training.begin()
    # If its index met the full disk, SeaweedFS fails every write until it starts again.
    fleet.s3.kill()
    fleet.s3.start()


def test_a_killed_store_fails_requests_until_it_is_back(fleet, load):
    with caught_midway(load, [fleet.rewriter]) as (call, _):
        fleet.s3.kill()
    assert call.result() is None
    assert load.ask(fleet.fronts[1], next(fresh_sizes)) is None
    fleet.s3.start()
