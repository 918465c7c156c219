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
from graphkiln.jobs.admission import BoundedEngine, one_request
from graphkiln.jobs.failures import Overloaded
from graphkiln.jobs.local_engine import LocalEngine
from graphkiln.jobs.memory import usable_memory_bytes
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.worker import Limits
from graphkiln.store.store import Place
from tests.fleet.acts import KeyedAct
from tests.service.worker_tasks import begun


@contextlib.asynccontextmanager
async def engine_of(cache_dir, memory_mib=300):
    """Has one slot and room for one more task. Also yields a reader of its counters."""
    registry = CollectorRegistry()
    metrics = JobMetrics(registry)
    limits = Limits(300, memory_mib << 20)
    local = LocalEngine(1, Place(cache_dir), limits, metrics, preload=[KeyedAct.__module__])
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(local.close)
        yield (
            BoundedEngine(local, 1, metrics),
            lambda name: registry.get_sample_value(f"graphkiln_{name}_total"),
        )


def test_a_full_queue_refuses_new_requests_but_not_an_admitted_ones_tasks(tmp_path):
    async def scenario():
        async with engine_of(tmp_path) as (engine, count):
            with one_request():
                first, _ = await begun(engine, KeyedAct("wait", tmp_path / "go"))
                rest = [asyncio.create_task(engine.run(KeyedAct("nothing"))) for _ in range(4)]
            await asyncio.sleep(0)
            with one_request(), pytest.raises(Overloaded) as refusal:
                await engine.run(KeyedAct("nothing"))
            assert 1 <= refusal.value.retry_seconds <= 60
            (tmp_path / "go").touch()
            await asyncio.gather(first, *rest)
            assert await engine.run(KeyedAct("nothing"))
            assert count("rejected_tasks") == 1

    asyncio.run(scenario())


def test_a_crash_is_retried_and_a_third_is_remembered_for_a_while(tmp_path, monkeypatch):
    task = KeyedAct("abort")

    async def scenario():
        async with engine_of(tmp_path) as (engine, count):
            assert await engine.run(KeyedAct("crash once", tmp_path / "crashed"))
            with pytest.raises(KilnError, match=r"signal 6.*ended 3 workers.*15 min"):
                await engine.run(task)
            assert (count("task_retries"), count("refused_graphs")) == (3, 1)
        async with engine_of(tmp_path) as (engine, count):
            with pytest.raises(KilnError, match="signal 6"):
                await engine.run(task)
            assert count("task_retries") == 0
            now = time.time
            monkeypatch.setattr(time, "time", lambda: now() + 901)
            assert await engine.run(KeyedAct("nothing", key=task.key))

    asyncio.run(scenario())


def test_passing_a_limit_is_not_retried_and_raising_it_lifts_the_refusal(tmp_path):
    task = KeyedAct("hoard")

    async def scenario():
        codes = []
        async with engine_of(tmp_path) as (engine, _):
            for _ in range(3):
                with pytest.raises(KilnError, match="300 MiB") as failure:
                    await engine.run(task)
                codes.append(failure.value.code)
        assert codes == ["RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"]
        async with engine_of(tmp_path, memory_mib=1000) as (engine, _):
            assert await engine.run(KeyedAct("nothing", key=task.key))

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
