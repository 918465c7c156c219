"""The list of the latest compilations."""

import asyncio
import os
import time

import pytest

from graphkiln.service.history import MOST_LISTED, History
from graphkiln.store.digests import digest_of, timed_key
from graphkiln.store.store import Store
from graphkiln.tasks import records
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, two_clusters, unique

Y = {"fetch": "y", "policy": "all"}


def listed(server):
    return server.rest.get("/v1/compilations").json()["compilations"]


def test_the_newest_come_first_with_their_labels_and_counts(server):
    began = time.time()
    made = server.compile(unique(two_clusters(3)), fetch="z", policy="all", label="<b>é</b>")
    assert server.post(unique(b"no graph"), label="bad.pb").status_code == 400
    options = pb.CompileOptions(targets=["none"])
    server.stub.Compile(pb.CompileRequest(content=unique(layer(3)), options=options, label="job"))
    job, bad, good = listed(server)[:3]
    assert (job["label"], bad["label"], bad["state"]) == ("job", "bad.pb", "failed")
    assert "not a" in bad["error"]["message"]
    assert began <= good.pop("start_time") <= bad["start_time"] <= time.time()
    assert good == {
        **{"id": made["id"], "state": "succeeded", "label": "<b>é</b>"},
        **{"cluster_count": 2, "compiled_op_count": 5, "host_op_count": 2},
        **{"executable_count": 2, "options": "cpu; fetches z; policy all"},
    }
    over_grpc = server.stub.ListCompilations(pb.ListCompilationsRequest()).compilations
    assert [each.id for each in over_grpc] == [each["id"] for each in listed(server)]


def test_a_label_is_bounded_and_no_part_of_the_key_and_only_a_new_one_lists_a_hit(server):
    graph = unique(layer(3))
    assert "256 characters" in server.post(graph, label="x" * 257).json()["detail"]
    server.compile(graph, **Y, label="x" * 256)
    log = server.cache_dir / "v1/uploads" / records.HISTORY
    before = set(log.rglob("*"))
    assert server.compile(graph, **Y)["cached"]
    assert set(log.rglob("*")) == before
    server.compile(unique(layer(3)), **Y)
    assert server.compile(graph, **Y, label="again")["cached"]
    assert listed(server)[0]["label"] == "again"


def test_a_list_delays_no_eviction_and_leaves_out_what_was_evicted(server):
    made = server.compile(unique(layer(3, "evicted_")), fetch="evicted_y", policy="all")
    drawing = server.blob_path(made["drawing_digest"])
    os.utime(drawing, (1, drawing.stat().st_mtime))
    assert listed(server)[0]["id"] == made["id"]
    assert drawing.stat().st_atime == 1
    drawing.unlink()
    assert made["id"] not in [each["id"] for each in listed(server)]


def test_the_log_stays_short_and_a_repeated_request_takes_one_place(tmp_path):
    store = Store(tmp_path)
    ids = [digest_of(bytes([number])) for number in range(2 * MOST_LISTED)]

    async def fill():
        fronts = History(store), History(Store(tmp_path))
        for number, each in enumerate([*ids, *[ids[0]] * MOST_LISTED]):
            await fronts[number % 2].add(each, "")
        return [each.id for each in await History(store).latest()]

    assert asyncio.run(fill()) == [ids[0], *reversed(ids)][:MOST_LISTED]
    assert len(store.uploads.record_keys(records.HISTORY, since=0)) < 2 * MOST_LISTED


@pytest.mark.parametrize("record", [b"\xff", pb.CompilationSummary(id="../x").SerializeToString()])
def test_a_malformed_entry_is_left_out(tmp_path, record):
    store = Store(tmp_path)
    store.uploads.put_record(records.HISTORY, timed_key(1), record)
    assert asyncio.run(History(store).latest()) == []
