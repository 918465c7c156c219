import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from prometheus_client import CollectorRegistry

from graphkiln.errors import KilnError
from graphkiln.settings import Limits
from graphkiln.store.store import Place
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.pool import WorkerPool
from tests.fleet.test_one_machine import engine_of
from tests.service.running import eventually, is_alive
from tests.service.worker_tasks import Act, begun


@contextlib.asynccontextmanager
async def pool_of(capacity, cache_dir, seconds=300, preload=(Act.__module__,)):
    # A process has one fork server, in which an earlier test may have loaded TensorFlow.
    limits = Limits(seconds, memory_bytes=1 << 30)
    pool = WorkerPool(capacity, preload, Place(cache_dir), limits, TaskMetrics(CollectorRegistry()))
    try:
        yield pool
    finally:
        await pool.close()


@pytest.mark.parametrize(
    ("action", "code", "words"),
    [
        ("segfault", "INTERNAL", "signal 11"),
        ("abort", "INTERNAL", "signal 6"),
        ("exit", "INTERNAL", "status 3"),
        ("kill", "INTERNAL", "SIGKILL"),
        ("hoard", "RESOURCE_EXHAUSTED", "1024 MiB"),
    ],
)
def test_a_fault_fails_its_task_alone_and_the_worker_is_replaced(tmp_path, action, code, words):
    async def scenario():
        async with pool_of(2, tmp_path) as pool:
            neighbour, neighbour_worker = await begun(pool, Act("wait", tmp_path / "go"))
            doomed = await pool.run(Act("nothing"))
            with pytest.raises(KilnError, match=words) as failure:
                await pool.run(Act(action))
            assert failure.value.code == code
            assert await pool.run(Act("nothing")) != doomed
            assert not psutil.pid_exists(int(doomed))
            (tmp_path / "go").touch()
            assert int(await neighbour) == neighbour_worker.pid

    asyncio.run(scenario())


@pytest.mark.parametrize("action", ["hang", "freeze"])
def test_a_hung_worker_is_killed_at_the_deadline(tmp_path, action):
    async def scenario():
        async with pool_of(1, tmp_path, seconds=2) as pool:
            call, worker = await begun(pool, Act(action))
            with pytest.raises(KilnError, match="limit of 2 s") as failure:
                await call
            assert failure.value.code == "DEADLINE_EXCEEDED"
            assert int(await pool.run(Act("nothing"))) != worker.pid
            assert not is_alive(worker)

    asyncio.run(scenario())


def test_cancelling_kills_the_worker_and_lets_the_queue_move(tmp_path):
    async def scenario():
        async with pool_of(1, tmp_path) as pool:
            call, worker = await begun(pool, Act("hang"))
            queued = asyncio.create_task(pool.run(Act("nothing")))
            call.cancel()
            assert int(await queued) != worker.pid
            assert not is_alive(worker)

    asyncio.run(scenario())


def test_closing_ends_running_and_queued_tasks(tmp_path):
    async def scenario():
        async with pool_of(1, tmp_path) as pool:
            call, worker = await begun(pool, Act("hang"))
            queued = asyncio.create_task(pool.run(Act("hang")))
            await asyncio.sleep(0)
        assert (call.cancelled(), queued.cancelled(), is_alive(worker)) == (True, True, False)

    asyncio.run(scenario())


@pytest.mark.parametrize("pause", [0, 0.5], ids=["unnoticed", "noticed"])
def test_a_worker_that_died_while_idle_fails_no_task(tmp_path, pause):
    async def scenario():
        async with engine_of(tmp_path) as (engine, _):
            worker = psutil.Process(int(await engine.run(Act("nothing"))))
            worker.kill()
            eventually(lambda: not is_alive(worker))
            await asyncio.sleep(pause)
            assert int(await engine.run(Act("nothing"))) != worker.pid

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("action", "code", "words"),
    [
        ("refuse", "INVALID_ARGUMENT", "No éé"),
        ("bug", "INTERNAL", "KeyError: 'oops'"),
        ("ask too much", "RESOURCE_EXHAUSTED", "out of memory"),
    ],
)
def test_an_exception_keeps_the_worker(tmp_path, action, code, words):
    async def scenario():
        async with pool_of(1, tmp_path) as pool:
            worker = await pool.run(Act("nothing"))
            with pytest.raises(KilnError, match=words) as failure:
                await pool.run(Act(action))
            assert failure.value.code == code
            assert len(str(failure.value).encode()) < 2500
            assert await pool.run(Act("nothing")) == worker

    asyncio.run(scenario())


def test_a_worker_that_cannot_load_says_why(tmp_path):
    async def scenario():
        async with pool_of(1, tmp_path, preload=["absent_module"]) as pool:
            with pytest.raises(KilnError, match=r"could not start.*absent_module"):
                await pool.run(Act("nothing"))
            assert not pool.ready

    asyncio.run(scenario())


OWNER = """
import asyncio, pathlib, sys
from tests.service.test_worker_pool import Act, pool_of

async def main():
    async with pool_of(1, pathlib.Path(sys.argv[1])) as pool:
        await pool.run(Act("hang with a child"), lambda stage: print(stage, flush=True))

asyncio.run(main())
"""


def test_killing_the_owner_leaves_no_process_even_one_stuck_in_native_code(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as owner:
        pids = next(line for line in owner.stdout if line[0].isdigit()).split()
        family = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert set(map(int, pids)) < {process.pid for process in family}
    eventually(lambda: not any(map(is_alive, family)))
