"""A few bytes can ask for a great deal. Each such request is refused, or costs little."""

import pytest
import tensorflow as tf

from graphkiln.compiler.gpus import GPUS, read_card
from graphkiln.errors import InvalidInput
from graphkiln.inspection.function import inspect_function
from graphkiln.lowering import specialize
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.fuzz.texts import attr, constant
from tests.fuzz.uploads import FUNCTION, blob, like_a_cluster
from tests.rewrite.test_bad_input import calling, function
from tests.service.graphs import FLOAT, layer, node, placeholder
from tests.support.graphs import graph_of, members, reasons, rewritten, v1


def unpack(name, count):
    return node(name, "Unpack", "x", attrs=FLOAT + attr("num", f"i: {count}"))


def doubling(levels, leaf):
    chain = (function(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(levels))
    last = function(f"f{levels}").replace("ret {", leaf.replace("node {", "node_def {") + "ret {")
    return calling("f0", *chain, last)


X = placeholder("x", 2)
GENERIC = """library { function { signature { name: 'f' attr { name: 'g' type: 'func' } }
    node_def { name: 'c' op: 'PartitionedCall' attr { key: 'f' value { placeholder: 'g' } }
    attr { key: 'Tin' value { list {} } } attr { key: 'Tout' value { list {} } } } }
    function { signature { name: 'h' } } }"""
REFUSED = {
    "constant": (constant("c", 2**40, 2**40), r"'value' has more than 2\^48 elements"),
    "empty constant": (constant("c", 0, 2**62, 2**62), r"2\^48 elements"),
    "negative constant": (constant("c", -5), "unknown size"),
    "placeholder": (placeholder("x", 2**49), r"2\^48 elements"),
    "rank": (placeholder("x", *[1] * 255), "more than 254 dimensions"),
    "long list": (X + unpack("u", 2**40), "a list has at most 100,000"),
    "many lists": (X + "".join(unpack(f"u{i}", 100_000) for i in range(21)), "2,000,000 tensors"),
    "far outputs": (
        "".join(node(f"u{i}", "Unknown", f"u{i + 1}:999999") for i in range(3)) + node("u3", "U"),
        "2,000,000 tensors",
    ),
    "copied bytes": (
        doubling(15, node("n", "NoOp", attrs=attr("_a", f"s: '{'a' * 10**5}'"))),
        "GiB",
    ),
    "copied names": (doubling(15, "").replace("'call'", repr("c" * 10**5)), "2 GiB"),
    "generic call": (node("c", "f", attrs=attr("g", "func { name: 'h' }")) + GENERIC, "generic"),
    "nested text": (
        node("n", "NoOp", attrs="attr { key: 'a' value { func { " * 500 + "} } }" * 500),
        "too deep",
    ),
    "nested JSON": ('{"node":' + "[" * 100_000, "not a GraphDef"),
    "nameless attribute": (X + node("y", "Neg", "x", attrs=FLOAT + attr("", "i: 1")), "no name"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_passes_a_limit_is_refused(name):
    text, cause = REFUSED[name]
    with pytest.raises(InvalidInput, match=cause):
        rewrite(text.encode(), Options())


def test_specs_have_the_same_limit_everywhere():
    spec = f"float32[{2**40},{2**40}]"
    data = (placeholder("x", -1, -1) + node("y", "Neg", "x")).encode()
    library = blob(like_a_cluster(data))
    for send in (
        lambda: rewrite(data, Options(feeds=(f"x={spec}",))),
        lambda: specialize(library, [spec], []),
        lambda: inspect_function(library, Options("function_library", args=(spec,))),
    ):
        with pytest.raises(InvalidInput, match=r"2\^48 elements"):
            send()


def _reshaped_by(make_huge):
    def build():
        x = v1.placeholder(tf.float32, [2], "x")
        tf.raw_ops.Reshape(tensor=x, shape=[tf.reduce_min(make_huge())], name="y")

    return graph_of(build)


@pytest.mark.parametrize(
    "make_huge",
    [
        lambda: tf.raw_ops.Fill(dims=[2**23], value=2),
        lambda: tf.raw_ops.Range(start=2, limit=2**23, delta=1),
        lambda: tf.raw_ops.Tile(input=[2], multiples=[2**23]),
    ],
)
def test_no_huge_tensor_is_computed_for_a_constant(make_huge):
    graph_def = _reshaped_by(make_huge)
    assert reasons(rewritten(graph_def, semantics="xla"))["y"] == "lowering_failed"
    library = blob(like_a_cluster(graph_def.SerializeToString()))
    with pytest.raises(InvalidInput, match=r"over 2\^22 elements"):
        specialize(library, FUNCTION.args, [])
    assert "over 2^22 elements" in inspect_function(library, FUNCTION).answer.refusals[0].reason


def test_a_huge_declared_constant_is_not_lowered():
    data = (X + constant("c", 2**39, 2) + node("y", "AddV2", "x", "c")).encode()
    library = blob(like_a_cluster(data))
    with pytest.raises(InvalidInput, match=r"2\^26 elements more than they hold"):
        specialize(library, FUNCTION.args, [])


def test_a_large_model_compiles_whole():
    def build():
        table = v1.get_variable("table", [2**15, 2**14], initializer=v1.zeros_initializer)
        step = tf.fill(tf.shape(table), v1.placeholder(tf.float32, [], "x"), "step")
        table.assign_add(tf.add(step, tf.zeros(table.shape), "sum"), name="y")

    result = rewritten(graph_of(build), fetches=("y",))
    assert members(result)[0] >= {"step", "sum", "y"}
    assert result.programs[0].lowered


def test_a_list_of_passes_cannot_grow_a_graph_without_end(monkeypatch):
    monkeypatch.setattr("graphkiln.passes.manager.ALLOWANCE", 0)
    once = ("expand", "forward-handles", "guards", "cluster", "lazy")
    rewrite(layer(2), Options(passes=once, targets=(), policy="all"))
    with pytest.raises(InvalidInput, match="has grown past"):
        rewrite(layer(2), Options(passes=once * 12, targets=(), policy="all"))


@pytest.mark.parametrize("warp", ["", "threads_per_warp: 0"])
def test_a_gpu_has_warps(warp):
    with pytest.raises(InvalidInput, match="threads_per_warp"):
        read_card(GPUS["cuda:sm_80"].target_config().replace("threads_per_warp: 32", warp))


def test_dumps_have_a_limit_together(monkeypatch):
    monkeypatch.setattr("graphkiln.rewrite.MAX_DUMPED_BYTES", 2000)
    rewrite(layer(2), Options(passes=("expand",), dump_passes=True))
    with pytest.raises(InvalidInput, match="The dumps pass"):
        rewrite(layer(2), Options(passes=("expand",) * 64, dump_passes=True))
