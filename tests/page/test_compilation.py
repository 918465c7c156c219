"""One compilation's views, from the server and from a file."""

import json
import re

import pytest
from google.protobuf import json_format
from playwright.sync_api import expect

from graphkiln.api.page import single_file
from graphkiln_client.v1 import kiln_pb2
from tests.page import browser
from tests.service.graphs import layer, node, placeholder, two_clusters, unique

MARKUP = "</script><img src=x onerror=alert(1)><b>"


def with_stack(graph, name, file, code):
    frame = f'file_index: 0 line: 42 func: "{code}" code: "{code}"'
    trace = f'traces {{ key: "{name}" value {{ file_line_cols {{ {frame} }} }} }}'
    return graph + f'debug_info {{ files: "{file}" {trace} }}'.encode()


def blob(server, digest):
    return server.rest.get(f"/v1/blobs/{digest}").raise_for_status().content


@pytest.fixture(scope="module")
def compilation(server):
    graph = with_stack(two_clusters(4), "text", "/src/train.py", "as_string(y)")
    return server.compile(graph, dump_passes=True, artifact="optimized_hlo")


@pytest.fixture(params=["served", "file"])
def show(request, page, server, tmp_path):
    """Opens a compilation, from the server or as one file on disk."""

    def served(compilation, label=""):
        page.goto(f"{server.http}/#{compilation['id']}")

    def from_file(compilation, label=""):
        message = json_format.ParseDict(compilation, kiln_pb2.Compilation())
        text = single_file.render(message, lambda digest: blob(server, digest), label)
        (tmp_path / "page.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())

    return served if request.param == "served" else from_file


def test_a_click_shows_a_nodes_reason_shapes_and_stack(page, show, compilation):
    show(compilation)
    assert "▲ host" in browser.box_titled(page, "text")["label"]
    details = page.get_by_role("complementary", name="Details")
    browser.click_box(page, "text")
    (op,) = (op for op in compilation["report"]["host_ops"] if op["node"] == "text")
    for text in (op["reason"], "string[4,4]", "train.py:42", "as_string(y)"):
        expect(details).to_contain_text(text)
    browser.click_box(page, "square")
    expect(details).to_contain_text("cluster_1")


def test_ir_is_shown_and_downloads_have_the_services_bytes(page, show, server, compilation):
    show(compilation)
    browser.open_tab(page, "Clusters")
    page.get_by_role("button", name="cluster_1").click()
    made = {
        each["kind"]: blob(server, each["digest"])
        for each in compilation["artifacts"]
        if each["cluster"] == "cluster_1"
    }
    expect(page.locator("pre")).to_have_text(made["stablehlo"].decode())
    page.get_by_role("button", name="Optimized HLO (cpu)", exact=True).click()
    expect(page.locator("pre")).to_have_text(made["optimized_hlo"].decode())
    assert browser.download(page, "Executable") == ("cluster_1.cpu.executable", made["executable"])
    browser.open_tab(page, "Downloads")
    graph = blob(server, compilation["graph_digest"])
    assert browser.download(page, "Rewritten graph") == ("graph.pb", graph)
    assert json.loads(browser.download(page, "Report")[1]) == compilation["report"]


def test_a_pass_marks_what_it_changed(page, show, compilation):
    show(compilation)
    browser.open_tab(page, "Passes")
    page.get_by_role("button", name=re.compile("^launch")).click()
    changed = [box for box in browser.boxes(page, "After launch") if "changed" in box["classes"]]
    assert len(changed) >= 2
    assert all("~" in box["label"] for box in changed)
    page.get_by_role("button", name=re.compile("^drop-checks")).click()
    expect(page.get_by_text("This pass changed nothing")).to_be_visible()


def test_markup_in_names_stays_text(page, show, server):
    graph = placeholder("x", 2) + node(MARKUP, "AsString", "x")
    graph = with_stack(graph.encode(), MARKUP, "<i>.py", MARKUP)
    show(server.compile(graph, label=MARKUP, dump_passes=True), MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    details = browser.search(page, "onerror")
    expect(details.get_by_role("heading", level=2)).to_have_text(MARKUP)
    expect(details).to_contain_text(f"<i>.py:42 in {MARKUP}{MARKUP}")
    assert page.locator("img, b, i").count() == 0
    browser.open_tab(page, "Passes")
    browser.canvas(page, "After")
    assert page.locator("img, b, i").count() == 0


def test_markup_stays_text_in_the_list_and_in_a_downloads_name(page, server):
    made = server.compile(unique(layer(4)), label=MARKUP)
    for each in (made["report"]["clusters"][0], *made["artifacts"]):
        each["name" if "name" in each else "cluster"] = "../<b>"
    page.route(f"**/compilations/{made['id']}", lambda route: route.fulfill(json=made))
    page.goto(server.http)
    page.get_by_role("link", name=MARKUP).first.click()
    browser.open_tab(page, "Clusters")
    assert browser.download(page, "StableHLO")[0] == "_.__b_.stablehlo.mlir"
    assert page.locator("img, b").count() == 0


def test_search_and_groups_lead_to_nodes(page, server, compilation):
    page.goto(f"{server.http}/#{compilation['id']}")
    for query, name in [("sigmoid", "z"), ("train.py:42", "text"), ("PRODUCT", "product")]:
        expect(browser.search(page, query).get_by_role("heading", level=2)).to_have_text(name)
    details = browser.search(page, "train.py:4")
    expect(page.get_by_text("0 nodes found", exact=True)).to_be_visible()
    groups = page.get_by_role("region", name="Ops on the host")
    expect(groups).to_contain_text(compilation["report"]["groups"][0]["cure"])
    for link, name in [("train.py:42", "text"), ("cluster_0", "cluster_0")]:
        groups.get_by_role("button", name=link).first.click()
        expect(details.get_by_role("heading", level=2)).to_have_text(name)
    details.get_by_role("link", name="Arguments, IR and downloads").click()
    expect(page.get_by_role("cell", name="w:0")).to_be_visible()


def test_the_keyboard_and_a_double_click_fold_and_unfold(page, server, compilation):
    page.goto(f"{server.http}/#{compilation['id']}")
    browser.search(page, "product")
    browser.canvas(page).press("ArrowUp")
    browser.canvas(page).press("Enter")
    assert "folded" in browser.box_titled(page, "cluster_0")["classes"]
    browser.click_box(page, "cluster_0", clicks=2)
    assert "open" in browser.box_titled(page, "cluster_0")["classes"]


def test_a_longer_list_of_clusters_keeps_the_chosen_one(page, server, compilation):
    first = compilation["report"]["clusters"][0]
    clusters = [{**first, "name": f"cluster_{number}"} for number in range(200)]
    many = {**compilation, "report": {**compilation["report"], "clusters": clusters}}
    page.route(f"**/compilations/{many['id']}", lambda route: route.fulfill(json=many))
    page.goto(f"{server.http}/#{many['id']}/clusters/cluster_70")
    heading = page.get_by_role("region", name="Cluster").get_by_role("heading", level=2)
    expect(heading).to_have_text("cluster_70")
    page.get_by_role("button", name=re.compile("^cluster_3 ")).click()
    page.get_by_role("button", name="more…").click()
    assert heading.inner_text() == "cluster_3"


def test_a_long_text_is_shown_a_page_at_a_time(page, server, compilation):
    text = "a" * 4_950_000 + "the end"
    for digest in (each["digest"] for each in compilation["artifacts"]):
        page.route(f"**/{digest}", lambda route: route.fulfill(body=text))
    page.goto(f"{server.http}/#{compilation['id']}/clusters")
    page.get_by_label("Page").fill("100")
    expect(page.locator("pre")).to_have_text("the end")


def test_what_an_older_release_stored_says_what_it_lacks(page, server, compilation):
    report = {**compilation["report"], "groups": [], "compiled_flops": 0, "host_flops": 0}
    old = {**compilation, "drawing_digest": "", "report": report}
    old["passes"] = [{**each, "drawing_digest": ""} for each in old["passes"]]
    page.route(f"**/compilations/{old['id']}", lambda route: route.fulfill(json=old))
    page.goto(f"{server.http}/#{old['id']}")
    expect(page.get_by_text("has no drawing")).to_be_visible()
    expect(page.get_by_text("text (AsString)")).to_be_visible()
    browser.open_tab(page, "Passes")
    browser.canvas(page, "After")


def test_what_was_evicted_says_so(page, server, refusals):
    refusals.add(404)
    made = server.compile(layer(4, prefix="evicted_"), target="none")
    page.goto(f"{server.http}/#{made['id']}/downloads")
    expect(page.get_by_role("button", name="Rewritten graph")).to_be_visible()
    server.blob_path(made["drawing_digest"]).unlink()
    browser.open_tab(page, "Graph")
    expect(page.get_by_text("evicted from the service's cache")).to_be_visible()
    page.goto(f"{server.http}/#{'0' * 64}")
    expect(page.get_by_text("No such compilation")).to_be_visible()
