"""The default pipeline on graphs that mark their own clusters."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.passes import pictures
from tests.passes.pictures import nodes, run
from tests.support.functions import assert_close, assert_same_steps
from tests.support.graphs import assert_same_run, graph_of, reasons, session, v1

RUNNABLE = ("launch", "lazy", "functions")
MARKS = ("_XlaCluster=m", "_XlaCompile=true _XlaScope=m", "_xla_compile_id=m")
X = np.array([1, -2], np.float32)

compile_together = tf.xla.experimental.compile


def clusters(result):
    """The working ops of each cluster, by its name."""
    return {each.name: set(each.nodes) for each in result.report.clusters}


def assert_unmarked(result):
    graph = pictures.parsed(result)
    for node in (*graph.node, *(n for f in graph.library.function for n in f.node_def)):
        assert node.op != "XlaClusterOutput"
        assert not {"_xla_compile_id", "_XlaCluster", "_XlaCompile"} & set(node.attr)


def counting_graph():
    def build():
        x = v1.placeholder(tf.float32, [2], name="x")
        y = v1.placeholder(tf.float32, [2], name="y")
        total, steps = (tf.Variable(X, name=name) for name in ("total", "steps"))

        def computation(a, b):
            steps.assign_add(tf.ones(2))  # nothing depends on it, and it runs all the same
            product = a * total
            with tf.control_dependencies([product]):
                update = total.assign_add(a, read_value=False)
            return product, tf.exp(b), update

        first, second = compile_together(computation, [tf.tanh(x), y])
        tf.identity(first, "first"), tf.identity(second, "second")
        tf.stack([total, steps], name="state")
        tf.group(total.initializer, steps.initializer, name="init")

    return graph_of(build)


@pytest.mark.parametrize("form", [*RUNNABLE, "host-compute"])
def test_a_computation_runs_whole(form):
    graph = counting_graph()
    fetches = ("first", "second", "state")
    result = run(graph, form=form, policy="fast", fetches=fetches, keep=("init",))
    assert_unmarked(result)
    assert list(clusters(result)) == ["cluster"]
    assert reasons(result)["Tanh"] == "too_small"
    seen = []
    for each in (result.graph, graph) if form in RUNNABLE else ():
        with session(each) as fetch:
            fetch("init")
            seen.append([fetch(f"{name}:0", {"x:0": X, "y:0": X}) for name in fetches])
    for pair in zip(*seen, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("functional", [False, True])
def test_a_computation_with_a_branch_and_only_control_outputs(functional):
    def build():
        x, total = v1.placeholder(tf.float32, [2], name="x"), tf.Variable(X, name="total")

        def computation(a):
            step = tf.cond(a[0] > 0, lambda: a * 2, lambda: a - 1)
            return total.assign_add(step, read_value=False)

        with tf.control_dependencies([total.initializer]):
            done = compile_together(computation, [tf.identity(x)])
        with tf.control_dependencies([done]):
            tf.identity(total.read_value(), "out")

    graph = graph_of(build, functional)
    result = run(graph, fetches=("out",))
    assert_unmarked(result)
    assert ("cluster" in clusters(result)) == functional
    for x in (X, -X):
        assert_same_run(result, graph, ["out:0"], {"x:0": x})


@pytest.mark.parametrize("form", RUNNABLE)
def test_marks_in_a_function(form):
    def build():
        total = tf.Variable(X)
        doubled = tf.function(lambda a: a + a, jit_compile=True)

        def step(x):
            def computation(a):
                return a * total, total.assign_add(a, read_value=False)

            (y,) = compile_together(computation, [x])
            return doubled(doubled(y)) + total

        return step, [(tf.constant(X),)] * 2, [total]

    (result,) = assert_same_steps(build, rewrite, form=form)
    assert_unmarked(result)
    assert {name.rstrip("_1") for name in clusters(result)} == {"cluster", "PartitionedCall"}
    assert len(clusters(result)) == 3


@pytest.mark.parametrize("mark", MARKS)
def test_a_small_group_is_compiled_alone(mark):
    result = run(
        f"""
        x = Placeholder(float32[2,2]); before = MatMul(x, x)
        n = Neg(before) {mark}; out = XlaClusterOutput(n); after = MatMul(out, x)
        """,
        policy="fast",
    )
    assert_unmarked(result)
    assert clusters(result)["m"] == {"n"}
    assert "m = XlaLaunch(cluster_0)" in nodes(result)


@pytest.mark.parametrize("mark", MARKS)
def test_a_slow_op_is_compiled_if_it_is_marked(mark):
    picture = """
        x = Placeholder(float32[128,128]); t = Cholesky(x) {}
        out = XlaClusterOutput(t)
    """
    assert reasons(run(picture.format(""), policy="fast")) == {"t": "slower"}
    assert clusters(run(picture.format(mark), policy="fast")) == {"m": {"t"}}


@pytest.mark.parametrize("mark", MARKS[:2])
def test_groups_stay_whole_and_apart(mark):
    other = mark.replace("=m", "=o")
    result = run(f"""
        x = Placeholder(); s = AsString(x); late = StringToNumber(s)
        a = Neg(x) {mark} @/cpu:0; b = Exp(late) {mark}
        t = AsString(a); later = StringToNumber(t)
        c = Neg(later) {other}; d = Exp(x) {other}; out = AddN(b, c, d)
    """)
    assert [clusters(result)[name] for name in "mo"] == [{"a", "b"}, {"c", "d"}]


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    ("middle", "code"),
    [
        ("s = AsString(a) {0}; h = StringToNumber(s) {0}", "string"),
        ("h = Tanh(a) {0} _xla_outside_compilation=o", "marked"),
    ],
)
def test_a_group_splits_around_a_host_op(mark, middle, code):
    picture = f"""
        x = Placeholder(); a = Exp(x) {{0}}; {middle}; b = Neg(h) {{0}}; out = {{1}}(b)
    """
    result = run(picture.format(mark, "XlaClusterOutput"), policy="fast")
    assert_unmarked(result)
    assert clusters(result) == {"cluster_0": {"a"}, "cluster_1": {"b"}}
    assert reasons(result)["h"] == code
    plain = pictures.graph(picture.format("", "Identity")).SerializeToString()
    assert_same_run(result, plain, ["out:0"], {"x:0": X})


def test_each_call_of_a_function_has_its_own_group():
    result = run("""
        def f(t) -> (e)
            e = Exp(t) _XlaCluster=m
        x = Placeholder(); a = f(x); b = f(a)
    """)
    assert clusters(result) == {"a/m": {"a/e"}, "b/m": {"b/e"}}


@pytest.mark.parametrize(
    ("call", "callee"), [("_XlaMustCompile=true", ""), ("", "_XlaMustCompile=true")]
)
def test_a_call_that_must_compile_is_one_launch(call, callee):
    picture = f"""
        def f(t, u) -> (e, n) _noinline=true {callee}
            e = Exp(t); n = Neg(u)
        x = Placeholder(); y = Placeholder(); c = PartitionedCall(x, y) f=f {call}
        a = Identity(c); b = Identity(c:1)
    """
    result = run(picture, policy="fast")
    assert clusters(result) == {"c": {"c/e", "c/n"}}


@pytest.mark.parametrize("mark", MARKS)
def test_a_stateless_draw_gives_what_tensorflow_gives_for_the_marked_graph(mark):
    output = "XlaClusterOutput" if "compile_id" in mark else "Identity"
    picture = f"""
        seed = Placeholder(int32[2]); shape = Const([3]) {mark}
        r = StatelessRandomUniform(shape, seed) {mark}; n = Exp(r) {mark}; o = {output}(n)
        out = Identity(o)
    """
    original = pictures.graph(picture).SerializeToString()
    assert_same_run(run(picture), original, ["out:0"], {"seed:0": [1, 2]})


@pytest.mark.parametrize("mark", [*MARKS[:2], f"{MARKS[2]} _xla_outside_compilation=o"])
def test_a_check_still_raises(mark):
    result = run(f"""
        x = Placeholder(); c = CheckNumerics(x) message=bad {mark}; out = XlaClusterOutput(c)
    """)
    with session(result.graph) as fetch, pytest.raises(tf.errors.InvalidArgumentError, match="bad"):
        fetch("out:0", {"x:0": [np.nan, 1]})


def test_passes_after_clustering_leave_its_calls_alone():
    automatic = ("expand", "forward-handles", "guards", "cluster")
    picture = "v = VarHandleOp(); r = ReadVariableOp(v); n = Neg(r); a = AssignVariableOp(v, n)"
    result = run(picture, *automatic, "cluster", "mark-for-compilation", "launch")
    assert nodes(result, "_XlaCluster") == nodes(run(picture))
