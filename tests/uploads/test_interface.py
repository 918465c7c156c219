"""A result tells a graph's inputs and outputs, and what to give for the executables it lacks."""

import pytest

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from graphkiln.service.shortfall import shortfall, wanted_specs
from tests.fuzz.texts import attr
from tests.service.graphs import FLOAT, counter_step, layer, node, placeholder
from tests.support import shared
from tests.uploads.files import GRAPH, MODEL, SIGNATURE, model


def report_of(data, targets=(), **options):
    return rewrite(data, Options(targets=targets, **options)).report


def rows(endpoints):
    return [(each.name, each.key, each.spec, each.needs_shape) for each in endpoints]


def test_a_model_tells_its_inputs_outputs_and_signatures():
    report = report_of(protos.serialize(model(serving_default=SIGNATURE, other=SIGNATURE)))
    assert rows(report.inputs) == [
        ("x:0", "rows", "float32[?,4]", True),
        ("w:0", "", "float32[4,4]", False),
    ]
    first = report.inputs[0]
    assert (first.dtype, first.shape, first.unknown_rank) == ("float32", [-1, 4], False)
    assert rows(report.outputs) == [("y:0", "scores", "float32[?,4]", False)]
    signatures = [(each.name, each.selected, each.inputs[0].key) for each in report.signatures]
    assert signatures == [("other", False, "rows"), ("serving_default", True, "rows")]


def test_a_signatures_keys_stand_for_their_tensors():
    by_key = report_of(MODEL, feeds=("rows=float32[2,4]",), fetches=("scores",))
    assert by_key == report_of(MODEL, feeds=("x=float32[2,4]",), fetches=("y",))
    assert by_key.outputs[0].spec == "float32[2,4]"


def test_a_nodes_name_goes_before_a_key():
    data = protos.serialize(model(s=SIGNATURE.replace("scores", "product")))
    assert report_of(data, fetches=("product",)).fetches == ["product:0"]


def test_a_key_of_several_signatures_needs_one_to_be_named():
    data = protos.serialize(model(a=SIGNATURE, b=SIGNATURE.replace("y:0", "active:0")))
    with pytest.raises(InvalidInput, match=r"several signatures.*'y:0', 'active:0'"):
        report_of(data, fetches=("scores",))
    assert report_of(data, fetches=("scores",), signature="b").fetches == ["active:0"]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (GRAPH, {"fetches": ("logits",)}, "Its outputs are 'y:0'."),
        (GRAPH, {"feeds": ("images",)}, "Its inputs are 'x:0', 'w:0'."),
        (MODEL, {"fetches": ("logits",)}, r"Its outputs are 'y:0' \(key 'scores'\)."),
        (MODEL, {"feeds": ("row",)}, r"Did you mean 'rows'.*'x:0' \(key 'rows'\), 'w:0'."),
        (MODEL, {"signature": "predict"}, "It has 'serving_default'."),
        (b"graph_def { %s }" % layer(2), {"signature": "predict"}, "nor any other"),
    ],
    ids=["fetch", "feed", "model's fetch", "model's feed", "signature", "no signatures"],
)
def test_an_unknown_name_lists_the_known_ones(data, options, words):
    with pytest.raises(InvalidInput, match=words):
        report_of(data, **options)


def test_a_functions_arguments_are_asked_for_in_order():
    report = report_of(counter_step(), args=("float32[?,2]", *["resource:float32[2,2]"] * 2))
    assert wanted_specs(report) == ["float32[?,2]", *["resource:float32[2,2]"] * 2]
    assert [each.needs_shape for each in report.inputs] == [True, False, False]
    assert rows(report.outputs) == [("y", "", "float32[?,2]", False)]
    assert "argument specs, in this order" in shortfall(report, [])


def test_an_iterators_batch_is_an_input_that_can_be_given():
    kinds = attr("output_types", "list { type: DT_FLOAT }") + attr(
        "output_shapes", "list { shape { dim { size: -1 } dim { size: 4 } } }"
    )
    source = node("iterator", "AnonymousIterator", attrs=kinds)
    source += node("x", "IteratorGetNext", "iterator", attrs=kinds)
    data = layer(4).replace(placeholder("x", 4, 4).encode(), source.encode())
    (wanted,) = wanted_specs(report_of(data))
    assert wanted == "x:0=float32[?,4]"
    assert report_of(data, ("cpu",), feeds=(wanted.replace("?", "2"),)).clusters[0].binding.key


def test_every_input_of_a_wide_cluster_is_asked_for_at_once():
    names = [f"x{index}" for index in range(12)]
    graph = "".join(placeholder(name, -1) for name in names)
    graph += node("y", "AddN", *names, attrs=FLOAT + attr("N", "i: 12"))
    assert len(wanted_specs(report_of(graph.encode(), policy="all"))) == 12


OPEN = placeholder("a", -1, -1) + placeholder("b", -1, -1) + placeholder("c", -1)
CLASH = ("a=float32[2,3]", "b=float32[4,5]", "c=float32[7]")


def test_sizes_that_do_not_fit_are_traced_to_their_feeds():
    graph = OPEN + node("t", "Tanh", "a") + node("y", "MatMul", "t", "b") + node("z", "Neg", "c")
    text = shortfall(report_of(graph.encode(), feeds=CLASH), [])
    assert text.startswith("Check the sizes of a:0=float32[2,3], b:0=float32[4,5]: with them, 'y'")
    assert "3 and 4" in text


def test_a_branch_for_other_shapes_is_no_conflict():
    graph = OPEN + node("flag", "Placeholder", attrs=attr("dtype", "type: DT_BOOL"))
    graph += node("s", "Switch", "a", "flag") + node("unfit", "MatMul", "s", "b")
    graph += node("y", "Merge", "unfit", "s:1", attrs=FLOAT + attr("N", "i: 2"))
    graph += node("unused", "Neg", "unfit")
    report = report_of(graph.encode(), feeds=CLASH)
    assert "invalid_shapes" in {each.code for each in report.host_ops}
    assert not report.shape_conflicts


def test_a_graph_with_no_cluster_says_why():
    small = placeholder("x", 2) + node("y", "Neg", "x")
    assert "policy `all`" in shortfall(report_of(small.encode()), [])
    text = placeholder("x", 2) + node("y", "AsString", "x")
    assert "'y' (AsString)" in shortfall(report_of(text.encode()), [])


def is_ready(cluster):
    return not cluster.missing_feeds and all(
        "[" in each.spec and "?" not in each.spec for each in cluster.arguments
    )


@pytest.mark.parametrize("entry", shared.corpus_entries())
def test_the_sizes_that_a_bare_corpus_file_asks_for_are_enough(entry):
    """It stops short of lowering, for which other tests of the corpus spend the time."""
    data = shared.corpus_bytes(entry)
    bare = report_of(data)
    assert bare.input_format == entry["format"].removesuffix("_text")
    sizes = {feed["name"]: feed["shape"] for feed in entry["feeds"]}
    feeds = [f"{e.name}={e.dtype}{sizes[e.name]}" for e in bare.inputs if e.needs_shape]
    filled = report_of(data, feeds=tuple(feeds)) if feeds else bare
    assert any(map(is_ready, filled.clusters)) == bool(bare.clusters)
    assert not filled.shape_conflicts
