"""Feeds and pruning. Unlike TensorFlow's helpers, these keep a feed under its own name."""

import pytest

from graphkiln.errors import InvalidInput
from tests.passes import pictures
from tests.passes.pictures import lines, nodes

CHAIN = "x = Placeholder(); a = Neg(x); b = Abs(a)"


def selected(picture, **options):
    return pictures.run(picture, "expand", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fetches": ("",)}, "names no node"),
        ({"feeds": (":0",)}, "names no node"),
        ({"fetches": ("b:-1",)}, "names no node"),
        ({"feeds": ("a:-1",)}, "names no node"),
        ({"feeds": ("absent",)}, "names no node"),
        ({"feeds": ("a:1",)}, "has 1 outputs"),
        ({"feeds": ("a:1=float32[2]",)}, "has 1 outputs"),
        ({"feeds": ("a=float32[-2]",)}, "float32"),
        ({"feeds": ("a=int32[2]",)}, "is float32, not int32"),
        ({"feeds": ("a=float32[2]", "a:0=float32[3]")}, "twice"),
    ],
)
def test_a_bad_feed_or_fetch_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        selected(CHAIN, **options)


def test_a_repeated_name_counts_once():
    report = selected(CHAIN, fetches=("b", "b:0"), feeds=("a", "a:0=float32[2]")).report
    assert (report.feeds, report.fetches) == (["a:0"], ["b:0"])


def test_a_name_ending_in_data_is_an_ordinary_name():
    picture = "x = Placeholder(); x_data = Placeholder(); y = Add(x, x_data)"
    assert selected(picture, feeds=("x", "x_data")).report.feeds == ["x:0", "x_data:0"]


def test_with_no_fetch_every_sink_is_one():
    assert selected(f"{CHAIN}; c = Exp(a)").report.fetches == ["b:0", "c:0"]


def test_a_fed_node_becomes_a_placeholder_of_its_own_name():
    result = selected(CHAIN, fetches=("b",), feeds=("a=float32[2]",))
    assert nodes(result, "shape", "dtype") == lines(
        "a = Placeholder() shape=[2] dtype=float32; b = Abs(a)"
    )


def test_a_fed_placeholder_takes_the_shape_of_its_feed():
    result = selected("x = Placeholder(float32[?]); y = Neg(x)", feeds=("x=float32[3]",))
    assert nodes(result, "shape") == lines("x = Placeholder() shape=[3]; y = Neg(x)")


def test_a_fed_node_that_a_control_edge_names_still_runs():
    picture = "x = Placeholder(); a = Neg(x); b = Abs(a, ^a)"
    assert nodes(selected(picture, fetches=("b",), feeds=("a",))) == lines(picture)


def test_pruning_follows_both_kinds_of_edge_and_keeps_the_order():
    picture = "d = Placeholder(); c = Neg(d); b = Abs(d); e = Exp(b); a = Neg(b, ^c)"
    result = pictures.parsed(selected(picture, fetches=("a",)))
    assert [node.name for node in result.node] == ["d", "c", "b", "a"]
    assert result.versions == pictures.graph(picture).versions


def test_an_effect_that_no_fetch_reaches_goes_unless_it_is_kept():
    picture = f"{CHAIN}; v = VarHandleOp(float32[2]); write = AssignVariableOp(v, a)"
    assert nodes(selected(picture, fetches=("b",))) == lines(CHAIN)
    assert "write = AssignVariableOp(v, a)" in nodes(
        selected(picture, fetches=("b",), keep=("write",))
    )


def test_the_whole_library_stays():
    picture = f"def unused(a) -> (a)\n{CHAIN}"
    assert pictures.functions(selected(picture, fetches=("b",))) == {"unused"}


def test_an_input_that_is_absent_is_refused():
    graph = pictures.graph(CHAIN)
    del graph.node[0]
    with pytest.raises(InvalidInput, match="does not exist"):
        selected(graph, fetches=("b",))
