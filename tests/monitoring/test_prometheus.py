"""A real Prometheus scrapes a real service, and answers the dashboards' and alerts' queries."""

import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from deploy.local.prometheus import running_prometheus
from graphkiln_client.v1.kiln_pb2 import ReportStepsRequest
from tests.monitoring import files
from tests.service import graphs
from tests.service.running import eventually
from tests.support.programs import require

NEEDS_A_GPU = "graphkiln_gpu_memory_"
GRAPH = graphs.two_clusters(173)


def send_load(server):
    """Returns the two answers that needed a rewrite; the second hit at the executables' keys."""
    made = [server.compile(graph, fetch="z") for graph in (GRAPH, graphs.unique(GRAPH))]
    with ThreadPoolExecutor(4) as threads:
        hits = list(threads.map(lambda _: server.compile(GRAPH, fetch="z"), range(20)))
    assert all(each["cached"] for each in hits)
    assert server.post(b"no graph", fetch="z").status_code == 400
    report = ReportStepsRequest(
        calls={"artifact": 9, "fallback": 1}, plain_seconds=3, chosen_seconds=2
    )
    server.stub.ReportSteps(report)
    return made


@pytest.fixture(scope="module")
def watched(server, tmp_path_factory):
    """A function that queries, the times before and after the load, and what the load made."""
    require("prometheus")
    jobs = {"graphkiln-front": [server.http.removeprefix("http://")]}
    with (
        running_prometheus(tmp_path_factory.mktemp("prometheus"), jobs) as url,
        httpx.Client(base_url=url, trust_env=False) as prometheus,
    ):

        def ask(query, at=""):
            answer = prometheus.get("/api/v1/query", params={"query": query, "time": at})
            assert answer.is_success, answer.text
            return [float(each["value"][1]) for each in answer.json()["data"]["result"]]

        def after_a_scrape():
            now = time.time()
            eventually(lambda: ask(f"min(timestamp(graphkiln_workers)) > {now}"))
            return time.time()

        # Other tests may have left work in the background.
        eventually(lambda: not server.metric("graphkiln_running_tasks"))
        before = after_a_scrape()
        made = send_load(server)
        yield ask, before, after_a_scrape(), made


def test_every_panel_has_data(watched):
    ask, *_ = watched
    answers = {name: ask(text) for name, text in files.queries().items() if NEEDS_A_GPU not in text}
    assert len(answers) == len(files.queries()) - 1
    assert [name for name, got in answers.items() if not got or not math.isfinite(sum(got))] == []


def test_every_series_that_a_panel_or_an_alert_selects_exists(watched):
    """Before the load too, or a rate would miss the first event."""
    ask, before, *_ = watched
    texts = " ".join([*files.queries().values(), *files.alerts().values()])
    selectors = set(re.findall(r"\b(?:graphkiln_\w+|up\b)(?:\{[^}]*\})?", texts))
    assert {each for each in selectors if not ask(each, before)} == {
        f"{NEEDS_A_GPU}used_bytes",
        f"{NEEDS_A_GPU}total_bytes",
    }


def test_the_numbers_are_those_of_the_load(watched):
    ask, before, after, made = watched

    def rise(series):
        return sum(ask(f"graphkiln_{series}", after)) - sum(ask(f"graphkiln_{series}", before))

    report = made[0]["report"]
    assert rise('requests_total{method="Compile", code="OK"}') == 22
    assert rise('requests_total{code="INVALID_ARGUMENT"}') == 1
    assert rise('cache_lookups_total{cache="request", result="miss"}') == 3
    assert rise('cache_lookups_total{cache="request", result!="miss"}') == 20
    assert rise('cache_lookups_total{cache="executable", result="hit"}') == 2
    assert rise("xla_compiles_total") == 2
    assert rise("compiled_ops_total") == 2 * report["compiled_op_count"] > 0
    assert rise('host_ops_total{reason="string"}') == rise("host_ops_total") == 4
    assert rise('pass_seconds_count{pass="cluster"}') == 2
    assert rise('stage_seconds_sum{stage="lower"}') == pytest.approx(
        sum(each["seconds"]["lower"] for each in made)
    )
    assert rise("queue_seconds_count") == rise("task_seconds_count") == 5
    assert rise("compile_seconds_saved_total") > 0
