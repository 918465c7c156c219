"""Each root of a random GraphDef still runs alone: same feeds, same results, same effects."""

import random

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.properties.programs import SHAPE, Program
from tests.support import forms
from tests.support.functions import assert_close
from tests.support.graphs import control_flow, session, v1
from tests.support.sampling import sample


class GraphState:
    """A resource variable, a reference variable and a log, ordered by control edges."""

    nests = False

    def __init__(self):
        start = tf.fill(SHAPE, 0.3)
        self.variables = [v1.Variable(start, use_resource=each) for each in (True, False)]
        self.accesses = [[], []]
        self.logged = []
        self.last_log = []

    def _access(self, index, make):
        with tf.control_dependencies(self.accesses[index]):
            self.accesses[index] = [make(self.variables[index])]
        return self.accesses[index][0]

    def read(self, index):
        return self._access(index, lambda variable: tf.sin(variable.read_value()))

    def update(self, index, kind, value, result):
        done = self._access(index, lambda variable: getattr(variable, kind)(value).op)
        with tf.control_dependencies([done]):
            return tf.identity(result)

    def log(self, value, result):
        with tf.control_dependencies(self.last_log):
            self.last_log = [v1.py_func(lambda each: self.logged.append(each.copy()), [value], [])]
        with tf.control_dependencies(self.last_log):
            return tf.identity(result)


def needed_feeds(root):
    found, pending = set(), [root]
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [each.op for each in op.inputs] + op.control_inputs
    return [op.outputs[0].name for op in found if op.type == "Placeholder"]


def check_graph(seed, variant=None):
    rng, data = random.Random(seed), np.random.RandomState(seed)
    with tf.Graph().as_default() as graph, control_flow(functional=seed % 2):
        shape = (None, 3) if seed % 3 == 0 else SHAPE
        x, y = (v1.placeholder(tf.float32, shape, name) for name in "xy")
        state = GraphState()
        indices = v1.placeholder(tf.int32, [3], "indices")
        values = Program(rng, state, indices).run([x, y], rng.randint(6, 18))
        fetches = [tf.identity(each) for each in (values[-1], *rng.sample(values, 2))]
        fetches.append(next(each for each in reversed(values) if graph.is_fetchable(each)))
        init = v1.global_variables_initializer()
        contents = [each.read_value() for each in state.variables]
    original = graph.as_graph_def()
    options = Options(
        fetches=tuple(each.name for each in (*fetches, *contents)),
        keep=(init.name,),
        policy="all" if seed % 5 else "fast",
    )
    result = (variant.rewrite if variant else rewrite)(original.SerializeToString(), options)
    feeds = {
        "x:0": data.randn(*SHAPE),
        "y:0": data.randn(*SHAPE),
        "indices:0": data.randint(3, size=3),
    }

    def observe(opened):
        seen = []
        with opened as run:
            run([init.name])
            for fetch in fetches:
                state.logged = []
                seen += run([fetch.name], {name: feeds[name] for name in needed_feeds(fetch.op)})
                seen += [*state.logged, *run([each.name for each in contents])]
        return seen

    actual = observe((variant.session if variant else session)(result.graph))
    for pair in zip(actual, observe(session(original)), strict=True):
        assert_close(*pair)
    assert "lowering_failed" not in {each.code for each in result.report.host_ops}


@pytest.mark.parametrize("seed", sample(range(20)))
def test_each_root_of_a_random_graph_behaves_as_before(seed):
    check_graph(seed)


@pytest.mark.parametrize(("seed", "variant"), forms.matrix(forms.program_seeds()))
def test_each_root_of_a_random_graph_behaves_as_before_in_every_form(seed, variant):
    check_graph(seed, variant)
