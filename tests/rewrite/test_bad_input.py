import pytest
from google.protobuf import text_format

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.options import Options
from graphkiln.rewrite import rewrite

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
X = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"


def neg(name, source):
    return f"node {{ name: '{name}' op: 'Neg' input: '{source}' {FLOAT} }}"


def function(name, *callees):
    calls = "".join(
        f"node_def {{ name: 'c{i}' op: '{callee}' input: 'a' }}" for i, callee in enumerate(callees)
    )
    return f"""function {{ {calls} ret {{ key: 'r' value: 'a' }} signature {{ name: '{name}'
        input_arg {{ name: 'a' type: DT_FLOAT }} output_arg {{ name: 'r' type: DT_FLOAT }} }} }}"""


def calling(name, *functions):
    return (
        f"{X} node {{ name: 'call' op: '{name}' input: 'x' }} library {{ {' '.join(functions)} }}"
    )


def binary(text):
    return text_format.Parse(text, protos.GraphDef()).SerializeToString()


BAD = {
    "empty": (b"", {}, "empty"),
    "garbage": (bytes(range(255, 0, -1)), {}, "not a GraphDef"),
    "prose": ("hello, world", {}, "not a GraphDef.*1:1"),
    "truncated": (binary(X + neg("y", "x"))[:-4], {}, "truncated"),
    "dangling input": (X + neg("y", "z"), {}, "'y'.*'z', which does not exist"),
    "dangling control": (X + neg("y", "x' input: '^gone"), {}, "'y'.*'gone'"),
    "missing output": (X + neg("y", "x:1"), {}, "'y'.*'x:1'.*1 outputs"),
    "too many inputs": (X + neg("y", "x' input: 'x"), {}, "'y'.*needs 1 inputs and has 2"),
    "duplicate name": (X + X, {}, "Two nodes are named 'x'"),
    "cycle": (neg("a", "b") + neg("b", "a"), {}, "cycle: '.' -> '.' -> '.'"),
    "missing attribute": (X + "node { name: 'y' op: 'Neg' input: 'x' }", {}, "'y'.*attribute 'T'"),
    "wrong attribute": (X + neg("y", "x").replace("type: DT_FLOAT", "i: 1"), {}, "'y'.*of type"),
    "wrong dtype": (
        X + neg("y", "x").replace("DT_FLOAT", "DT_INT32"),
        {},
        "'y'.*must be int32, but 'x:0' is float32",
    ),
    "unsupported dtype": (X + neg("y", "x").replace("DT_FLOAT", "DT_STRING"), {}, "'y'.*string"),
    "missing function": (calling("my_fn", function("my_fun")), {}, "'call'.*'my_fn'.*'my_fun'"),
    "endless index of an argument": (
        calling("f", function("f").replace("value: 'a'", f"value: 'a:{'1' * 5000}'")),
        {},
        "which is no output",
    ),
    "endless index of a result": (
        calling(
            "f",
            function("f", "g").replace("value: 'a'", f"value: 'c0:r:{'1' * 5000}'"),
            function("g"),
        ),
        {},
        "which is no output",
    ),
    "recursion": (
        calling("f", function("f", "g"), function("g", "f")),
        {},
        "recursive: 'f' -> 'g' -> 'f'",
    ),
    "deep nesting": (
        calling("f0", *(function(f"f{i}", f"f{i + 1}") for i in range(999)), function("f999")),
        {},
        "nest more than 64 deep",
    ),
    "exponential calls": (
        calling("f0", *(function(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(40)), function("f40")),
        {},
        "more than 2,000,000 nodes",
    ),
    "unknown fetch": (X + neg("logits", "x"), {"fetches": ("logit",)}, "Did you mean 'logits'"),
    "unknown feed": (X, {"feeds": ("y",)}, "feed 'y' names no node"),
    "feed dtype": (X, {"feeds": ("x=int32[2]",)}, "'x:0' is float32, not int32"),
    "wrong format": (binary(X), {"input_format": "saved_model"}, "input format to graph_def"),
    "unknown function": (calling("fn", function("fn")), {"function": "fm"}, "no function 'fm'"),
    "too few specs": (
        calling("f", function("f")),
        {"function": "f", "args": ("float32[]", "float32[]")},
        "1 arguments.*2 specs",
    ),
    "spec dtype": (
        calling("f", function("f")),
        {"function": "f", "args": ("int32[]",)},
        "Argument 0, 'a', is float32",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_with_its_cause(name):
    data, options, message = BAD[name]
    with pytest.raises(InvalidInput, match=message):
        rewrite(data if isinstance(data, bytes) else data.encode(), Options(**options))


def test_the_deepest_allowed_nesting_is_accepted():
    functions = [function(f"f{i}", f"f{i + 1}") for i in range(63)]
    result = rewrite(calling("f0", *functions, function("f63")).encode(), Options())
    assert list(result.report.fetches) == ["call:0"]


def test_a_huge_declared_constant_is_never_built():
    huge = """node { name: 'c' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }
        attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 1
        tensor_shape { dim { size: 1000000 } dim { size: 1000000 } } } } } }"""
    result = rewrite((huge + neg("y", "c")).encode(), Options(policy="all"))
    assert [each.spec for each in result.report.clusters[0].arguments] == [
        "float32[1000000,1000000]"
    ]
