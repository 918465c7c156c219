"""The order in which tasks get workers, and who may still queue."""

import asyncio
import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from graphkiln.service.cache import Cache
from graphkiln.settings import Limits
from graphkiln.store.store import Place, Store
from graphkiln.tasks.failures import Overloaded
from graphkiln.workers import fair_queue
from graphkiln.workers.dask.priorities import Priorities
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.queue_limit import QueueLimit, Ticket
from tests.service.worker_tasks import Act


class Tasks:
    """Tasks that hold their turn until the test ends them, by a clock that it moves."""

    def __init__(self, turn, monkeypatch):
        monkeypatch.setattr(fair_queue, "_KEPT_SECONDS", 0.5)
        self.running, self.now, self._turn = [], 0.0, turn
        monkeypatch.setattr(fair_queue, "time", SimpleNamespace(monotonic=lambda: self.now))

    @property
    def tenants(self):
        return "".join(each.tenant for each in self.running)

    async def add(self, tenants, foreground=True):
        added = [SimpleNamespace(tenant=each, foreground=foreground) for each in tenants]
        for each in added:
            each.task = asyncio.create_task(self._hold(each))
        await self._settle()
        return added

    async def end(self, task, seconds=1):
        self.now += seconds
        if task in self.running:
            self.running.remove(task)
        task.task.cancel()
        await self._settle()

    async def order(self, count, seconds=lambda tenant: 1):
        order = ""
        for _ in range(count):
            order += self.tenants[0]
            await self.end(self.running[0], seconds(order[-1]))
        return order

    async def _hold(self, task):
        async with self._turn(task.tenant, lambda: task.foreground) as task.priority:
            self.running.append(task)
            await asyncio.Event().wait()

    async def _settle(self):
        for _ in range(5):
            await asyncio.sleep(0)


@pytest.fixture
def with_workers(monkeypatch):
    return lambda count: Tasks(fair_queue.FairQueue(count).turn, monkeypatch)


def test_a_newcomer_is_next_and_then_takes_turns(with_workers):
    async def scenario():
        tasks = with_workers(1)
        await tasks.add("a" * 20)
        await tasks.order(10)
        await tasks.add("bbb")
        assert (await tasks.order(8)).replace("baa", "ba").startswith("ababab")

    asyncio.run(scenario())


def test_tenants_share_time_and_not_the_count_of_tasks(with_workers):
    async def scenario():
        tasks = with_workers(1)
        await tasks.add("a" * 9 + "b" * 90)
        order = await tasks.order(55, {"a": 10, "b": 1}.get)
        assert (order.count("a"), order.count("b")) == (5, 50)

    asyncio.run(scenario())


def test_work_that_held_nobody_up_is_no_debt(with_workers):
    async def scenario():
        tasks = with_workers(1)
        await tasks.add("a")
        await tasks.order(1, lambda tenant: 600)
        await tasks.add("b" * 20 + "a")
        assert await tasks.order(2) == "ba"

    asyncio.run(scenario())


def test_long_tasks_take_no_more_than_their_share_of_workers(with_workers):
    async def scenario():
        tasks = with_workers(4)
        await tasks.add("b" * 50 + "a" * 10)
        for _ in range(20):
            await tasks.end(next(each for each in tasks.running if each.tenant == "b"))
        assert sorted(tasks.tenants) == list("aabb")

    asyncio.run(scenario())


def test_foreground_work_goes_first_even_if_it_was_queued_as_background(with_workers):
    async def scenario():
        tasks = with_workers(1)
        first, second, gone, promoted = await tasks.add("aaaa", foreground=False)
        (awaited,) = await tasks.add("a")
        await tasks.end(gone)
        await tasks.end(first)
        promoted.foreground = True
        for expected in (awaited, promoted, second):
            assert tasks.running == [expected]
            await tasks.end(expected)

    asyncio.run(scenario())


def test_a_worker_waits_a_moment_for_a_light_tenants_next_task(monkeypatch):
    async def scenario():
        queue = fair_queue.FairQueue(1)
        tasks = Tasks(lambda name, urgent: queue.turn(name, urgent, name == "b"), monkeypatch)
        await tasks.add("aaab")
        assert await tasks.order(2, {"a": 10, "b": 1}.get) == "ab"
        assert tasks.tenants == ""
        await tasks.add("b")
        assert await tasks.order(1) == "b"
        while tasks.tenants != "a":
            await asyncio.sleep(0.01)

    asyncio.run(scenario())


def test_dask_gets_a_window_of_each_tenant_with_the_light_and_the_awaited_first(monkeypatch):
    async def scenario():
        priorities = Priorities(lambda need: 2)
        tasks = Tasks(lambda tenant, urgent: priorities.turn(tenant, "cpu", urgent), monkeypatch)
        await tasks.add("a" * 20, foreground=False)
        await tasks.order(4)
        assert (tasks.tenants, priorities.held_back) == ("aaaa", 12)
        backlog = max(each.priority for each in tasks.running)
        (other,) = await tasks.add("b", foreground=False)
        (awaited,) = await tasks.add("a")
        assert awaited.priority > other.priority > backlog

    asyncio.run(scenario())


def test_a_full_queue_has_room_for_those_below_their_share():
    queue = QueueLimit(SimpleNamespace(capacity=1), 11, TaskMetrics(CollectorRegistry()))
    with contextlib.ExitStack() as stack:

        def fill(tenant, foreground):
            for admitted in range(100):
                try:
                    stack.enter_context(queue.admitting(tenant, Ticket(foreground)))
                except Overloaded:
                    return admitted
            return None

        assert [fill("a", False), fill("b", False), fill("a", True)] == [12, 6, 4]


def test_real_workers_serve_another_tenant_and_a_joined_task_before_a_backlog(tmp_path):
    async def scenario():
        registry, ended = CollectorRegistry(), []
        metrics = TaskMetrics(registry)
        limits = Limits(300, 1 << 30)
        engine = LocalEngine(1, Place(tmp_path), limits, metrics, preload=[Act.__module__])
        cache = Cache(Store(tmp_path), 1 << 30, engine, metrics)

        async def run(name, tenant, task, foreground=False):
            await cache.for_tenant(tenant).run(task, Ticket(foreground))
            ended.append(name)

        async def until(gauge, count):
            while registry.get_sample_value(f"graphkiln_{gauge}_tasks") != count:
                await asyncio.sleep(0.01)

        act = Act("wait", tmp_path / "go")
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
            stack.push_async_callback(engine.close)
            group.create_task(run("first", "a", act))
            await until("running", 1)
            for index in range(5):
                group.create_task(run("backlog", "a", replace(act, unique=str(index))))
                await until("queued", index + 1)
            group.create_task(run("joined", "a", replace(act, unique="4"), foreground=True))
            group.create_task(run("other", "b", act))
            await until("queued", 6)
            act.file.touch()
        assert ended[:2] == ["first", "other"]
        assert "joined" in ended[2:4]

    asyncio.run(scenario())
