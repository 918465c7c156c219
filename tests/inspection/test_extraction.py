"""A subgraph as a function that stock TensorFlow calls, and a function found by name."""

import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput, NotFound
from graphkiln.inspection.extraction import extract_function
from graphkiln.inspection.function import inspect_function
from graphkiln.ir import protos
from graphkiln.options import Options
from tests.passes import pictures
from tests.support.functions import assert_close
from tests.support.graphs import graph_of, session, v1

LIBRARY = """
def twice(a) -> (out=sum)
    sum = AddV2(a, a)
def outer(a) -> (out=call)
    call = twice(a)
def other(a) -> (out=a)
"""


def extracted(graph, name="", **options):
    graph = pictures.graph(graph) if isinstance(graph, str) else graph
    return extract_function(graph.SerializeToString(), Options(**options), name)


def as_graph(found):
    return protos.GraphDef(library=protos.FunctionDefLibrary.FromString(found.library))


def assert_same_call(found, original, feeds):
    """Runs the original, and the original with a call of the function added."""
    calling = v1.GraphDef.FromString(original.SerializeToString())
    calling.library.ParseFromString(found.library)
    calling.node.add(name="call", op=found.name, input=found.feeds)
    results = []
    for graph, fetches in (
        (calling, [f"call:{port}" for port in range(len(found.fetches))]),
        (original, found.fetches),
    ):
        with session(graph) as run:
            results.append(run(fetches, feeds))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_feeds_become_arguments_and_the_rest_is_pruned():
    found = extracted(
        LIBRARY
        + "x = Placeholder(); W = Placeholder(); cut = Neg(x); mid = Mul(cut, W, ^W)\n"
        + "y = twice(mid); unused = Exp(y)",
        feeds=("cut=float32[2]",),
        fetches=("y", "cut"),
    )
    assert (found.feeds, found.fetches) == (["cut:0", "W:0"], ["y:0", "cut:0"])
    assert pictures.functions(as_graph(found)) == {"twice", "subgraph"}
    assert pictures.function(as_graph(found), "subgraph") == pictures.lines("""
        def subgraph(cut_0: float32, w: float32) -> (y=y_0, cut=cut_0)
        mid = Mul(cut_0, w); y_0 = twice(mid)
    """)
    answer = inspect_function(found.library, Options(input_format="function_library")).answer
    assert [each.spec for each in answer.arguments] == ["float32[2]"] * 2
    assert answer.HasField("binding")


@pytest.mark.parametrize("functional", [True, False])
def test_stock_tensorflow_calls_it(functional):
    def build():
        x = v1.placeholder(tf.float32, [4], "x")
        scale = v1.placeholder_with_default(2.0, [])
        low, high = tf.split(x, 2, name="halves")
        _, grown = tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v * scale), (0, low))
        tf.identity(tf.cond(high[0] > 0, lambda: grown + high, lambda: grown), "y")

    graph = graph_of(build, functional)
    found = extracted(graph, "step", feeds=("halves:1",), fetches=("y", "halves:0"))
    assert found.feeds == ["halves:1", "x:0"]
    assert_same_call(found, graph, {"x:0": [1, 2, -3, 4], "halves:1": [5, 6]})


@pytest.mark.parametrize("feeds", [(), ("v=resource:float32[2]",)])
def test_a_kept_update_reaches_the_callers_variable(feeds):
    graph = pictures.graph("""
        v = VarHandleOp(); start = Const([1.0, 2.0]); init = AssignVariableOp(v, start)
        x = Placeholder(); add = AssignAddVariableOp(v, x); y = Neg(x); now = ReadVariableOp(v)
    """)
    found = extracted(graph, feeds=feeds, fetches=("y",), keep=("add",))
    calling = v1.GraphDef.FromString(graph.SerializeToString())
    calling.library.ParseFromString(found.library)
    calling.node.add(name="call", op=found.name, input=found.feeds)
    with session(calling) as run:
        run("init")
        run("call:0", {"x:0": [10, 20]})
        assert run("now:0").tolist() == [11, 22]


def test_a_reference_variable_has_to_be_fed():
    picture = "v = VariableV2(); y = Neg(v); set = Assign(v, y)"
    assert extracted(picture, feeds=("v",), fetches=("y",)).feeds == ["v:0"]
    for options in ({"fetches": ("y",)}, {"feeds": ("v",), "fetches": ("set",)}):
        with pytest.raises(InvalidInput, match="reference variable"):
            extracted(picture, **options)


@pytest.mark.parametrize(
    ("name", "words"), [("a b", "letters"), ("Neg", "taken"), ("twice", "taken")]
)
def test_bad_names(name, words):
    with pytest.raises(InvalidInput, match=words):
        extracted(LIBRARY + "x = Placeholder(); y = Neg(x)", name)


def test_a_function_comes_as_it_was_sent_with_what_it_calls():
    found = extracted(LIBRARY, function="outer")
    assert protos.FunctionDef.FromString(found.function) == pictures.definition(
        pictures.graph(LIBRARY), "outer"
    )
    assert pictures.functions(as_graph(found)) == {"outer", "twice"}


def test_a_missing_function_is_not_found_except_by_a_compile():
    with pytest.raises(NotFound, match="Did you mean 'twice'"):
        extracted(LIBRARY, function="twise")
    with pytest.raises(InvalidInput, match="no function 'twise'"):
        pictures.run(LIBRARY, function="twise")
