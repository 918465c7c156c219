"""From a drop to an executable, by filling in the sizes that the page asks for."""

import re

import pytest
from playwright.sync_api import expect

from tests.page import browser
from tests.service.graphs import counter_step, layer, unique
from tests.support import shared
from tests.support.sampling import FULL

_SAMPLE = ("mlnet_cifar.pb", "tf2onnx_regression_train.meta")
CORPUS = [
    each
    for each in (*shared.corpus_entries(), *shared.corpus_entries(runnable=False))
    if FULL or each.id in (None, *_SAMPLE)
]


def summary(page):
    return page.get_by_role("region", name="Summary")


def type_and_send(page, *keys):
    """From the first blank field, which has the focus."""
    expect(page.locator("input.size:focus")).to_have_value("")
    address = page.url
    for key in (*keys, "Enter"):
        page.keyboard.press(key)
    expect(page).not_to_have_url(address)


def test_open_sizes_are_asked_for_and_a_conflict_can_be_mended(page, server):
    graph = unique(layer(4, rows=-1).replace(b"size: 4", b"size: -1", 1))
    page.goto(server.http)
    browser.upload(page, "open.pbtxt", graph)
    expect(summary(page)).to_contain_text("1 with no executable")
    expect(summary(page)).not_to_contain_text("compiled")
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("y:0")
    type_and_send(page, "8", "Tab", "5")
    expect(page.get_by_text("Check the sizes of x:0=float32[8,5]")).to_be_visible()
    page.get_by_label("x:0, size 2").fill("4")
    page.keyboard.press("Enter")
    expect(summary(page)).to_contain_text("1 executable")
    expect(page).to_have_title("open.pbtxt · graphkiln")


def test_a_functions_arguments_of_unknown_rank_and_dtype_need_no_syntax(page, server):
    page.goto(server.http)
    browser.upload(page, "step", unique(counter_step()))
    for name in "xvw":
        page.get_by_label(f"{name}, size 1").fill("64")
        page.get_by_label(f"{name}, add a dimension").press("Enter")
        page.keyboard.type("64")
    page.keyboard.press("Enter")
    expect(summary(page)).to_contain_text("1 executable")


@pytest.mark.parametrize("entry", CORPUS)
def test_a_corpus_file_that_has_a_cluster_gets_an_executable(page, server, entry):
    """The manifest stands in for the person, who knows the sizes of their own model."""
    page.goto(server.http)
    browser.upload(page, entry["file"], shared.corpus_bytes(entry))
    expect(summary(page).or_(page.get_by_role("alert"))).to_be_visible()
    if not entry["runnable"] and not summary(page).count():
        pytest.skip(page.get_by_role("alert").inner_text())
    has_cluster = not summary(page).inner_text().startswith("0 clusters")
    while page.get_by_role("link", name="Fill in the sizes").count():
        page.locator("input.size").first.wait_for()
        for feed in entry["feeds"]:
            fill_in(page, feed)
        address = page.url
        page.get_by_role("button", name="Compile with these sizes").click()
        expect(page).not_to_have_url(address)
        expect(summary(page)).to_be_visible()
    browser.open_tab(page, "Downloads")
    expect(page.get_by_role("button", name="Rewritten graph")).to_be_visible()
    assert bool(page.get_by_role("button", name="Executable (cpu)").count()) == has_cluster


def fill_in(page, feed):
    named = page.locator("span").filter(has_text=re.compile(rf"(^| ){re.escape(feed['name'])}$"))
    row = page.get_by_role("region", name="Inputs").get_by_role("listitem").filter(has=named)
    fields = row.get_by_role("spinbutton")
    if not fields.count():
        return
    while (missing := len(feed["shape"]) - fields.count()) != 0:
        row.get_by_label("add a dimension" if missing > 0 else "remove a dimension").click()
    for field, size in zip(fields.all(), feed["shape"], strict=True):
        if field.is_enabled():
            field.fill(str(size))
