"""Auto-clustering as marks: TensorFlow's scenarios, its own pass, and the results."""

import random

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from tests.passes import pictures, stock
from tests.support import graphs

X = "x = Placeholder(float32[2,2])"
VARIABLES = f"{X}; u = VarHandleOp(float32[2,2]); v = VarHandleOp(float32[2,2])"
LIKE_TENSORFLOW = "min_size=2,along_edges=true,resource_order=true"

# BesselJ0 has no XLA kernel. The last node of each picture is what a session runs.
SCENARIOS = {
    "chains between host ops": (
        f"""{X}; A = BesselJ0(x); B = Relu(A); C = Relu(B)
        D = BesselJ0(C); E = Relu(D); F = Relu(E)""",
        "B C | E F",
    ),
    "a host op on one of two paths": ("A = Const([[1.0]]); B = BesselJ0(A); C = MatMul(A, B)", ""),
    "no host op on either": ("A = Const([[1.0]]); B = Relu(A); C = MatMul(A, B)", "A B C"),
    "a loop on one of two paths": (
        """A = Placeholder(float32[]); B = Placeholder(float32[]); C = Add(A, B)
        enter = Enter(C) frame_name=loop; merge = Merge(enter, next); test = ToBool(merge)
        go = LoopCond(test); switch = Switch(merge, go); next = NextIteration(switch:1)
        exit = Exit(switch); D = Add(C, exit)""",
        "",
    ),
    "user scopes under global JIT": (
        f"{X}; A = Relu(x) _XlaScope=a; B = Relu(A) _XlaScope=b; C = MatMul(A, B) _XlaScope=c",
        "A B C",
    ),
    "internal scopes under global JIT": (
        f"""{X}; A = Relu(x) _XlaInternalScope=a; B = Relu(A) _XlaInternalScope=a
        C = Relu(B) _XlaInternalScope=b; D = Relu(C) _XlaInternalScope=b; E = Relu(D)""",
        "A B | C D E",
    ),
    "different deadness": (
        f"""{X}; p = Placeholder(bool[]); q = Placeholder(bool[])
        s = Switch(x, p); A = Tanh(s:1); B = Tanh(A); t = Switch(x, q); C = Tanh(t:1); D = Tanh(C)
        sum = Add(B, D)""",
        "A B | C D",
    ),
    "a read, then a write": (
        f"{VARIABLES}; R = ReadVariableOp(u); W = AssignVariableOp(v, x, ^R)",
        "R W",
    ),
    "a write, then a read": (
        f"{VARIABLES}; W = AssignVariableOp(v, x); R = ReadVariableOp(u, ^W)",
        "",
    ),
    "two updates": (
        f"{VARIABLES}; A = AssignAddVariableOp(u, x); B = AssignAddVariableOp(v, x, ^A)",
        "",
    ),
    "two writes": (
        f"{VARIABLES}; A = AssignVariableOp(u, x); B = AssignVariableOp(v, x, ^A)",
        "A B",
    ),
    "identities": (f"{X}; A = Identity(x); B = Identity(A)", ""),
    "a constant that asks": ("A = Const(1.0) _XlaCompile=true", "A"),
    "a string that asks": ('A = Const("text") _XlaCompile=true', ""),
    "an op that declines": (f"{X}; A = Neg(x); B = Neg(A) _XlaCompile=false; C = Neg(B)", ""),
    "a reference variable": (
        "v = VariableV2(float32[2]); read = Identity(v); N = Neg(read); A = Add(N, N)",
        "A N",
    ),
    "a fill for the host": (
        f"""{X}; A = Neg(x); size = Shape(A); one = Const(1.0); F = Fill(size, one)
        out = BesselJ0(F)""",
        "A size",
    ),
}
DIFFERS_ON_PURPOSE = {"a fill for the host"}
"""TensorFlow also marks the constant that only the Fill reads."""


def clusters(result):
    found = {}
    for node in pictures.parsed(result).node:
        if "_XlaCluster" in node.attr and "/clone_" not in node.name:
            found.setdefault(node.attr["_XlaCluster"].s, []).append(node.name)
    return " | ".join(sorted(" ".join(sorted(each)) for each in found.values()))


def marked(picture, parameters=LIKE_TENSORFLOW, before=(), **options):
    return pictures.run(picture, *before, f"mark-for-compilation:{parameters}", **options)


def flat(picture):
    return "; ".join(line.strip() for line in picture.splitlines())


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    picture, expected = SCENARIOS[name]
    assert clusters(marked(flat(picture))) == expected


def test_the_marks_are_tensorflows_and_skip_a_taken_name():
    result = marked("cluster_0 = Placeholder(); A = Neg(cluster_0); B = Neg(A)")
    assert pictures.nodes(result, "_XlaCluster", "_XlaAlreadyClustered") == pictures.lines("""
        cluster_0 = Placeholder()
        A = Neg(cluster_0) _XlaCluster=cluster_1 _XlaAlreadyClustered=true
        B = Neg(A) _XlaCluster=cluster_1 _XlaAlreadyClustered=true
    """)


def test_a_graph_that_is_already_clustered_is_left_alone():
    assert clusters(marked(f"{X}; A = Neg(x) _XlaAlreadyClustered=true; B = Neg(A)")) == ""


def test_without_global_jit_only_what_asks_is_marked_scope_by_scope():
    one, two = (f"_XlaCompile=true _XlaScope={name}" for name in ("Scope1", "Scope2"))
    picture = f"""{X}; A = Relu(x) {one}; B = Relu(A) {one}; C = MatMul(A, B) {two}
        D = Relu(C) {two}; E = Relu(D); F = Relu(E)"""
    assert clusters(marked(flat(picture), "global_jit=false")) == "A B | C D"


def test_a_random_shape_is_left_out():
    picture = f"""{X}; n = Const([2]); low = Const(1); high = Const(5)
        shape = RandomUniformInt(n, low, high); A = Neg(x); B = Neg(A); out = Reshape(B, shape)"""
    assert clusters(marked(flat(picture), semantics="xla")) == "A B"


def test_an_op_that_waits_for_another_gpu_does_not_hold_up_its_own():
    picture = f"{X}; A = MatMul(x, x) @/gpu:0; B = MatMul(x, x) @/gpu:1; C = MatMul(A, B) @/gpu:1"
    result = marked(picture, "min_size=1,along_edges=true", targets=("cuda:sm_90",))
    assert clusters(result) == "A | B | C"


def test_by_default_a_step_owns_its_variables():
    picture, _ = SCENARIOS["two updates"]
    assert clusters(marked(picture, "min_size=2")) == "A B"


def test_by_default_ops_need_no_edge_to_share_a_cluster():
    picture = f"{X}; A = Neg(x); B = Abs(x)"
    assert clusters(marked(picture, "min_size=1")) == "A B"
    assert clusters(marked(picture, "min_size=1,along_edges=true")) == "A | B"


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("", "A B C D"),
        ("min_size=5", ""),
        ("min_size=1,max_size=3", "A B C | D"),
        ("min_size=1,ops=Neg+Exp", "A B | D"),
    ],
)
def test_sizes_and_the_list_of_ops(parameters, expected):
    picture = f"{X}; A = Neg(x); B = Exp(A); C = Abs(B); D = Neg(C)"
    assert clusters(marked(picture, parameters)) == expected


@pytest.mark.parametrize("parameters", ["min_size=-1", "max_size=many", "ops=Neg+Nag"])
def test_a_bad_parameter_is_refused(parameters):
    with pytest.raises(InvalidInput, match="The parameter"):
        marked(X, parameters)


def test_a_lone_branch_is_worth_a_cluster():
    picture = f"""
def one(a) -> (b)
    b = Neg(a)
{X}; p = Placeholder(bool[]); A = If(p, x) then_branch=one else_branch=one"""
    assert clusters(marked(picture, "")) == "A"
    assert clusters(marked(picture.replace("Neg(a)", "Maximum(a, a)"), "")) == ""


def test_a_constant_with_a_reader_elsewhere_is_left_out():
    picture = f"{X}; k = Const(2.0); A = Mul(x, k); B = Neg(A); h = BesselJ0(k); out = Add(B, h)"
    assert clusters(marked(picture)) == "A B out"


def test_an_op_is_marked_only_with_the_guard_or_repair_that_it_needs():
    picture = f"""{X}; i = Placeholder(int32[3]); zero = Const(0)
        G = GatherV2(x, i, zero); M = Maximum(G, G); safe = GatherV2(M, zero, zero)"""

    def marks(*before, **options):
        found = clusters(marked(flat(picture), "min_size=1", before, **options)).split()
        return {"G", "M", "safe"}.intersection(found)

    assert marks() == {"safe"}
    assert marks("expand", "guards") == {"G", "safe"}
    assert marks(semantics="xla") == {"G", "M", "safe"}


def test_explicit_computations_come_first():
    with pytest.raises(InvalidInput, match="encapsulate-computations"):
        marked(f"{X}; A = Neg(x) _xla_compile_id=c; out = XlaClusterOutput(A)")


def random_picture(seed):
    """Every op asks to be compiled, so that no cluster is too small for either side."""
    rng = random.Random(seed)
    names, written = ["x"], [X]
    for index in range(rng.randint(4, 24)):
        op = rng.choice(["Tanh", "Neg", "AddV2", "Mul", "BesselJ0"])
        inputs = rng.choices(names[-6:], k=2 if op in ("AddV2", "Mul") else 1)
        inputs += [f"^{rng.choice(names[1:])}"] if index and rng.random() < 0.15 else []
        written.append(f"n{index} = {op}({', '.join(inputs)}) _XlaCompile=true")
        names.append(f"n{index}")
    return "; ".join([*written, f"out = AddN({', '.join(names)}) _XlaCompile=true"])


RANDOM = [random_picture(seed) for seed in range(60)]


@pytest.fixture(scope="module")
def stock_clusters():
    written = [*(flat(picture) for picture, _ in SCENARIOS.values()), *RANDOM]
    requests = []
    for graph in map(pictures.graph, written):
        feeds = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder"]
        requests.append(stock.Request(graph, feeds=feeds, targets=[graph.node[-1].name]))
    dumps = stock.dumps(requests, "--tf_xla_min_cluster_size=2", stages=["before_encapsulation"])
    assert not any(each.error for each in dumps)
    found = (clusters(each.graphs["before_encapsulation"]) for each in dumps)
    return dict(zip(written, found, strict=True))


@pytest.mark.parametrize("name", [each for each in SCENARIOS if each not in DIFFERS_ON_PURPOSE])
def test_tensorflow_agrees_on_the_scenario(name, stock_clusters):
    picture, expected = SCENARIOS[name]
    assert stock_clusters[flat(picture)] == expected


def test_random_graphs_have_tensorflows_ops_marked_in_no_more_clusters(stock_clusters):
    for picture in RANDOM:
        ours, theirs = clusters(marked(picture, "")), stock_clusters[picture]
        assert set(ours.split()) - {"|"} == set(theirs.split()) - {"|"}, picture
        assert ours.count("|") <= theirs.count("|"), picture


@pytest.mark.parametrize("form", ["launch", "lazy"])
@pytest.mark.parametrize("parameters", ["", "max_size=3,along_edges=true"])
def test_marked_random_graphs_give_tensorflows_results(form, parameters):
    for picture in RANDOM[:3]:
        passes = (f"mark-for-compilation:{parameters}", "encapsulate-clusters", form)
        result = pictures.run(picture, *passes)
        assert result.report.clusters
        original = pictures.graph(picture).SerializeToString()
        graphs.assert_same_run(result, original, ["out:0"], {"x:0": [[0.1, -0.2], [0.3, 0.4]]})


@pytest.mark.parametrize("form", ["launch", "lazy"])
@pytest.mark.parametrize("before", [(), ("expand", "forward-handles", "guards")])
def test_a_marked_step_checks_updates_and_keeps_nan_as_tensorflow_does(form, before):
    picture = """
        x = Placeholder(float32[2]); i = Placeholder(int32[2]); zero = Const(0)
        v = VarHandleOp(float32[2]); twin = VarHandleOp(float32[2]) shared_name=v
        same = Identity(v); ones = Const([1.0, 1.0]); init = AssignVariableOp(v, ones)
        old = ReadVariableOp(same); picked = GatherV2(old, i, zero); neg = Neg(picked)
        step = AssignAddVariableOp(v, neg); new = ReadVariableOp(twin, ^step)
        sum = AddV2(new, old); out = Maximum(sum, x); peek = ReadVariableOp(v)
    """
    passes = (*before, "mark-for-compilation:min_size=1", "encapsulate-clusters", form)
    result = pictures.run(picture, *passes, fetches=("out", "peek"), keep=("init",))
    assert result.report.clusters
    with graphs.session(result.graph) as run:
        run("init")
        with pytest.raises(tf.errors.InvalidArgumentError):
            run("out:0", {"x:0": [0, 0], "i:0": [0, 2]})
        np.testing.assert_equal(run("peek:0"), [1, 1])
        np.testing.assert_equal(run("out:0", {"x:0": [np.nan, 0], "i:0": [0, 1]}), [np.nan, 1])
        np.testing.assert_equal(run("peek:0"), [0, 0])


@pytest.mark.parametrize("passes", [(), ("mark-for-compilation", "encapsulate-clusters", "lazy")])
def test_nested_loops_stay_functional_behind_a_lazy_fallback(passes):
    def twice(step, start):
        return tf.while_loop(lambda i, _: i < 2, lambda i, each: (i + 1, step(each)), [0, start])[1]

    def build():
        x = graphs.v1.placeholder(tf.float32, [2], name="x")
        tf.identity(twice(lambda each: twice(tf.square, each) + 1, x), name="y")

    graph = graphs.graph_of(build)
    result = graphs.rewritten(graph, fetches=("y",), form="lazy", passes=passes)
    assert len(result.report.clusters) == 1
    graphs.assert_same_run(result, graph, ["y:0"], {"x:0": [0.5, 1]})
