from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.service.graphs import layer, two_clusters, unique
from tests.service.running import running_server

Y = {"fetch": "y", "policy": "all"}
COMPILES = "graphkiln_xla_compiles_total"
TASKS = "graphkiln_task_seconds_count"


def digests(compilation):
    by_kind = {artifact["kind"]: artifact["digest"] for artifact in compilation["artifacts"]}
    return by_kind | {kind: compilation[f"{kind}_digest"] for kind in ("graph", "drawing")}


def at_once(call, arguments):
    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(call, arguments))


def test_32_requests_compile_each_cluster_once_and_a_restart_keeps_them(tmp_path):
    graph = two_clusters(4)
    with running_server(tmp_path) as server:
        results = at_once(lambda _: server.compile(graph, fetch="z", policy="all"), range(32))
        assert server.metric(COMPILES) == len(results[0]["report"]["clusters"]) == 2
        assert server.metric(TASKS, kind="rewrite") == 1
        assert all(result["artifacts"] == results[0]["artifacts"] for result in results)
    assert server.process.returncode == 0

    with running_server(tmp_path) as server:
        (listed,) = server.rest.get("/v1/compilations").json()["compilations"]
        assert (listed["id"], listed["state"]) == (results[0]["id"], "succeeded")
        assert server.state(results[0]) == "succeeded"
        assert server.compile(graph, fetch="z", policy="all") == results[0] | {"cached": True}
        assert server.metric(TASKS) == 0


def test_different_requests_share_the_executable_of_an_equal_cluster(server):
    before = server.metric(COMPILES)
    results = at_once(
        lambda prefix: server.compile(layer(111, prefix), fetch=f"{prefix}y", policy="all"), "abcd"
    )
    assert len({result["id"] for result in results}) == 4
    assert len({digests(result)["executable"] for result in results}) == 1
    assert server.metric(COMPILES) == before + 1


def test_after_an_edit_only_the_changed_cluster_compiles(server):
    graph = two_clusters(14)
    before = server.compile(graph, fetch="z", policy="all")
    compiles = server.metric(COMPILES)
    after = server.compile(graph.replace(b"Sigmoid", b"Softsign"), fetch="z", policy="all")
    old, new = (
        {each["digest"] for each in result["artifacts"] if each["kind"] == "executable"}
        for result in (before, after)
    )
    assert (len(new), len(new - old)) == (2, 1)
    assert server.metric(COMPILES) == compiles + 1


def test_another_option_is_another_request(server):
    graph = unique(layer(3))
    changes = [{}, {"semantics": "xla"}, {"fetch": "active"}, {"target": "none"}]
    assert not any(server.compile(graph, **Y | change)["cached"] for change in changes)


@pytest.mark.parametrize("kind", ["graph", "drawing", "function", "stablehlo", "executable"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"wrong")])
def test_a_lost_or_damaged_blob_is_made_again(server, kind, damage):
    server.compile(layer(12), **Y)
    hit = server.compile(layer(12), **Y)
    assert hit["cached"]
    damage(server.blob_path(digests(hit)[kind]))
    compiles = server.metric(COMPILES)
    repaired = server.compile(layer(12), **Y)
    assert not repaired["cached"]
    assert server.rest.get(f"/v1/blobs/{digests(repaired)[kind]}").is_success
    assert server.metric(COMPILES) == compiles + (kind == "executable")


def test_a_failed_executable_spares_the_request_and_is_tried_again(server):
    server.compile(layer(3), **Y)
    table = server.cache_dir / "v1/executables"
    aside = table.rename(table.with_name("aside"))
    table.touch()
    try:
        partial = server.compile(layer(13), **Y)
    finally:
        table.unlink()
        aside.rename(table)
    (failure,) = partial["failures"]
    assert (partial["state"], failure["target"]) == ("succeeded", "cpu")
    assert failure["error"]["code"] == "UNAVAILABLE"
    assert server.rest.get(f"/v1/compilations/{partial['id']}/graph").is_success

    rewrites = server.metric(TASKS, kind="rewrite")
    whole = server.compile(layer(13), **Y)
    assert (whole["failures"], "executable" in digests(whole)) == ([], True)
    assert server.metric(TASKS, kind="rewrite") == rewrites
