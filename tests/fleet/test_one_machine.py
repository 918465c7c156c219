"""The bounded queue, retries and the memory default, none of which needs a fleet."""

import asyncio
import contextlib
import subprocess
import sys
import time

import psutil
import pytest
from prometheus_client import CollectorRegistry

from graphkiln.errors import KilnError
from graphkiln.machine.memory import usable_memory_bytes
from graphkiln.service.cache import Cache
from graphkiln.settings import Limits
from graphkiln.store.store import Place, Store
from graphkiln.tasks.failures import Overloaded
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.queue_limit import Ticket
from tests.service.worker_tasks import Act


@contextlib.asynccontextmanager
async def engine_of(cache_dir, memory_mib=1024):
    """Has one slot. Also yields a reader of its counters."""
    registry = CollectorRegistry()
    metrics = TaskMetrics(registry)
    limits = Limits(300, memory_mib << 20)
    local = LocalEngine(1, Place(cache_dir), limits, metrics, preload=[Act.__module__])
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(local.close)
        yield (
            local,
            lambda name: registry.get_sample_value(f"graphkiln_{name}_total"),
        )


def test_a_full_queue_refuses_new_requests_but_not_an_admitted_ones_tasks(tmp_path):
    async def scenario():
        registry = CollectorRegistry()
        async with engine_of(tmp_path) as (engine, _):
            cache = Cache(Store(tmp_path), 1 << 30, engine, TaskMetrics(registry), max_queue=1)
            ticket, stages = Ticket(), asyncio.Queue()
            admitted = [
                asyncio.create_task(
                    cache.run(Act("wait", tmp_path / "go"), ticket, None, stages.put_nowait)
                )
                for _ in range(5)
            ]
            while not (await stages.get()).startswith("wait"):
                continue
            with pytest.raises(Overloaded) as refusal:
                await cache.run(Act("nothing"), Ticket())
            assert 1 <= refusal.value.retry_seconds <= 60
            (tmp_path / "go").touch()
            await asyncio.gather(*admitted)
            assert await cache.run(Act("nothing"), Ticket())
            assert registry.get_sample_value("graphkiln_rejected_tasks_total") == 1

    asyncio.run(scenario())


def test_a_crash_is_retried_and_a_third_is_remembered_for_a_while(tmp_path, monkeypatch):
    task = Act("abort")

    async def scenario():
        async with engine_of(tmp_path) as (engine, count):
            assert await engine.run(Act("crash once", tmp_path / "crashed"))
            with pytest.raises(KilnError, match=r"signal 6.*ended 3 workers.*15 min"):
                await engine.run(task)
            assert (count("task_retries"), count("refused_graphs")) == (3, 1)
        async with engine_of(tmp_path) as (engine, count):
            with pytest.raises(KilnError, match="signal 6"):
                await engine.run(task)
            assert count("task_retries") == 0
            now = time.time
            monkeypatch.setattr(time, "time", lambda: now() + 901)
            assert await engine.run(Act("nothing", unique=task.unique))

    asyncio.run(scenario())


def test_passing_a_limit_is_not_retried_and_raising_it_lifts_the_refusal(tmp_path):
    task = Act("hoard")

    async def scenario():
        codes = []
        async with engine_of(tmp_path) as (engine, _):
            for _ in range(3):
                with pytest.raises(KilnError, match="1024 MiB") as failure:
                    await engine.run(task)
                codes.append(failure.value.code)
        assert codes == ["RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"]
        async with engine_of(tmp_path, memory_mib=1100) as (engine, _):
            assert await engine.run(Act("nothing", unique=task.unique))

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/pod/box", {"pod/memory.max": "2000", "pod/box/memory.max": "max"}, 2000),
        ("4:cpu:/\n3:memory:/host/path", {"memory/memory.limit_in_bytes": "3000"}, 3000),
        ("0::/", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
    ids=["own", "parent", "version 1", "none"],
)
def test_usable_memory_is_the_control_groups(tmp_path, membership, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory_bytes(tmp_path) == limit


def test_one_machine_imports_no_dask():
    code = (
        "import sys, graphkiln.cli.serve, graphkiln.api.server;"
        "sys.exit(bool({'dask', 'distributed', 'tornado'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
