"""The `lazy` and `functions` forms give the original's results on stock TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.passes import pictures
from tests.support.functions import assert_close, function_request, load_function
from tests.support.graphs import graph_of, rewritten, session

v1 = tf.compat.v1

# A lazy cluster compiles for its first shape, and falls back once for each new one.
SIZES = (2, 3, 3)


@pytest.fixture(params=["lazy", "functions"])
def form(request):
    return request.param


def through_host(x):
    return x + tf.strings.to_number(tf.as_string(tf.reduce_sum(x)))


def branches_and_a_loop(x, taken, count):
    def turn(i, x):
        bump = count.assign_add(1.0)
        with tf.control_dependencies([bump]):
            return i + 1, through_host(tf.tanh(x)) * 0.5

    def loop():
        return tf.while_loop(lambda i, _: i < 3, turn, (0, x * 2.0))[1]

    return tf.cond(taken, loop, lambda: through_host(x * x) - 1.0) + 1.0


@pytest.mark.parametrize("functional", [True, False])
def test_control_flow_in_a_session(form, functional):
    def build():
        count = v1.get_variable("count", initializer=0.0, use_resource=True)
        x, taken = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.bool, [], "taken")
        tf.identity(branches_and_a_loop(x, taken, count), "y")
        tf.identity(count, "total")

    original = graph_of(build, functional)
    result = rewritten(original, form=form, fetches=("y", "total"), keep=("count/Assign",))
    assert len(result.report.clusters) > 3
    with session(result.graph) as run, session(original) as expected:
        run("count/Assign"), expected("count/Assign")
        for size in SIZES:
            for taken in (True, False):
                feeds = {"x:0": np.arange(size), "taken:0": taken}
                assert_close(run("y:0", feeds), expected("y:0", feeds))
        assert run("total:0") == 3 * len(SIZES)


def test_control_flow_in_a_function(form):
    count = tf.Variable(0.0)
    signature = [tf.TensorSpec([None]), tf.TensorSpec([], tf.bool)]
    original = tf.function(lambda x, p: branches_and_a_loop(x, p, count), signature)
    concrete = original.get_concrete_function()
    data, options = function_request(concrete, signature, form=form, policy="all", targets=())
    result = rewrite(data, options)
    assert len(result.report.clusters) > 3
    function = load_function(result.graph, options.function)
    for size in SIZES:
        for taken in (True, False):
            args = tf.range(float(size)), tf.constant(taken)
            assert_close(*function([*args, count.handle]), original(*args))
    assert count == 2 * 3 * len(SIZES)


def test_what_was_compiled_by_jit_compile_never_falls_back():
    def build():
        clamped = tf.function(lambda x, i: tf.gather(x, i) + 1, jit_compile=True)
        x, i = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.int32, [], "i")
        tf.identity(clamped(x, i), "y")

    with session(rewritten(graph_of(build), form="lazy", fetches=("y",)).graph) as run:
        assert [run("y:0", {"x:0": np.arange(size), "i:0": 9}) for size in SIZES] == list(SIZES)


def ops_that_ran(opened, fetches, feeds):
    metadata = v1.RunMetadata()
    results = opened(fetches, feeds, v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), metadata)
    stats = (each for device in metadata.step_stats.dev_stats for each in device.node_stats)
    return results, {each.node_name for each in stats if each.output or each.memory}


def test_an_update_with_no_result_runs_once_on_either_path(form):
    def build():
        total = v1.get_variable("total", initializer=0.0, use_resource=True)
        x = v1.placeholder(tf.float32, [None], "x")
        tf.group(total.assign_add(tf.reduce_sum(x * x), read_value=False), name="step")
        tf.identity(total, "now")

    result = rewritten(graph_of(build), form=form, fetches=("now",), keep=("step", "total/Assign"))
    compiled = []
    with session(result.graph) as run:
        run("total/Assign")
        for size in SIZES:
            _, ran = ops_that_ran(run, "step", {"x:0": np.ones(size)})
            compiled.append(any(name.endswith("/ctrl_as_data_1") for name in ran))
        assert run("now:0") == sum(SIZES)
    assert compiled == ([True, False, True] if form == "lazy" else [False] * 3)


def test_a_host_update_does_not_overtake_a_read_in_a_cluster(form):
    original = pictures.graph("""
        x = Placeholder(float32[?,?]); v = VarHandleOp(float32[])
        zero = Const(0.0); one = Const(1.0)
        reset = AssignVariableOp(v, zero)
        a = MatMul(x, x); b = MatMul(a, a); read = ReadVariableOp(v, ^b); y = AddV2(b, read)
        set = AssignVariableOp(v, one, ^read) _XlaCompile=false
        out = Identity(y, ^set) _XlaCompile=false
    """)
    result = pictures.run(original, form=form, fetches=("out",), keep=("reset",))
    assert any("read" in each.nodes for each in result.report.clusters)
    with session(result.graph) as run:
        for size in range(200, 204):
            run("reset")
            assert not run("out:0", {"x:0": np.zeros((size, size))}).any()


def test_a_compiled_call_in_a_submitted_branch_runs(form):
    result = pictures.run(
        """
        def f(a) -> (b)
            b = Neg(a)
        def branch(a) -> (call)
            call = f(a) _XlaCompiledKernel=true _XlaNumConstantArgs=0 _XlaNumResourceArgs=0 _XlaHasReferenceVars=false
        x = Placeholder(float32[?]); p = Const(True); y = If(p, x) then_branch=branch else_branch=f
        """,  # noqa: E501
        form,
    )
    assert (b"_XlaRun" in result.graph) == (form == "lazy")
    with session(result.graph) as run:
        for size in SIZES:
            assert list(run("y:0", {"x:0": np.ones(size)})) == [-1] * size


def test_the_automatic_passes_can_follow_the_lazy_form():
    automatic = ("expand", "forward-handles", "guards", "cluster")
    picture = "x = Placeholder(float32[?]); a = Square(x); y = Neg(a)"
    result = pictures.run(picture, *automatic, "lazy", *automatic, "launch")
    with session(result.graph) as run:
        for size in SIZES:
            assert list(run("y:0", {"x:0": np.full(size, 3)})) == [-9] * size
