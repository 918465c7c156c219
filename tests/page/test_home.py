"""Sending a file from the page, and finding its compilation again."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from graphkiln.cli.request import input_format_of
from graphkiln.errors import InvalidInput
from graphkiln.options import INPUT_FORMATS, Options
from graphkiln.pass_list import FORMS
from graphkiln.rewrite import rewrite
from graphkiln_client._shared.choices import POLICIES, SEMANTICS
from tests.page import browser
from tests.service.graphs import layer, node, placeholder, two_clusters, unique
from tests.service.running import running_server

EXAMPLES = Path(__file__).parents[2] / "examples"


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


def test_a_dropped_file_takes_its_format_from_its_name(page, server):
    file = EXAMPLES / "flat.function_def.pbtxt"
    page.goto(server.http)
    dropped = page.evaluate_handle(
        """([name, text]) => {
            const data = new DataTransfer();
            data.items.add(new File([text], name));
            return data;
        }""",
        [file.name, file.read_text()],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    assert browser.boxes(page)
    expect(page).to_have_title(f"{file.name} · graphkiln")


def test_the_form_has_the_services_choices_and_the_commands_rule_for_names(page, server):
    page.goto(server.http)
    for name, choices in {"form": FORMS, "policy": POLICIES, "semantics": SEMANTICS}.items():
        usual, *others = page.locator(f"select[name={name}] option").all_text_contents()
        assert (usual, {usual, *others}) == (getattr(Options, name), set(choices))
    for name in ("graph", "a.ckpt.META", *(f"a.{each}.pbtxt" for each in INPUT_FORMATS)):
        by_name = input_format_of(Path(name)) or "graph_def"
        assert page.evaluate("name => inputFormatOf(name)", name) == by_name


def test_options_reach_the_service(page, server):
    page.goto(server.http)
    page.get_by_text("Options").click()
    page.get_by_label("Fetches").fill("y, active")
    page.get_by_label("Feeds").fill("x=float32[4, 4] w")
    page.get_by_label("Targets").fill("none")
    page.get_by_label("Keep the graph after each pass").uncheck()
    browser.upload(page, "graph.pbtxt", two_clusters(4))
    browser.open_tab(page, "Passes")
    expect(page.get_by_text("kept no graphs between its passes")).to_be_visible()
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


def test_a_bad_option_is_refused_beside_the_form(page, server, refusals):
    refusals.add(400)
    page.goto(server.http)
    page.get_by_text("Options").click()
    page.get_by_label("Targets").fill("abacus")
    browser.upload(page, "graph.pbtxt", layer(4))
    expect(page.get_by_role("alert")).to_contain_text("abacus")
    page.get_by_label("Targets").fill("none")
    browser.upload(page, "graph.pbtxt", layer(4))
    browser.box_titled(page, "cluster_0")


def test_progress_is_shown_and_can_be_cancelled(page, server):
    links = "".join(node(f"n{i + 1}", "MatMul", f"n{i}", "n0") for i in range(50_000))
    page.goto(server.http)
    browser.upload(page, "long.pbtxt", unique((placeholder("n0", 4, 4) + links).encode()))
    page.wait_for_url(re.compile("#."))
    compilation = {"id": page.url.partition("#")[2]}
    expect(page.locator("main > .progress").get_by_role("status")).not_to_be_empty()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("The compilation was cancelled")).to_be_visible()
    assert server.state(compilation) == "cancelled"


def test_cancelling_says_when_queued_work_is_still_wanted(page, server):
    queued = {"id": "0" * 64, "state": "queued", "stage": ""}
    page.route(f"**/compilations/{queued['id']}*", lambda route: route.fulfill(json=queued))
    page.goto(f"{server.http}/#{queued['id']}")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("the work goes on")).to_be_visible()


def test_dumps_that_are_too_large_are_left_out(page, server, monkeypatch):
    # A real refusal takes a gibibyte, so only its words are real.
    monkeypatch.setattr("graphkiln.rewrite.MAX_DUMPED_BYTES", 0)
    with pytest.raises(InvalidInput) as refusal:
        rewrite(layer(2), Options(dump_passes=True))
    failed = {"id": "0" * 64, "state": "failed", "error": {"message": str(refusal.value)}}
    page.route(re.compile("dump_passes|0{64}"), lambda route: route.fulfill(json=failed))
    page.goto(server.http)
    browser.upload(page, "graph.pbtxt", layer(4))
    expect(page.get_by_text("too large to keep")).to_be_visible()
    browser.box_titled(page, "cluster_0")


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
        graph = guarded.rest.get(f"/v1/compilations/{page.url.split('#')[1][:64]}/graph").content
        assert browser.download(page, "Rewritten graph") == ("graph.pb", graph)
    assert not [url for url in [*urls, page.url] if token in url]
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
