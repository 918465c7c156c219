"""A check compiles as a flag, and a failure leaves what TensorFlow's leaves."""

import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.loops.running import assert_same, assert_whole, rewritten
from tests.support.functions import assert_close

CHECKS = {
    "assert": lambda bad, x: tf.debugging.Assert(~bad, ["It went wrong at", x]),
    "compare": lambda bad, x: tf.debugging.assert_less(tf.cast(bad, tf.int32), 1, "Too large"),
    "nan": lambda bad, x: tf.debugging.check_numerics(tf.where(bad, np.nan, x), "Not a number"),
    "inf": lambda bad, x: tf.debugging.check_numerics(tf.where(bad, np.inf, x), "Overflow"),
    "gather": lambda bad, x: tf.gather(x, tf.where(bad, 3, 1)),
    "divide": lambda bad, x: 7 // tf.where(bad, 0, 2),
    "list": lambda bad, x: tf.TensorArray(tf.float32, 3).unstack(x).read(tf.where(bad, 5, 1)),
}
UPDATES = {
    "assign": lambda v, x: v.assign(v * 0.5 + x),
    "add": lambda v, x: v.assign_add(x),
    "subtract": lambda v, x: v.assign_sub(x),
    "scatter": lambda v, x: v.scatter_update(tf.IndexedSlices(x[:1], tf.constant([1]))),
    "scatter_add": lambda v, x: v.scatter_add(tf.IndexedSlices(x[:2], tf.constant([0, 2]))),
    "scatter_mul": lambda v, x: v.scatter_mul(tf.IndexedSlices(x[:1], tf.constant([2]))),
    "points": lambda v, x: v.scatter_nd_update([[2]], x[:1]),
    "slice": lambda v, x: v[1:].assign(x[:2]),
    "descend": lambda v, x: tf.raw_ops.ResourceApplyGradientDescent(
        var=v.handle, alpha=0.1, delta=x
    ),
}
LEAVES = st.sampled_from([*CHECKS, *UPDATES])
STATEMENTS = st.recursive(
    st.lists(LEAVES, min_size=1, max_size=3),
    lambda inner: st.lists(
        LEAVES | st.tuples(st.sampled_from(["loop", "branch"]), inner), min_size=1, max_size=3
    ),
    max_leaves=5,
)


class Program:
    """Each statement waits for the one before, so that TensorFlow leaves nothing to timing."""

    def __init__(self, statements):
        self.statements = statements
        self.variables = [tf.Variable([1.0, 2.0, 3.0]) for _ in range(2)]

    def __call__(self, x, failing):
        """The check that runs as the `failing`th fails."""
        return self._block(self.statements, x, tf.constant(0), failing)

    def _block(self, statements, x, count, failing):
        for position, statement in enumerate(statements):
            if isinstance(statement, tuple):
                x, count = self._nested(*statement, x, count, failing)
                continue
            if statement in CHECKS:
                done, count = CHECKS[statement](tf.equal(count, failing), x), count + 1
            else:
                done = UPDATES[statement](self.variables[position % 2], x)
            if isinstance(done, tf.Tensor):  # Or TensorFlow's optimizer would drop it.
                x += 0.01 * tf.reduce_sum(tf.cast(done, tf.float32))
            with tf.control_dependencies([getattr(done, "op", done)]):
                x, count = tf.sin(x) + 1, tf.identity(count)
        return x, count

    def _nested(self, kind, statements, x, count, failing):
        def body(x, count):
            return self._block(statements, x, count, failing)

        if kind == "branch":
            x, count = tf.cond(count % 3 < 2, lambda: body(x, count), lambda: (x, count))
        else:
            _, x, count = tf.while_loop(
                lambda i, *_: i < 3, lambda i, *state: (i + 1, *body(*state)), (0, x, count)
            )
        with tf.control_dependencies([x, count]):
            return tf.identity(x), tf.identity(count)


def attempt(function, *args):
    try:
        return tf.nest.flatten(function(*args))
    except tf.errors.OpError as error:
        return error


def words(error):
    """Without what TensorFlow puts around an op's own message."""
    return re.search(r"(assertion failed: .*|\w[\w ]* : Tensor had .*)", error.message)


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(STATEMENTS, st.sampled_from(list(CHECKS)), STATEMENTS, st.randoms(use_true_random=True))
def test_a_check_that_fails_in_nested_loops_leaves_what_tensorflow_leaves(
    inner, check, outer, random
):
    statements = ["add", ("loop", [("loop", ["assign", check, *inner]), *outer]), "subtract"]
    theirs, mine = Program(statements), Program(statements)
    plain = tf.function(theirs.__call__, autograph=False)
    ours = rewritten(tf.autograph.experimental.do_not_convert(mine.__call__))
    x, never = tf.constant([0.5, 1.0, 1.5]), tf.constant(-1)
    total = int(tf.function(Program(statements).__call__, autograph=False)(x, never)[1])
    for failing in (*random.sample(range(total), 4), -1):
        expected, actual = (attempt(each, x, tf.constant(failing)) for each in (plain, ours))
        assert type(actual) is type(expected)
        if failing < 0:
            list(map(assert_close, actual, expected))
        elif words(expected):
            assert words(actual)[0] == words(expected)[0]
        for pair in zip(mine.variables, theirs.variables, strict=True):
            assert_close(*(each.numpy() for each in pair))
    assert_whole(ours)


@pytest.mark.parametrize("shape", [(), (2,), (2, 2), (9,), (1, 2, 9), (6, 5, 4)])
def test_a_message_shows_the_failing_iterations_values(shape):
    def count(x):
        for i in tf.range(9):
            x += 1
            said = tf.strings.format("step {}", i)
            tf.debugging.Assert(i < 4, [said, x, "and", tf.constant([7, 8])], name="bounded")
        return x

    x = tf.reshape(tf.range(np.prod(shape), dtype=tf.float32), shape)
    ours = rewritten(count)
    error = attempt(ours, x)
    assert words(error)[0] == words(attempt(tf.function(count), x))[0]
    assert "bounded" in error.message
    assert_whole(ours)


def test_nan_and_infinity_are_both_named():
    def check(x):
        return tf.debugging.check_numerics(tf.tanh(x @ x + 1) * [0.0, 1.0] / x, "ratio")

    x = tf.constant([[0.0, 0.0], [0.0, 0.0]])
    assert words(attempt(rewritten(check), x))[0] == "ratio : Tensor had Inf and NaN values"


def test_a_loop_that_a_failed_check_would_never_leave_does_not_begin():
    def halve(x):
        x = tf.debugging.check_numerics(tf.exp(x), "start")
        while x > 1:
            x /= 2
        return x

    ours = assert_same(halve, tf.constant(5.0))
    assert_whole(ours)
    assert "start" in attempt(ours, tf.constant(1000.0)).message


def test_the_host_does_nothing_after_a_failure():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def record(x):
        y = tf.debugging.check_numerics(tf.math.log(x @ x), "logarithm")
        table.insert(tf.constant(1, tf.int64), tf.reduce_sum(y))

    assert "logarithm" in attempt(rewritten(record), tf.zeros([2, 2])).message
    assert table.size() == 0


def test_a_check_does_not_split_a_train_step_nor_a_message_change_its_key():
    def keyed(message):
        w = tf.Variable(tf.eye(3))

        def step(x):
            loss = tf.reduce_sum(tf.square(x @ w))
            with tf.control_dependencies([w.assign_add(tf.eye(3))]):
                tf.debugging.assert_less(loss, 100.0, message)
            w.assign_sub(0.01 * loss * tf.eye(3))

        ours = rewritten(step)
        assert message in attempt(ours, tf.fill([3, 3], 9.0)).message
        assert_close(w.numpy(), 2 * tf.eye(3))
        assert_whole(ours)
        return ours.results[0].report.clusters[0].binding.key

    assert keyed("Diverged") == keyed("Too large")


def test_a_graph_may_still_give_a_variable_its_first_value_after_a_check():

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2, 2], "x")
        v = tf.Variable(tf.zeros([2, 2]))
        stored = v.assign(tf.debugging.check_numerics(x @ x, "square"))
        tf.identity(stored, "y")
    result = rewrite(graph.as_graph_def().SerializeToString(), Options(fetches=("y",)))
    assert result.report.clusters
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(result.graph), name="")
        assert_close(session.run("y:0", {"x:0": np.eye(2)}), np.eye(2, dtype=np.float32))
