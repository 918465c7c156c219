"""Real graphs and programs give stock TensorFlow's results in every form, whatever is marked."""

import functools
import json

import pytest
import tensorflow as tf

from tests.support import forms, shared
from tests.support.functions import assert_close
from tests.support.graphs import parsed
from tests.support.sampling import without_the_largest


@functools.lru_cache(maxsize=1)
def oracle(entry_text):
    """The feeds, the values that the corpus gives the variables, and the original's results."""
    corpus, entry = shared.corpus(), json.loads(entry_text)
    original, feeds, names = corpus.load(entry), corpus.make_feeds(entry), entry["seeded_variables"]
    variables = tf.compat.v1.GraphDef(node=[each for each in original.node if each.name in names])
    for node in variables.node:
        node.attr.pop("_class", None)
        node.ClearField("input")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(variables, name="")
        _, values = corpus._seed_variables(graph, names)
    return feeds, dict(zip(names, values.values(), strict=True)), corpus.run(original, entry, feeds)


@pytest.mark.parametrize(
    ("entry", "variant"), forms.matrix(without_the_largest(shared.corpus_entries()))
)
def test_a_corpus_graph_gives_its_original_results(entry, variant):
    feeds, variables, expected = oracle(json.dumps(entry))
    options = shared.corpus_options(entry, policy="all", targets=())
    result = variant.rewrite(shared.corpus_bytes(entry), options)
    with variant.session(result.graph, variables) as run:
        run(entry["init_targets"])
        run.session.assign_variables(variables)
        for _ in range(2):
            run(entry["step_targets"], feeds)
        for actual, wanted in zip(run(entry["fetches"], feeds), expected, strict=True):
            assert_close(actual[()], wanted)  # The corpus gives a scalar string as bytes.


@pytest.mark.parametrize(("name", "variant"), forms.matrix(shared.case_names()))
def test_a_program_gives_its_original_results_and_variables(name, variant):
    variant.assert_same_steps(shared.cases().CASES[name], policy="all")


def test_marks_inside_branches_loops_and_calls_become_transfers_that_run():
    def build():
        weights = tf.Variable(tf.eye(3) / 2)
        layer = tf.function(lambda x: tf.tanh(tf.sin(x @ weights) @ x), autograph=False)

        def body(turn, x):
            return turn + 1, tf.cond(turn > 0, lambda: layer(x), lambda: tf.cos(x @ x))

        def step(x):
            return tf.while_loop(lambda turn, _: turn < 3, body, (0, layer(x)))[1] @ weights

        return step, [(tf.fill([3, 3], 0.3),)], [weights]

    ops, transferred = set(), 0
    for marks in range(1, 7):
        variant = forms.Variant("host-compute", marks)
        (result,) = variant.assert_same_steps(build, policy="all")
        ops |= {node.op for each in parsed(result.graph).library.function for node in each.node_def}
        transferred += variant.transferred
    assert {"XlaHostCompute", "XlaSendToHost", "_XlaRecvAtHost", "_XlaSendFromHost"} <= ops
    assert transferred > 0
