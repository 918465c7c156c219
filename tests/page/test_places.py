"""The address holds the whole place, and Back and Forward step through places."""

import re

import pytest
from playwright.sync_api import expect

from tests.page import browser
from tests.service.graphs import two_clusters


@pytest.fixture(scope="module")
def compilation(server):
    return server.compile(two_clusters(4), dump_passes=True)


def test_a_box_survives_a_reload_another_tab_and_back(page, server, compilation):
    browser.show(page, server, compilation, "?name=my+model.pb")
    title = browser.chosen_title(page)
    for name in ("cluster_1", "text"):
        browser.search(page, name)
        expect(title).to_have_text(name)
    page.reload()
    expect(title).to_have_text("text")
    browser.open_tab(page, "Downloads")
    browser.open_tab(page, "Graph")
    expect(page).to_have_url(re.compile(r"/graph/text\?name=my\+model.pb$"))
    for _ in range(3):
        page.go_back()
    expect(title).to_have_text("cluster_1")
    page.go_back()
    expect(title).to_have_text("Reading the graph")
    page.go_forward()
    expect(title).to_have_text("cluster_1")
    expect(page.get_by_role("heading", level=1)).to_have_text("my model.pb")


def test_a_run_of_arrows_is_one_step_of_history(page, server, compilation):
    browser.show(page, server, compilation, "/graph/product")
    expect(browser.chosen_title(page)).to_have_text("product")
    for name in ("active", "y"):
        browser.canvas(page).press("ArrowDown")
        expect(page).to_have_url(re.compile(f"/graph/{name}$"))
    page.go_back()
    expect(browser.chosen_title(page)).to_have_text("product")


def test_a_pass_its_side_and_its_node_survive(page, server, compilation):
    browser.show(page, server, compilation, "/passes/launch")
    browser.press(page, "cluster")
    browser.canvas(page, "Before cluster").press("/")
    page.keyboard.type("square\n")
    expect(page).to_have_url(re.compile(r"/passes/cluster\?side=before&node=square$"))
    page.reload()
    expect(page.get_by_label("Details")).to_contain_text("Clusternone")
    expect(browser.chosen_title(page)).to_have_text("square")
    page.go_back()
    page.go_back()
    browser.canvas(page, "After launch")


def test_a_cluster_its_ir_and_its_page_survive(page, server, compilation):
    page.route("**/hlo?*", lambda route: route.fulfill(body="a" * 50_000 + "the end"))
    browser.show(page, server, compilation, "/clusters")
    browser.press(page, re.compile("^cluster_1"))
    browser.press(page, "HLO")
    page.get_by_label("Page").fill("3")
    expect(page.get_by_label("Page")).to_have_value("2")
    expect(page).to_have_url(re.compile(r"/clusters/cluster_1\?ir=hlo&page=2$"))
    page.reload()
    browser.open_tab(page, "Time")
    browser.open_tab(page, "Clusters")
    expect(page.locator("pre")).to_have_text("the end")
    for _ in range(4):
        page.go_back()
    expect(page.locator("pre")).to_contain_text("stablehlo.logistic")
