"""However large or deep a graph is, few boxes are drawn and every node can be reached."""

import itertools

import pytest
import tensorflow as tf
from playwright.sync_api import expect

from benchmarks.page import thousands_of_clusters
from benchmarks.rewrite_speed import GraphWriter, chain
from tests.page import browser

MOST_BOXES = 250


def open_graph(page, server, graph):
    made = server.compile(graph.SerializeToString(), target="none", policy="all")
    page.goto(f"{server.http}/#{made['id']}")


def assert_revealed(page, name):
    details = browser.search(page, name)
    expect(details.get_by_role("heading", level=2)).to_have_text(name)
    boxes = browser.boxes(page)
    (chosen,) = (box for box in boxes if "chosen" in box["classes"])
    size = browser.canvas(page).bounding_box()
    assert 0 < chosen["x"] < size["width"]
    assert 0 < chosen["y"] < size["height"]
    assert len(boxes) <= MOST_BOXES
    return details


@pytest.mark.parametrize(("build", "size"), [(chain, 10_000), (thousands_of_clusters, 1_000)])
def test_a_large_graph_is_folded_and_searchable(page, server, build, size):
    writer = GraphWriter()
    build(writer, size)
    open_graph(page, server, writer.graph)
    assert len(browser.boxes(page)) <= 40
    for position in (size - 1, size // 2):
        assert_revealed(page, f"n{position}")


def test_a_node_too_deep_to_draw_with_all_around_it_is_reached(page, server):
    writer = GraphWriter()
    value = writer.x
    for depth, index in itertools.product(range(40), range(20)):
        writer.add("Tanh", value)
        value = writer.graph.node[-1].name = "s/" * depth + f"op{index}"
    open_graph(page, server, writer.graph)
    assert_revealed(page, value)
    page.get_by_role("button", name="Go up").click()
    # What was opened on the way down has to close again.
    assert_revealed(page, "s/" * 8 + "op0")
    page.get_by_role("button", name="Reset").click()
    browser.box_titled(page, "cluster_0")


def test_a_host_op_in_nested_bodies_is_reached(page, server):
    def through_text(x):
        return tf.strings.to_number(tf.strings.as_string(x, name="deep"))

    def body(i, x):
        return i + 1, tf.cond(i > 2, lambda: through_text(x @ x), lambda: tf.tanh(x @ x))

    loop = tf.function(lambda n, x: tf.while_loop(lambda i, _: i < n, body, (0, x)))
    traced = loop.get_concrete_function(tf.TensorSpec([], tf.int32), tf.TensorSpec([4, 4]))
    open_graph(page, server, traced.graph.as_graph_def())
    details = assert_revealed(page, "while/cond/deep")
    expect(details).to_contain_text("On the host")
    expect(details).to_contain_text("while/cond (then_branch)")
