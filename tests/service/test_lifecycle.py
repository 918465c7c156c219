"""Cancellation, faults, limits and shutdown, on a server that no other test file shares."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest

from graphkiln.options import Options
from graphkiln.store.digests import digest_of
from graphkiln.store.store import Store
from graphkiln.tasks import records
from graphkiln.tasks.rewrite import RewriteGraph
from graphkiln_client._shared.choices import PRIORITY_KEY
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, node, placeholder, unique
from tests.service.running import COMMAND, clean_environment, eventually, is_alive, running_server

Y = {"fetch": "y", "policy": "all"}
OPTIONS = pb.CompileOptions(fetches=["y"], policy="all")
LOOKUPS = "graphkiln_cache_lookups_total"
RESTARTS = "graphkiln_worker_restarts_total"
CACHE_BYTES = 8_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--workers", "1", "--max-input-size", "3MB"]
    cache_dir = tmp_path_factory.mktemp("cache")
    with running_server(cache_dir, *flags, GRAPHKILN_CACHE_SIZE=CACHE_BYTES) as running:
        yield running


def only_worker(server):
    eventually(lambda: server.metric("graphkiln_workers") == 1)
    (worker,) = server.workers()
    return worker


@contextlib.contextmanager
def frozen_worker(server):
    worker = only_worker(server)
    with server.frozen_workers():
        yield worker


def cancel(server, compilation):
    path = f"/v1/compilations/{compilation['id']}"
    return server.rest.delete(path, params={"claim": compilation["claim"]}).json()["state"]


def test_cancelling_stops_the_work_and_tells_watchers(server):
    graph = unique(layer(3))
    with frozen_worker(server) as worker:
        started = server.compile(graph, **Y, wait="false")
        eventually(lambda: server.state(started) == "running")
        assert server.rest.get(f"/v1/compilations/{started['id']}/graph").status_code == 409
        updates = server.stub.WatchCompilation(pb.WatchCompilationRequest(id=started["id"]))
        assert next(updates).compilation.stage
        assert cancel(server, started) == server.state(started) == "cancelled"
        assert [update.compilation.state for update in updates] == ["cancelled"]
        eventually(lambda: not is_alive(worker))
    assert server.compile(graph, **Y)["state"] == "succeeded"


def test_one_caller_cannot_cancel_anothers_work(server):
    graph = unique(layer(3))
    with frozen_worker(server):
        started = server.compile(graph, **Y, wait="false")
        shared = server.metric(LOOKUPS, result="shared")
        waiting = server.stub.Compile.future(pb.CompileRequest(content=graph, options=OPTIONS))
        eventually(lambda: server.metric(LOOKUPS, result="shared") > shared)
        request = pb.CancelCompilationRequest(id=started["id"], claim=started["claim"])
        cancelled = server.stub.CancelCompilation(request)
        assert cancelled.compilation.state == cancel(server, started) == "running"
    assert waiting.result().compilation.state == "succeeded"


def test_neither_a_reader_nor_a_repeated_cancel_ends_anothers_work(server):
    graph = unique(layer(3))
    with frozen_worker(server):
        ours = server.compile(graph, **Y, wait="false")
        eventually(lambda: server.state(ours) == "running")
        read = server.rest.get(f"/v1/compilations/{ours['id']}")
        refused = server.rest.delete(read.url)
        assert not read.json()["claim"]
        assert (refused.status_code, "`claim`" in refused.text) == (400, True)
        assert cancel(server, ours | {"claim": "a guess"}) == "running"

        theirs = server.compile(graph, **Y, wait="false")
        assert [cancel(server, ours), cancel(server, ours)] == ["running"] * 2
        assert cancel(server, theirs) == "cancelled"


def test_work_that_someone_waits_for_passes_background_work(server):
    def send(**headers):
        query = {**Y, "wait": "false"}
        graph = layer(next(sizes))
        return server.rest.post("/v1/compilations", content=graph, params=query, headers=headers)

    sizes = iter(range(40, 60))
    assert send(**{PRIORITY_KEY: "urgent"}).status_code == 400
    with frozen_worker(server):
        backlog = [send().json() for _ in range(4)]
        marked, watched = send(**{PRIORITY_KEY: "foreground"}).json(), send().json()
        updates = server.stub.WatchCompilation(pb.WatchCompilationRequest(id=watched["id"]))
        next(updates)
        eventually(lambda: server.metric("graphkiln_queued_tasks") == 5)
    assert list(updates)[-1].compilation.state == "succeeded"
    eventually(lambda: all(server.state(each) == "succeeded" for each in (marked, *backlog)))
    finished = {each["id"]: status_written_at(server, each) for each in (marked, watched, *backlog)}
    assert set(sorted(finished, key=finished.get)[:2]) == {marked["id"], watched["id"]}


def status_written_at(server, compilation):
    def written():
        record = Store(server.cache_dir).uploads.get_record(records.REQUESTS, compilation["id"])
        fields = json.loads(record)
        return fields["status"]["state"] == "succeeded" and fields["written"]

    return eventually(written)


def test_a_result_that_another_server_announced_is_read_while_it_still_runs_here(server):
    graph = unique(layer(3))
    with frozen_worker(server):
        started = server.compile(graph, **Y, target="none", wait="false")
        eventually(lambda: server.metric("graphkiln_running_tasks"))
        # What the other server's worker leaves in the store.
        task = RewriteGraph(digest_of(graph), Options(fetches=("y",), policy="all", targets=()))
        task.run(Store(server.cache_dir), lambda stage: None)
        assert server.state(started) == "succeeded"
        assert server.rest.get(f"/v1/compilations/{started['id']}/graph").status_code == 200


def test_work_stops_when_its_only_client_leaves(server):
    with frozen_worker(server) as worker:
        with pytest.raises(httpx.ReadTimeout):
            server.rest.post("/v1/compilations", content=unique(layer(3)), timeout=2)
        eventually(lambda: not is_alive(worker))
    with frozen_worker(server) as worker:
        call = server.stub.Compile.future(pb.CompileRequest(content=unique(layer(3))))
        eventually(lambda: server.metric("graphkiln_running_tasks"))
        call.cancel()
        eventually(lambda: not is_alive(worker))


def test_a_hit_needs_no_worker(server):
    server.compile(layer(3), **Y)
    with frozen_worker(server):
        assert server.compile(layer(3), **Y)["cached"]


def test_a_job_whose_worker_crashes_is_run_again(server):
    chain = "".join(node(f"n{step + 1}", "Neg", f"n{step}") for step in range(8_000))
    worker = only_worker(server)
    idle_seconds = worker.cpu_times().user
    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(server.post, (placeholder("n0", 2) + chain).encode())
        eventually(lambda: worker.cpu_times().user > idle_seconds + 0.1)
        queued = server.compile(unique(layer(3)), **Y, wait="false")
        worker.send_signal(signal.SIGSEGV)
    assert doomed.result().json()["state"] == "succeeded"
    eventually(lambda: server.state(queued) == "succeeded")
    assert server.metric(RESTARTS, cause="crash") == 1


def test_an_input_of_undeclared_size_is_cut_off_at_the_limit(server):
    chunks = [bytes(1_000_000)] * 4
    assert server.post(iter(chunks)).status_code == 413
    with pytest.raises(grpc.RpcError, match="3,000,000 bytes") as failure:
        server.stub.UploadBlob(pb.UploadBlobRequest(chunk=chunk) for chunk in chunks)
    assert failure.value.code() == grpc.StatusCode.OUT_OF_RANGE


def test_a_full_cache_evicts_and_the_result_is_made_again(server):
    first = server.compile(layer(3), **Y)

    def fill_more():
        server.stub.UploadBlob(iter([pb.UploadBlobRequest(chunk=os.urandom(2_000_000))]))
        size = sum(path.stat().st_size for path in server.cache_dir.rglob("*") if path.is_file())
        return size <= CACHE_BYTES and not server.blob_path(first["graph_digest"]).exists()

    eventually(fill_more)
    again = server.compile(layer(3), **Y)
    assert (again["cached"], again["graph_digest"]) == (False, first["graph_digest"])


def test_the_front_process_loads_neither_tensorflow_nor_jaxlib(server):
    server.compile(unique(layer(3)), **Y)
    server.post(b"\xff\x00garbage")

    def heavy(process):
        paths = [mapping.path for mapping in process.memory_maps()]
        return {name for name in ("/tensorflow/", "/jaxlib/") if any(name in p for p in paths)}

    assert heavy(only_worker(server)) == {"/tensorflow/", "/jaxlib/"}
    assert heavy(psutil.Process(server.process.pid)) == set()


@pytest.mark.parametrize(("protocol", "words"), [("http", "REST"), ("grpc", "gRPC")])
def test_a_port_in_use_is_an_error(server, tmp_path, protocol, words):
    taken = getattr(server, protocol).rpartition(":")[2]
    flags = ["--http-port", "0", "--grpc-port", "0", f"--{protocol}-port", taken]
    second = subprocess.run(
        [*COMMAND, "serve", "--cache-dir", tmp_path, *flags],
        capture_output=True,
        text=True,
        env=clean_environment(),
    )
    assert second.returncode == 1
    assert second.stderr.startswith(f"Error: Cannot listen for {words}")


def test_sigterm_lets_calls_finish_and_leaves_no_process(tmp_path):
    with running_server(tmp_path, "--workers", "1") as server, ThreadPoolExecutor() as threads:
        family = psutil.Process(server.process.pid).children(recursive=True)
        with frozen_worker(server):
            over_rest = threads.submit(server.compile, layer(3), **Y)
            request = pb.CompileRequest(content=layer(3), options=OPTIONS)
            over_grpc = server.stub.Compile.future(request)
            eventually(lambda: server.metric(LOOKUPS, result="shared"))
            server.process.terminate()
        assert over_rest.result()["state"] == over_grpc.result().compilation.state == "succeeded"
        assert server.process.wait() == 0
    eventually(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("route", ["compilations", "inspections", "extractions"])
def test_the_limit_on_size_holds_for_a_gzipped_file(server, route):
    answer = server.rest.post(f"/v1/{route}", content=gzip.compress(bytes(3_000_001)))
    assert (answer.status_code, "3,000,000 bytes" in answer.text) == (413, True)
