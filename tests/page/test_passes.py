"""The view of a pass says what the pass did."""

import re

from playwright.sync_api import expect

from tests.page import browser
from tests.passes import pictures

LAYER = """
x = Placeholder(float32[2,2])
a = MatMul(x, x); b = Tanh(a); c = Neg(b); d = Exp(c); text = AsString(d)
"""
CALL = """
def twice(v: float32) -> (out=sum)
    sum = AddV2(v, v)
x = Placeholder(float32[2]); call = twice(x); y = Neg(call)
"""


def show_pass(page, server, picture, name, **query):
    made = server.compile(pictures.graph(picture).SerializeToString(), target="none", **query)
    browser.show(page, server, made, f"/passes/{name}")
    return page.get_by_role("complementary", name="Changes"), page.get_by_label("Details")


def test_marks_are_coloured_and_attributes_are_compared(page, server):
    name = "mark-for-compilation"
    changes, details = show_pass(page, server, LAYER, name, **{"pass": name})
    expect(changes).to_contain_text("~ 4 changed")
    labels = [box["label"] for box in browser.boxes(page, "After")]
    assert any("cluster_0" in label and "4 nodes" in label for label in labels)
    browser.press(page, "b")
    expect(details).to_contain_text("Marked for cluster_0")
    expect(details).to_contain_text('Attribute _XlaCluster: none → "cluster_0"')


def test_a_node_that_moves_into_a_cluster_is_shown_on_both_sides(page, server):
    changes, details = show_pass(page, server, LAYER, "cluster", fetch=["text", "b"])
    expect(changes).to_contain_text("→ 4 moved")
    expect(changes).not_to_contain_text("removed")
    # It is fetched, so it also leaves a stand-in of its name.
    browser.press(page, "b")
    expect(details).to_contain_text("Moved into cluster_0")
    for side in ("Before", "After"):
        (chosen,) = (box for box in browser.boxes(page, side) if "chosen" in box["classes"])
        assert chosen["label"] == "→ b\nTanh"
    labels = [box["label"] for box in browser.boxes(page, "After")]
    assert all("4 nodes + " in label for label in labels if "cluster_0" in label)
    browser.press(page, "text")
    expect(details).to_contain_text(re.compile("Input 0: d → cluster_0"))


def test_an_inlined_node_is_followed(page, server):
    _, details = show_pass(page, server, CALL, "expand")
    browser.press(page, "call/sum")
    expect(details).to_contain_text("Moved out of call")
    expect(details).to_contain_text("Name: sum → call/sum")
