"""What the page names can be read, found, and reached by keyboard."""

import re

import pytest
import tensorflow as tf
from playwright.sync_api import expect

from tests.page import browser
from tests.passes import pictures

SCOPE = "encoder/bidirectional_rnn/forward/while/lstm_cell"
TEXTS = 60


def compiled(server, graph, **query):
    return server.compile(graph.SerializeToString(), target="none", policy="all", **query)


@pytest.fixture(scope="module")
def long_names(server):
    texts = (f"{SCOPE}/step_{at}/formatting_of_the_result = AsString(y)" for at in range(TEXTS))
    picture = f"""
{SCOPE}/x = Placeholder(float32[2,2]); {SCOPE}/sizes = Placeholder(int32[2])
{SCOPE}/Reshape_with_a_long_name = Reshape({SCOPE}/x, {SCOPE}/sizes) Tshape=int32
y = Tanh({SCOPE}/Reshape_with_a_long_name); {"; ".join(texts)}
"""
    return compiled(server, pictures.graph(picture))


def test_long_names_are_readable_in_tables_and_cards(page, server, long_names):
    browser.show(page, server, long_names, "/clusters")
    cell = page.get_by_role("cell", name="A constant for")
    assert cell.bounding_box()["width"] > 200
    browser.open_tab(page, "Graph")
    links = page.get_by_role("region", name="Ops on the host").locator(".ops button")
    expect(links).to_have_text([f"step_{at}/formatting_of_the_result" for at in range(3)])
    assert links.evaluate_all("links => links.every(each => each.scrollWidth <= each.clientWidth)")


def test_the_keyboard_reaches_search_and_every_match(page, server, long_names):
    browser.show(page, server, long_names, "/graph")
    browser.canvas(page)
    page.keyboard.type("/cell/step")
    expect(page.get_by_role("searchbox")).to_have_value("cell/step")
    for key in ["ArrowDown"] * 51 + ["Enter", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(browser.chosen_title(page)).to_contain_text("step_51/")
    expect(browser.canvas(page)).to_be_focused()
    groups = page.get_by_role("region", name="Ops on the host")
    groups.get_by_role("button", name="more…").press("Enter")
    expect(groups.get_by_role("button", name="step_3/")).to_be_focused()


def test_arrows_work_after_a_click_and_keep_the_zoom(page, server, long_names):
    browser.show(page, server, long_names, "/graph")
    browser.click_box(page, "y")
    expect(browser.canvas(page)).to_be_focused()
    zoom_in = page.get_by_role("button", name="Zoom in")
    zoom_in.click(click_count=3)
    zoom, area = browser.zoom(page), browser.canvas(page).bounding_box()
    page.keyboard.press("ArrowDown")
    expect(browser.chosen_title(page)).not_to_have_text("y")
    assert browser.zoom(page) == zoom
    (chosen,) = (box for box in browser.boxes(page) if "chosen" in box["classes"])
    assert 0 < chosen["x"] < area["width"]
    assert 0 < chosen["y"] < area["height"]
    tool = zoom_in.bounding_box()
    assert tool["y"] + tool["height"] <= area["y"]


def test_search_finds_tensors_and_clusters(page, server, long_names):
    browser.show(page, server, long_names, "/graph")
    for query, title in [("y:0", "y"), ("cluster_0", "cluster_0"), ("encoder/…/sizes", "/sizes")]:
        browser.search(page, query)
        expect(browser.chosen_title(page)).to_have_text(re.compile(f"{title}$"))
    browser.search(page, "y:1")
    expect(page.get_by_text("0 nodes found", exact=True)).to_be_visible()


def test_a_guards_ops_are_host_ops_with_its_reason(page, server):
    def look_up(table, ids):
        return tf.tanh(tf.gather(table, ids, name="rows"))

    specs = tf.TensorSpec([4, 4]), tf.TensorSpec([2], tf.int32)
    graph = tf.function(look_up).get_concrete_function(*specs).graph.as_graph_def()
    browser.show(page, server, compiled(server, graph))
    details = browser.search(page, "guard/Less")
    expect(details).to_contain_text("On the host: It is part of a guard. It checks the inputs of")
    (chosen,) = (box for box in browser.boxes(page) if "chosen" in box["classes"])
    assert "host" in chosen["classes"]


def test_a_gradient_has_the_line_of_its_card(page, server):
    graph = pictures.graph(
        "x = Placeholder(float32[2]); text = AsString(x); gradients/text_grad/back = AsString(x)"
    )
    graph.debug_info.files.append("train.py")
    for name, line in [("text", 7), ("gradients/text_grad/back", 30)]:
        graph.debug_info.traces[f"{name}@"].file_line_cols.add(file_index=0, line=line)
    browser.show(page, server, compiled(server, graph))
    details = browser.search(page, "train.py:7 back")
    expect(details).to_contain_text("Listed undertrain.py:7")
    assert "train.py:7" in browser.box_titled(page, "gradients/text_grad/back")["label"]


def test_one_flop_is_singular(page, server, long_names):
    browser.show(page, server, long_names, "/downloads")
    assert page.evaluate("[1, 2, 1000].map(flopCount)") == ["1 flop", "2 flops", "1 kflops"]
