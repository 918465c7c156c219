"""A drawing shows the ops as the program wired them, and agrees with the report."""

import json
from collections import Counter

import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds, protos
from graphkiln.options import Options
from graphkiln.pass_list import FORMS
from graphkiln.report import drawing
from graphkiln.rewrite import rewrite
from tests.passes import pictures

DETOUR = """
x = Placeholder(float32[2,2]); k = Const(2.0)
a = MatMul(x, x); b = Mul(a, k); text = AsString(b); number = StringToNumber(text)
c = MatMul(number, a); d = Tanh(c, ^text); late = AsString(x, ^a)
"""
MARKED = """
x = Placeholder(float32[2,2])
a = MatMul(x, x) _XlaCluster=one; b = Tanh(a) _XlaCluster=one; c = Neg(b) _XlaCluster=two
y = AsString(c)
"""


def nodes_of(drawn):
    return json.loads(drawn)["nodes"]


def edges(nodes):
    return {
        node["name"]: [
            *(f"{nodes[source]['name']}:{port}" for source, port in node["inputs"]),
            *(f"^{nodes[source]['name']}" for source in node["waits"]),
        ]
        for node in nodes
    }


def assert_agrees_with_report(result):
    nodes, report = nodes_of(result.drawing), result.report
    drawn = Counter(
        (node["cluster"], node["name"])
        for node in nodes
        if "cluster" in node and node["op"] != "_Arg" and not node.get("added")
    )
    assert drawn == Counter((each.name, name) for each in report.clusters for name in each.nodes)
    on_host = sorted((n["host_op"], n["name"], n["op"]) for n in nodes if "host_op" in n)
    assert on_host == [(index, op.node, op.op) for index, op in enumerate(report.host_ops)]
    places = [(node.get("parent"), node.get("body")) for node in nodes]
    assert len({(place, n["name"]) for place, n in zip(places, nodes, strict=True)}) == len(nodes)
    for place, node in zip(places, nodes, strict=True):
        assert all(places[at] == place for at in (*dict(node["inputs"]), *node["waits"]))
        assert all(port < len(nodes[source]["specs"]) for source, port in node["inputs"])


@pytest.mark.parametrize("form", FORMS)
def test_members_stand_in_place_of_their_call_in_every_form(form):
    result = pictures.run(DETOUR, form=form, fetches=("d", "b", "late"))
    nodes = nodes_of(result.drawing)
    assert edges(nodes) == {
        **{"x": [], "k": [], "a": ["x:0", "x:0"], "b": ["a:0", "k:0"], "text": ["b:0"]},
        **{"number": ["text:0"], "c": ["number:0", "a:0"], "d": ["c:0", "^text"]},
        "late": ["x:0", "^a"],
    }
    specs = {node["name"]: node["specs"] for node in nodes}
    assert (specs["c"], specs["text"]) == (["float32[2,2]"], ["string[2,2]"])
    assert result.report.clusters
    assert_agrees_with_report(result)


@pytest.mark.parametrize("form", FORMS)
def test_a_function_with_a_branch_inside_a_loop(form):
    def detour(x):
        return tf.tanh(tf.strings.to_number(tf.strings.as_string(x @ x)) @ x)

    @tf.function(autograph=False)
    def step(x):
        def turn(count, x):
            return count + 1, tf.cond(count > 0, lambda: detour(x), lambda: tf.sin(x @ x))

        return tf.while_loop(lambda count, _: count < 3, turn, (0, x))[1]

    traced = step.get_concrete_function(tf.TensorSpec([2, 2]))
    library = traced.graph.as_graph_def().library
    library.function.append(traced.function_def)
    name = traced.function_def.signature.name
    options = Options(
        "function_library",
        form=form,
        targets=(),
        policy="all",
        function=name,
        args=("float32[2,2]",),
    )
    result = rewrite(library.SerializeToString(), options)
    assert_agrees_with_report(result)
    nodes = nodes_of(result.drawing)
    (text,) = (node for node in nodes if node["op"] == "AsString")
    branch = nodes[text["parent"]]
    assert (text["body"], branch["body"]) == ("then_branch", "body")
    assert nodes[branch["parent"]]["op"].endswith("While")
    assert text["specs"] == ["string[2,2]"]


def test_a_check_within_a_cluster_leaves_no_op_unexplained():
    def checked(x):
        y = tf.tanh(x @ x)
        with tf.control_dependencies([tf.Assert(tf.reduce_sum(y) > 0, [y])]):
            return tf.sin(y @ x)

    traced = tf.function(checked, autograph=False).get_concrete_function(tf.TensorSpec([2, 2]))
    data = traced.graph.as_graph_def().SerializeToString()
    result = rewrite(data, Options(targets=(), policy="all", dump_passes=True))
    assert_agrees_with_report(result)
    nodes = nodes_of(result.drawing)
    assert any("raises the error" in node.get("reason", "") for node in nodes)
    plain = (node for node in nodes if node.keys().isdisjoint({"cluster", "host_op", "helper"}))
    assert {node["op"] for node in plain} <= kinds.PLUMBING
    # The check has left the cluster's function, and the sizes still agree.
    inside = [node for node in nodes_of(result.passes[-1].drawing) if "cluster" in node]
    kept = [n for n in inside if n["op"] != "_Arg" and n.keys().isdisjoint({"added", "extra"})]
    dropped = sum(node.get("dropped", 0) for node in inside)
    assert dropped
    assert len(kept) + dropped == sum(len(each.nodes) for each in result.report.clusters)


@pytest.mark.parametrize(
    ("passes", "clusters"),
    [
        (("encapsulate-clusters",), {"one", "two"}),
        (("encapsulate-clusters", "lazy", "infer-shapes"), {"one", "two"}),
        (("encapsulate-clusters", "expand"), set()),
        (("clone-constants",), set()),
    ],
)
def test_a_list_of_passes(passes, clusters):
    result = pictures.run(MARKED, *passes)
    nodes = nodes_of(result.drawing)
    assert {node["cluster"] for node in nodes if "cluster" in node} == clusters
    assert_agrees_with_report(result)


def test_stacks_are_shared_and_text_that_is_not_utf_8_is_replaced():
    graph = pictures.graph(DETOUR)
    info = graph.debug_info
    info.files.extend(["train_X.py", "/lib/site-packages/tensorflow/python/ops/math_ops.py"])
    for name in ("a", "c"):
        for index in (0, 1):
            info.traces[f"{name}@"].file_line_cols.add(file_index=index, line=7)
    data = protos.serialize(graph).replace(b"train_X", b"train_\xff")
    drawn = json.loads(rewrite(data, Options(targets=())).drawing)
    assert {n["name"]: n["stack"] for n in drawn["nodes"] if "stack" in n} == {"a": 0, "c": 0}
    assert drawn["stacks"] == [[0, 1]]
    assert [frame["own"] for frame in drawn["frames"]] == [True, False]
    assert drawn["frames"][0]["file"] == "train_\ufffd.py"


def test_each_dumped_pass_is_drawn_as_it_was_written():
    result = pictures.run(DETOUR, dump_passes=True)
    for run in result.passes:
        written = protos.GraphDef.FromString(run.graph).node
        top = [node["name"] for node in nodes_of(run.drawing) if "parent" not in node]
        assert sorted(top) == sorted(node.name for node in written)
    nodes = nodes_of(result.passes[-1].drawing)
    (inner,) = (node for node in nodes if node["name"] == "c")
    call = nodes[inner["parent"]]
    assert (call["op"], call["cluster"]) == ("XlaLaunch", inner["cluster"])
    plain = pictures.run(DETOUR)
    assert (plain.graph, plain.drawing) == (result.graph, result.drawing)
    assert not any(run.drawing for run in plain.passes)


def test_drawings_count_against_the_limit_on_dumps(monkeypatch):
    dumped = sum(len(run.graph) for run in pictures.run(DETOUR, dump_passes=True).passes)
    monkeypatch.setattr("graphkiln.rewrite.MAX_DUMPED_BYTES", dumped)
    with pytest.raises(InvalidInput, match="Dump fewer passes"):
        pictures.run(DETOUR, dump_passes=True)


def test_a_fault_in_drawing_costs_only_the_drawing(monkeypatch, caplog):
    drawn = pictures.run(DETOUR)
    monkeypatch.delattr(drawing.Drawing, "_entry")
    undrawn = pictures.run(DETOUR, dump_passes=True)
    assert (undrawn.graph, undrawn.report, undrawn.drawing) == (drawn.graph, drawn.report, None)
    assert "could not be drawn" in caplog.text
