import asyncio
import socket
from dataclasses import astuple

import pytest

from graphkiln.errors import KilnError
from graphkiln.service.messages import options_from
from graphkiln.service.routes import plan_routes
from graphkiln.service.service import Service
from graphkiln.settings import Settings
from graphkiln.tasks import keys
from graphkiln.workers.dask.engine import DaskEngine
from graphkiln.workers.dask.resources import Resources
from graphkiln.workers.dask.worker_registry import REMEMBERED_SECONDS, WorkerRegistry
from graphkiln.workers.engine import Offer
from graphkiln_client.v1 import kiln_pb2 as pb

STORE = "s3://kiln/cache"
CPU = Offer("cpu", "one processor", 2)
AHEAD = Offer("cuda:sm_90", "ahead of time", 2)
TUNER = Offer("cuda:sm_90", "on a card", 1, "H100")


def worker(*offers, rewrites=False, store=STORE, status="running"):
    resources = Resources(store)
    return {
        "status": status,
        "nthreads": 2,
        "resources": resources.met_by(2, rewrites, offers),
        resources.offers_field: [astuple(each) for each in offers],
    }


def listed(workers):
    return [(each.fingerprint, each.workers) for each in workers.offers]


@pytest.fixture
def workers():
    return WorkerRegistry(Resources(STORE))


def test_offers_add_up_and_follow_the_workers(workers):
    workers.update({"a": worker(CPU), "b": worker(CPU, AHEAD, TUNER)}, 0)
    assert listed(workers) == [("one processor", 4), ("ahead of time", 2), ("on a card", 1)]
    assert (workers.takes(TUNER), workers.takes(None)) == (True, False)
    workers.update({"a": worker(CPU)}, 1)
    assert listed(workers) == [("one processor", 2), ("ahead of time", 0)]
    assert not workers.takes(AHEAD)
    workers.update({"a": worker(CPU)}, REMEMBERED_SECONDS)
    assert listed(workers) == [("one processor", 2)]


def test_an_outage_forgets_nothing_and_a_successor_takes_over_at_once(workers):
    workers.update({"a": worker(CPU)}, 0)
    workers.update({}, 10 * REMEMBERED_SECONDS)
    assert listed(workers) == [("one processor", 0)]
    workers.update({"b": worker(Offer("cpu", "another", 1))}, 10 * REMEMBERED_SECONDS)
    assert listed(workers) == [("another", 1)]


def test_a_draining_worker_may_finish_but_takes_nothing(workers):
    workers.update({"a": worker(CPU, status="closing_gracefully")}, 0)
    assert (workers.takes(CPU), workers.could_finish(CPU)) == (False, True)


def test_workers_of_another_build_or_store_are_not_used(workers, monkeypatch):
    elsewhere = worker(CPU, rewrites=True, store="s3://other")
    monkeypatch.setattr(keys, "build_key", lambda: "another TensorFlow")
    other_tensorflow = worker(CPU, rewrites=True)
    monkeypatch.setattr(keys, "compiler_build_key", lambda: "another source")
    workers.update({"a": elsewhere, "b": worker(CPU, rewrites=True)}, 0)
    assert (workers.offers, workers.takes(CPU), workers.takes(None)) == ((), False, False)
    workers.update({"c": other_tensorflow}, 0)
    assert (workers.takes(CPU), workers.takes(None)) == (True, False)


def test_a_gpu_task_leaves_the_general_slots_to_others():
    resources = Resources(STORE)
    assert not resources.of_task(TUNER).keys() & resources.of_task(None).keys()
    assert resources.of_task(AHEAD).keys() & resources.of_task(None).keys()


def test_a_fleet_that_has_had_no_worker_yet_asks_for_a_retry():
    assert plan_routes([], "jaxlib", [], pb.Job()) == ()
    with pytest.raises(KilnError, match="Try again") as failure:
        plan_routes([], "jaxlib", ["cpu"], pb.Job())
    assert failure.value.code == "UNAVAILABLE"


def test_a_fleet_awaits_its_cpu_worker_whoever_joins_first(tmp_path, monkeypatch):
    monkeypatch.setattr(DaskEngine, "offers", (AHEAD,))
    with socket.create_server(("127.0.0.1", 0)) as never_called:
        scheduler = f"tcp://127.0.0.1:{never_called.getsockname()[1]}"
        front = Service(Settings(scheduler=scheduler, cache_dir=tmp_path))

    def refusal(target):
        options, names = pb.CompileOptions(targets=[target]), front.target_names
        with pytest.raises(KilnError) as failure:
            asyncio.run(front.compile("0" * 64, options_from(options, names), background=False))
        return failure.value.code

    assert front.target_names == ["cpu", AHEAD.target]
    assert (refusal("cpu"), refusal("cuda:sm_80")) == ("UNAVAILABLE", "INVALID_ARGUMENT")


def test_workers_with_other_releases_of_tensorflow_get_their_own_tasks(workers):
    newer, older = (Offer("cpu", f"for {each}", 2, "", each) for each in ("2.22.0", "2.19.1"))
    workers.update({"a": worker(CPU, newer), "b": worker(CPU, newer, older)}, 0)
    assert listed(workers) == [("one processor", 4), ("for 2.19.1", 2), ("for 2.22.0", 4)]
    workers.update({"a": worker(CPU, newer)}, 1)
    assert (workers.takes(newer), workers.takes(older)) == (True, False)
