"""Sending a file from the page, and finding its compilation again."""

import gzip
import json
import re
import tarfile

import pytest
from playwright.sync_api import expect

from graphkiln.options import INPUT_FORMATS, Options
from graphkiln.pass_list import FORMS
from graphkiln_client._shared.choices import POLICIES, SEMANTICS
from tests.page import browser
from tests.service.graphs import layer, node, two_clusters, unique
from tests.service.running import running_server
from tests.uploads.files import MODEL

DEBUG_INFO = "debug/saved_model_debug_info.pb"


def drop(page, *paths):
    """As from a file manager, which a scripted DataTransfer cannot do for a folder."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 20, "y": 400, "data": data})


def id_of(page):
    return page.url.partition("#")[2][:64]


def test_an_upload_gets_an_address_that_survives_reload_and_back(page, server):
    page.goto(server.http)
    browser.upload(page, "two halves.pbtxt", unique(two_clusters(4)))
    browser.box_titled(page, "cluster_1")
    browser.open_tab(page, "Time")
    page.reload()
    expect(page.get_by_role("cell", name="executables")).to_be_visible()
    expect(page).to_have_title("two halves.pbtxt · graphkiln")
    page.go_back()
    browser.box_titled(page, "cluster_1")
    page.go_back()
    page.get_by_role("link", name="two halves.pbtxt").first.click()
    expect(page.get_by_role("region", name="Summary")).to_contain_text("71.4% of ops compiled")


def test_a_drop_on_any_screen_is_compiled_whatever_its_name(page, server, tmp_path):
    (file := tmp_path / "saved_model (1).pb").write_bytes(gzip.compress(MODEL))
    page.goto(f"{server.http}/#{server.compile(layer(3))['id']}")
    browser.boxes(page)
    drop(page, file)
    expect(page).to_have_title("saved_model (1).pb · graphkiln")
    expect(page.get_by_role("region", name="Inputs")).to_be_visible()


@pytest.mark.parametrize("way", ["dropped", "chosen"])
def test_a_saved_models_folder_is_sent_without_its_variables(page, server, tmp_path, way):
    model = tmp_path / "model/1"
    contents = {"saved_model.pb": MODEL, "variables/data": bytes(1 << 20), DEBUG_INFO: b"\n\x01a"}
    for path, content in contents.items():
        (model / path).parent.mkdir(parents=True, exist_ok=True)
        (model / path).write_bytes(content)
    page.goto(server.http)
    if way == "dropped":
        drop(page, model.parent)
    else:
        page.get_by_label("Choose a SavedModel's folder").set_input_files(model.parent)
    expect(page.get_by_role("region", name="Summary")).to_be_visible()
    expect(page).to_have_title("model/1 · graphkiln")
    digest = server.rest.get(f"/v1/compilations/{id_of(page)}/description").json()["input_digest"]
    with tarfile.open(server.blob_path(digest, uploaded=True)) as sent:
        members = {each.name: sent.extractfile(each).read() for each in sent}
    assert members == {"saved_model.pb": MODEL, DEBUG_INFO: contents[DEBUG_INFO]}


def test_a_drop_of_several_graphs_or_of_none_says_what_to_send(page, server, tmp_path):
    for path in ("a.pb", "b.pb", "m/1/saved_model.pb", "m/2/saved_model.pb", "n/notes"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(MODEL)
    page.goto(server.http)
    for names, words in {
        ("a.pb", "b.pb"): "one graph at a time. This was a.pb, b.pb",
        ("m",): "m/1/saved_model.pb, m/2/saved_model.pb",
        ("n",): "n has no saved_model.pb",
    }.items():
        drop(page, *(tmp_path / each for each in names))
        expect(page.get_by_role("alert")).to_contain_text(words)


def test_the_form_has_the_services_choices(page, server):
    page.goto(server.http)
    for name, choices in {"form": FORMS, "policy": POLICIES, "semantics": SEMANTICS}.items():
        usual, *others = page.locator(f"select[name={name}] option").all_text_contents()
        assert (usual, {usual, *others}) == (getattr(Options, name), set(choices))
    _, *formats = page.locator("select[name=input_format] option").all_text_contents()
    assert set(formats) == set(INPUT_FORMATS)


def test_options_reach_the_service(page, server):
    page.goto(server.http)
    page.get_by_text("Options").click()
    page.get_by_label("Fetches").fill("y, active")
    page.get_by_label("Feeds").fill("x = float32 [4, 4] w")
    page.get_by_label("Targets").fill("none")
    browser.upload(page, "graph.pbtxt", two_clusters(4))
    browser.open_tab(page, "Downloads")
    report = json.loads(browser.download(page, "Report")[1])
    assert (len(report["fetches"]), len(report["feeds"]), report["host_ops"]) == (2, 2, [])


@pytest.mark.parametrize(
    "content", [b"\xff\xfe not a graph", node("y", "Tanh", "nowhere").encode()]
)
def test_a_bad_file_shows_the_services_message(page, server, content):
    page.goto(server.http)
    browser.upload(page, "bad.pb", content)
    expect(page.get_by_role("alert")).to_have_text(server.post(content).json()["detail"])


def test_after_a_refusal_enter_sends_that_file_and_not_the_one_before(page, server, refusals):
    refusals.add(400)
    page.goto(server.http)
    browser.upload(page, "graph.pbtxt", two_clusters(4))
    browser.box_titled(page, "cluster_1")
    page.get_by_role("link", name="New compilation").click()
    page.get_by_text("Options").click()
    page.get_by_label("Targets").fill("gpu")
    browser.upload(page, "graph.pbtxt", layer(4))
    expect(page.get_by_role("alert")).to_contain_text("cuda:sm_90")
    page.get_by_label("Targets").fill("cpu")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Summary")).to_contain_text("1 cluster")
    expect(page.get_by_title("Targets")).to_have_text("cpu")


def test_a_failed_compilation_is_mended_by_keyboard_even_after_a_reload(page, server):
    failed = server.post(unique(layer(4)), fetch="nowhere", label="mine.pb", wait="false").json()
    page.goto(f"{server.http}/#{failed['id']}")
    expect(page.get_by_role("alert")).to_contain_text("'y")
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.type("active")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Summary")).to_contain_text("2 of 2")
    expect(page).to_have_title("mine.pb · graphkiln")


def test_its_sender_can_cancel_a_file_sent_twice_and_a_reader_cannot(page, chromium, server):
    graph = unique(layer(4))
    with server.frozen_workers(), chromium.new_context() as others:
        for _ in range(2):
            page.goto(server.http)
            browser.upload(page, "long.pbtxt", graph)
            page.wait_for_url(re.compile("#."))
        reader = others.new_page()
        reader.goto(page.url)
        expect(reader.locator("main > .progress").get_by_role("status")).not_to_be_empty()
        expect(reader.get_by_role("button", name="Cancel")).to_have_count(0)
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("The compilation was cancelled")).to_be_visible()
        assert server.state({"id": id_of(page)}) == "cancelled"
    page.get_by_role("button", name="Compile long.pbtxt again").click()
    browser.box_titled(page, "cluster_0")


def test_the_page_rides_out_a_lost_connection_at_each_step(page, server):
    failed = set()

    def fail_once(route):
        kind = route.request.method, re.sub(r"[0-9a-f]{64}|\?.*", "", route.request.url)
        (route.continue_ if kind in failed else route.abort)()
        failed.add(kind)

    with page.context.new_page() as tab:  # `page` would fail for the errors in its console.
        tab.route("**/v1/**", fail_once)
        tab.goto(server.http)
        expect(tab.locator("#outage")).to_contain_text("Trying again")
        browser.upload(tab, "graph.pbtxt", unique(layer(4)))
        browser.box_titled(tab, "cluster_0")
        expect(tab.locator("#outage")).to_be_hidden()
    assert len(failed) >= 5


def test_the_list_updates_itself_and_tells_its_rows_apart(page, server):
    def row(made):
        return page.get_by_role("row").filter(has_text=made["id"][:8])

    graph = unique(layer(4))
    first = server.compile(graph, label="same.pb")
    with server.frozen_workers():
        fed = server.compile(graph, label="same.pb", feed="x=float32[4,4]", wait="false")
        bad = server.compile(graph, label="same.pb", fetch="nowhere", wait="false")
        page.goto(server.http)
        expect(row(fed)).to_contain_text(re.compile("queued|running"))
        row(first).get_by_role("link").focus()
    expect(row(fed)).to_contain_text(re.compile(r"cpu; feeds x=float32\[4,4\].*succeeded"))
    expect(row(bad)).to_contain_text("names no node")
    expect(row(first).get_by_role("link")).to_be_focused()

    browser.upload(page, "mine.pb", graph)
    browser.box_titled(page, "cluster_0")
    page.reload()
    expect(page).to_have_title("mine.pb · graphkiln")
    page.goto(f"{server.http}/#")
    expect(page.get_by_role("row").nth(1)).to_contain_text("mine.pb")


def test_it_works_behind_tokens(page, tmp_path, refusals):
    refusals.add(401)
    token = "5e" * 32
    (tmp_path / "tokens").write_text(f"ada {token}\n")
    flags = "--tokens", tmp_path / "tokens", "--workers", "1"
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with running_server(tmp_path / "cache", *flags, token=token) as guarded:
        page.goto(guarded.http)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("did not accept")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Nothing has been compiled yet")).to_be_visible()
        browser.upload(page, "graph.pbtxt", layer(4))
        browser.open_tab(page, "Downloads")
        page.reload()
        graph = guarded.rest.get(f"/v1/compilations/{id_of(page)}/graph").content
        assert browser.download(page, "Rewritten graph") == ("graph.pb", graph)
        expect(page.get_by_role("banner")).to_contain_text("ada Sign out")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("dialog", name="Sign in")).to_be_visible()
    assert not [url for url in [*urls, page.url] if token in url]
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
