"""No request makes the service touch a file, open a connection or run Python."""

import contextlib
import sys
from dataclasses import replace

import pytest
import tensorflow as tf

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.inspection.function import inspect_function
from graphkiln.ir import protos
from graphkiln.ir.serde.node_lists import add_node
from graphkiln.lowering import specialize
from graphkiln.ops.registry import LOWERED
from graphkiln.options import Options
from graphkiln.pass_list import FORMS
from graphkiln.rewrite import rewrite
from graphkiln.specs import Spec
from graphkiln.tf_bridge import definitions, evaluation, lowering, mlir
from tests.fuzz.effects import EFFECTS, Tripwires, graph_with
from tests.fuzz.uploads import FUNCTION, GRAPH, blob, like_a_cluster
from tests.service.graphs import layer, node, placeholder
from tests.support.graphs import reasons, v1

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Files are watched with inotify.")

NOT_LOWERED = "is not one that the service lowers|not a plain tensor"


@pytest.fixture
def wires(tmp_path, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    with contextlib.closing(Tripwires(tmp_path)) as made:
        yield made


def marked(graph_def, **marks):
    copy = protos.GraphDef.FromString(graph_def)
    for each in copy.node:
        for name, value in marks.items() if each.op != "Placeholder" else ():
            each.attr[name].s = value
    return copy.SerializeToString()


def in_a_branch(function):
    outer = protos.FunctionDef(ret={"y": "choice:output:0"})
    outer.signature.name = "outer"
    outer.signature.input_arg.add(name="x", type=dtypes.FLOAT32)
    outer.signature.output_arg.add(name="y", type=dtypes.FLOAT32)
    fields = dict.fromkeys(("then_branch", "else_branch"), ("func", function.signature.name))
    fields |= dict.fromkeys(("Tin", "Tout"), ("list(type)", [dtypes.FLOAT32]))
    add_node(outer.node_def, "choice", "If", ["x", "x"], fields | {"Tcond": ("type", 1)})
    return [function, outer]


@pytest.mark.parametrize("op", EFFECTS)
def test_no_entry_point_runs_the_op(op, wires):
    # The graph keeps its callbacks registered for as long as it lives.
    graph = graph_with(op, wires)
    data = graph.as_graph_def().SerializeToString()
    (name,) = (each.name for each in graph.get_operations() if each.type == op)
    wires.tripped()

    for form in FORMS:
        result = rewrite(data, replace(GRAPH, form=form))
        assert op.encode() in result.graph
    assert name in reasons(rewrite(data, GRAPH))
    rewrite(marked(data, _XlaCluster=b"a"), GRAPH)
    for passes in (("encapsulate-clusters", "launch"), ("encapsulate-clusters", "mark-outside")):
        result = rewrite(marked(data, _XlaCluster=b"a"), replace(GRAPH, passes=passes))
        assert [each.lowered for each in result.programs] == [None]

    function = like_a_cluster(data)
    for functions in ([function], in_a_branch(function)):
        library, specs = blob(*functions), [Spec.parse("float32[2]")]
        with pytest.raises(InvalidInput, match=NOT_LOWERED):
            specialize(library, FUNCTION.args, [])
        for door in (lowering.to_stablehlo, mlir.to_tf_dialect):
            with pytest.raises(InvalidInput, match=NOT_LOWERED):
                door(library, specs)
        with pytest.raises(InvalidInput, match="cannot compile whole"):
            inspect_function(library, FUNCTION, stages=["tf_mlir", "stablehlo"])
    function.attr["_XlaMustCompile"].b = True
    assert op.encode() in rewrite(blob(function), FUNCTION).graph
    assert wires.tripped() == set()

    with v1.Session(graph=graph) as plain, contextlib.suppress(tf.errors.UnimplementedError):
        plain.run("y:0", {"x:0": [1, 2]})
    assert wires.tripped() == {EFFECTS[op][0]}


def test_tensorflow_would_read_the_file_while_lowering(wires, monkeypatch):
    data = graph_with("ImmutableConst", wires).as_graph_def().SerializeToString()
    library = blob(like_a_cluster(data))
    wires.tripped()
    monkeypatch.setattr(lowering, "objections", lambda library: ())
    with contextlib.suppress(InvalidInput):
        lowering.to_stablehlo(library, [Spec.parse("float32[2]")])
    assert wires.tripped() == {"file"}


def embedding(op, wires):
    """The module's error is placed in the watched file, which MLIR opens to quote the line."""
    module = f'"stablehlo.abs"() : () -> () loc("{wires.file}":1:1)'
    float32, shape = [dtypes.FLOAT32], (2,)
    fields = {
        "XlaCallModule": {
            **dict.fromkeys(("Tin", "Tout"), ("list(type)", float32)),
            **{"module": ("string", module), "version": ("int", 9)},
            **{"Sout": ("list(shape)", [shape]), "platforms": ("list(string)", [b"CPU"])},
        },
        "XlaCustomCall": {
            **{"target_name": ("string", "xla_python_cpu_callback"), "shape": ("shape", shape)},
            **{"backend_config": ("string", ""), "dtype": ("type", dtypes.FLOAT32)},
            "T": ("list(type)", float32),
        },
    }
    graph = protos.GraphDef.FromString(rewrite(placeholder("x", 2).encode(), Options()).graph)
    add_node(graph.node, "y", op, ["x"], fields[op])
    return graph.SerializeToString()


@pytest.mark.parametrize("op", ["XlaCallModule", "XlaCustomCall"])
def test_embedded_programs_are_not_lowered(op, wires):
    data = embedding(op, wires)
    wires.tripped()
    assert reasons(rewrite(data, GRAPH))["y"] == "no_kernel"
    with pytest.raises(InvalidInput, match=NOT_LOWERED):
        specialize(blob(like_a_cluster(data)), FUNCTION.args, [])
    assert wires.tripped() == set()


def test_tensorflow_would_open_a_file_that_a_module_names(wires, monkeypatch):
    function = like_a_cluster(embedding("XlaCallModule", wires))
    wires.tripped()
    monkeypatch.setattr(lowering, "objections", lambda library: ())
    with pytest.raises(InvalidInput):
        lowering.to_stablehlo(blob(function), [Spec.parse("float32[2]")])
    assert wires.tripped() == {"file"}


def _private(function):
    function.node_def[0].attr["_kernel"].s = b"other"


def _placed(function):
    function.node_def[0].device = "/job:other"


def _recursive(function):
    function.node_def[0].attr["f"].func.name = function.signature.name


def _marked(function):
    function.attr["_noinline"].b = True


@pytest.mark.parametrize(
    ("change", "cause"),
    [(_private, "private"), (_placed, "device"), (_recursive, "no earlier"), (_marked, "attrib")],
)
def test_an_uploaded_cluster_holds_nothing_but_its_ops(change, cause):
    (program,) = rewrite(layer(2), GRAPH).programs
    specs = ["float32[2,2]"] * 2
    assert specialize(program.function, specs, []) == program.lowered
    (function,) = protos.FunctionDefLibrary.FromString(program.function).function
    change(function)
    with pytest.raises(InvalidInput, match=cause):
        specialize(blob(function), specs, [])


def test_an_uploaded_branch_cannot_take_the_name_of_another():
    def branch(op):
        data = (placeholder("x", 2) + node("y", op, "x")).encode()
        return like_a_cluster(data)

    impostor = branch("Sin")
    impostor.signature.name = branch("Cos").signature.name
    with pytest.raises(InvalidInput, match="not named after its contents"):
        specialize(blob(*in_a_branch(impostor)), FUNCTION.args, [])


def test_each_xla_kernel_is_allowed_or_left_out_for_a_reason():
    kernels, registry = set(definitions.xla_kernels()), definitions.op_registry()
    assert evaluation.EVALUATED <= LOWERED <= kernels
    assert kernels - LOWERED - registry.take_functions == {
        *("XlaCustomCall", "XlaCustomCallV2", "XlaSend", "XlaRecv"),
        *("_Arg", "_Retval", "_XlaAotOnlyVarHandleOp"),
    }
