"""The pass manager, and the verifier that the whole suite runs after every pass."""

import inspect
import pkgutil

import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.traversal import all_nodes
from graphkiln.pass_list import PASSES, Pass
from graphkiln.passes.manager import PassFailed
from graphkiln.passes.unit import Unit
from tests.passes import pictures
from tests.support.graphs import graph_of, session, v1

PICTURE = (
    "x = Placeholder(float32[2]); i = Placeholder(int32[2]); a = Neg(x); b = Exp(a); c = Abs(i)"
)


@pytest.fixture
def running(monkeypatch):
    """Runs an edit of the unit's graph as the pass `trial`."""

    def run(edit, picture=PICTURE, before=(), **listed):
        def trial(unit):
            edit(unit.graph, {node.name: node for node in unit.graph.nodes})

        monkeypatch.setattr("graphkiln.passes.manager.trial", trial, raising=False)
        monkeypatch.setitem(PASSES, "trial", Pass("manager:trial", "", **listed))
        return pictures.run(picture, *before, "trial")

    return run


@pytest.mark.parametrize("name", PASSES)
def test_each_listed_pass_takes_a_unit_and_its_typed_parameters(name):
    listed = PASSES[name]
    first, *others = inspect.signature(pkgutil.resolve_name(listed.function)).parameters.values()
    assert first.annotation is Unit
    assert {each.name: each.annotation for each in others} == {
        key.replace("-", "_"): type(default) for key, default in listed.parameters.items()
    }


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda graph, n: graph.nodes.reverse(), "comes after it"),
        (lambda graph, n: graph.nodes.remove(n["a"]), "'b' .* reads 'a' .* not in its graph"),
        (lambda graph, n: graph.nodes.remove(n["b"]), "interface names 'b'"),
        (lambda graph, n: setattr(n["b"], "name", "a"), "not the only node of that name"),
        (lambda graph, n: setattr(n["b"], "inputs", [Tensor(n["a"], 1)]), "no such output"),
        (lambda graph, n: setattr(n["b"], "inputs", [Tensor(n["i"])]), r"given \(int32\)"),
    ],
)
def test_a_pass_that_breaks_the_graph_is_named_with_the_rule(running, edit, rule):
    with pytest.raises(PassFailed, match=f"The pass trial broke the graph: .*{rule}"):
        running(edit)


def test_a_pass_that_claims_to_keep_facts_has_to(running):
    def edit(graph, nodes):
        graph.nodes.append(Node("late", "NoOp"))

    with pytest.raises(PassFailed, match=r"'late' .* has no facts"):
        running(edit, before=("expand", "fold"), keeps_facts=True)


def test_an_error_names_its_pass(running):
    with pytest.raises(PassFailed, match="The pass trial failed with KeyError: 'gone'"):
        running(lambda graph, nodes: nodes["gone"])
    with pytest.raises(InvalidInput, match="In the pass encapsulate: The attribute"):
        pictures.run(PICTURE, "encapsulate:attribute=plain")


def test_an_edit_deep_in_a_submitted_function_is_written(running):
    @tf.function
    def inner(x):
        return tf.sin(x)

    outer = tf.function(lambda x: inner(x))
    graph = graph_of(lambda: tf.identity(outer(v1.placeholder(tf.float32, [], "x")), "y"))

    def edit(top, nodes):
        (sine,) = (node for node in all_nodes(top) if node.op == "Sin")
        sine.op = "Cos"

    for change, expected in ((edit, 1), (lambda top, nodes: None, 0)):
        with session(running(change, graph).graph) as run:
            assert run("y:0", {"x:0": 0}) == expected
