"""What the `lazy` and `functions` forms make of a compiled call."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from tests.passes import pictures
from tests.passes.pictures import lines, nodes
from tests.support.graphs import session

FUNCTION = """
def f(shape: int32, a: float32, v: resource) -> (sum, shaped)
    read = ReadVariableOp(v); sum = AddV2(a, read); shaped = Reshape(a, shape)
k = Placeholder(int32[1]); x = Placeholder(float32[2]); v = VarHandleOp(); before = NoOp()
"""
MARKS = {
    "_XlaCompiledKernel": "true",
    "_XlaNumConstantArgs": 1,
    "_XlaNumResourceArgs": 1,
    "_XlaHasReferenceVars": "false",
}


def called(after, step="lazy", device="", fetches=(), **changed):
    marks = " ".join(f"{key}={each}" for key, each in (MARKS | changed).items() if each is not None)
    picture = f"{FUNCTION}c = f(k, x, v, ^before) {marks} {device}\n{after}"
    return pictures.run(picture, step, fetches=fetches)


def scoped(result, *shown):
    return {line.replace("c_1/", "") for line in nodes(result, *shown) if "c_1/" in line}


@pytest.mark.parametrize(
    ("step", "device"), [("lazy", "@/device:XLA_CPU:0"), ("lazy:strict=true", "")]
)
def test_the_strict_variant_only_compiles_and_runs(step, device):
    result = called("next = NoOp(^c); y = Neg(c:1)", step, device)
    assert scoped(result, "must_compile") == lines("""
        xla_compile = _XlaCompile(k, x, v, ^before) must_compile=true
        xla_run = _XlaRun(x, v, xla_compile)
        next = NoOp(^xla_run); y = Neg(xla_run:1)
    """)


def test_the_lazy_variant_merges_what_is_read_and_what_is_waited_for():
    result = called("write = AssignVariableOp(v, c); next = NoOp(^c)")
    assert scoped(result, "must_compile", "_XlaHasReferenceVars") == lines("""
        xla_compile = _XlaCompile(k, x, v, ^before) must_compile=false _XlaHasReferenceVars=false
        predicated_compilation_key = Switch(xla_compile, xla_compile:1)
        xla_run = _XlaRun(x, v, predicated_compilation_key:1)
        data_as_ctrl_1 = Identity(predicated_compilation_key)
        int32_id_n = IdentityN(k, ^data_as_ctrl_1)
        stateful_partitioned_call = StatefulPartitionedCall(int32_id_n, x, v, ^data_as_ctrl_1)
        merge_oidx_0 = _XlaMerge(stateful_partitioned_call, xla_run)
        write = AssignVariableOp(v, merge_oidx_0)
        ctrl_as_data = Const(^stateful_partitioned_call); ctrl_as_data_1 = Const(^xla_run)
        ctrl_merge = Merge(ctrl_as_data, ctrl_as_data_1); data_as_ctrl = Identity(ctrl_merge)
        next = NoOp(^data_as_ctrl)
    """)


def test_a_call_with_no_successor_has_no_merge():
    picture = f"{FUNCTION}def main(k: int32, x: float32, v: resource) -> (x)\n    c = f(k, x, v) "
    marks = " ".join(f"{key}={each}" for key, each in MARKS.items())
    result = pictures.run(picture + marks, "lazy", function="main")
    assert [each.op for each in pictures.definition(result, "main").node_def] == [
        *("_XlaCompile", "Switch", "_XlaRun", "Identity", "IdentityN", "StatefulPartitionedCall")
    ]


def test_a_fetched_call_keeps_its_name():
    assert "c = IdentityN(merge_oidx_0, merge_oidx_1)" in scoped(called("", fetches=("c:1",)))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"_XlaNumConstantArgs": 100, "_XlaNumResourceArgs": 100}, "100 cannot be constants"),
        ({"_XlaNumConstantArgs": -1}, "-1 cannot be constants"),
        ({"_XlaNumResourceArgs": None}, "lacks _XlaNumConstantArgs or _XlaNumResourceArgs"),
        ({"_XlaNumResourceArgs": 2}, "not all resources"),
        ({"_XlaHasReferenceVars": None}, "lacks _XlaHasReferenceVars"),
    ],
)
def test_bad_marks_are_refused(changed, message):
    with pytest.raises(InvalidInput, match=message):
        called("y = Neg(c)", **changed)


def test_debugging_ops_surround_the_compiled_path():
    after = "one = Const([1.0, 1.0]); set = AssignVariableOp(v, one); y = Neg(c)"
    result = called(after, "lazy:check-inputs=true,check-outputs=true,print=true")
    assert scoped(result) >= lines("""
        check_input_0 = CheckNumerics(x); xla_run = _XlaRun(check_input_0, v, predicated_compilation_key:1)
        print_0 = Print(xla_run, xla_run); check_output_0 = CheckNumerics(print_0)
        merge_oidx_0 = _XlaMerge(stateful_partitioned_call, check_output_0)
    """)  # noqa: E501
    with session(result.graph) as run:
        run("set")
        assert list(run("y:0", {"k:0": [2], "x:0": [1, 2]})) == [-2, -3]
        with pytest.raises(tf.errors.InvalidArgumentError, match="The input 0 of c"):
            run("y:0", {"k:0": [2], "x:0": [1, np.nan]})


def test_the_functions_form_leaves_no_trace_of_xla():
    result = called("y = Neg(c) _XlaCompile=false _xla_outside_compilation=a", "functions")
    assert "c = StatefulPartitionedCall(k, x, v, ^before)" in nodes(result)
    assert b"xla" not in result.graph.lower()


def test_a_cluster_is_still_reported_when_a_later_pass_edits_its_function():
    picture = "v = VarHandleOp(); x = Placeholder(); n = Neg(x); set = AssignAddVariableOp(v, n)"
    passes = ("expand", "forward-handles", "guards", "cluster", "functions", "cluster")
    report = pictures.run(picture, *passes).report
    assert [each.kind for each in report.clusters[0].arguments] == ["argument", "resource"]


@pytest.mark.parametrize("form", ["lazy", "functions"])
def test_the_report_and_the_programs_are_those_of_the_launch_form(form):
    picture = "x = Placeholder(float32[2]); a = Exp(x); b = Neg(a) _XlaCompile=false; y = Sin(b)"
    launch, other = (
        pictures.run(picture, form=each, targets=("cpu",)) for each in ("launch", form)
    )
    assert other.programs == launch.programs
    assert [each.name for each in other.report.clusters] == ["cluster_0", "cluster_1"]
    assert {each.function for each in other.report.clusters} == pictures.functions(other)
    assert other.report.host_ops == launch.report.host_ops
