"""A job sends no file and asks for no dumps, and its compilation shows everything all the same."""

import tensorflow as tf
from playwright.sync_api import expect

import graphkiln_client as kiln
from graphkiln_client.v1 import kiln_pb2
from tests.page import browser


def test_a_jobs_passes_hlo_proofs_and_step_times(page, server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def step_on_the_page(x):
        return tf.tanh(x @ x) * 1.625

    kiln.function(step_on_the_page, server=server.grpc, fallback=False)(tf.ones([4, 4]))
    listed = server.rest.get("/v1/compilations").json()["compilations"]
    (entry,) = (each for each in listed if "step_on_the_page" in each["label"])
    made = server.rest.get(f"/v1/compilations/{entry['id']}").json()
    verdict = kiln_pb2.Verdict(
        key="9" * 64,
        route="compiled",
        step_seconds={"plain": 0.004, "compiled": 0.001},
        build=made["toolchain"]["build"],
        compilation_ids=[made["id"]],
        machine="8 cores",
    )
    server.stub.ReportSteps(kiln_pb2.ReportStepsRequest(verdicts=[verdict]))

    browser.show(page, server, made, "/passes/cluster")
    expect(page.get_by_text("Moved into cluster_0").first).to_be_visible()

    browser.open_tab(page, "Clusters")
    cluster = page.get_by_role("region", name="Cluster")
    expect(cluster).to_contain_text("proven Its results matched")
    browser.press(page, "Optimized HLO")
    expect(page.locator("pre")).to_contain_text("HloModule")
    expect(cluster).to_contain_text("optimized by jaxlib's XLA")
    assert browser.download(page, "Executable for TensorFlow")[0] == "cluster_0.cpu.entry.pb"

    browser.open_tab(page, "Time")
    times = page.get_by_role("region", name="Step times")
    expect(times).to_contain_text("8 cores")
    expect(times.get_by_role("row", name="chosen")).to_contain_text("1.0 ms0.25")
