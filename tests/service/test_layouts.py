import grpc
import numpy as np
import pytest

from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.report_pb2 import Stack
from tests.service.graphs import FLOAT, node, unique
from tests.support.executables import CpuExecutable

COMPILES = "graphkiln_xla_compiles_total"
TASKS = "graphkiln_task_seconds_count"
DTYPE = 'attr { key: "dtype" value { type: DT_FLOAT } }'
VARIABLES = "abcd"


def step():
    """Returns x * a * b * c * d, adds that to `a`, and adds x to `c`."""
    nodes, value = "", "x"
    for name in VARIABLES:
        nodes += node(f"read_{name}", "ReadVariableOp", name, attrs=DTYPE)
        nodes += node(f"times_{name}", "Mul", value, f"read_{name}:value:0", attrs=FLOAT)
        value = f"times_{name}:z:0"
    nodes += node("add_a", "AssignAddVariableOp", "a", value, attrs=DTYPE)
    nodes += node("add_c", "AssignAddVariableOp", "c", "x", "^read_c", attrs=DTYPE)
    handles = " ".join(f'input_arg {{ name: "{name}" type: DT_RESOURCE }}' for name in VARIABLES)
    return f"""
        signature {{
          name: "step" input_arg {{ name: "x" type: DT_FLOAT }} {handles}
          output_arg {{ name: "y" type: DT_FLOAT }}
          is_stateful: true control_output: "add_a" control_output: "add_c"
        }}
        {nodes.replace("node {", "node_def {")}
        ret {{ key: "y" value: "{value}" }}
        control_ret {{ key: "add_a" value: "add_a" }} control_ret {{ key: "add_c" value: "add_c" }}
    """.encode()


def compile_step(server, content, size, layout):
    options = pb.CompileOptions(
        input_format="function_def", policy="all", args=specs(size), layout=layout
    )
    return server.stub.Compile(pb.CompileRequest(content=content, options=options)).compilation


def specs(size):
    return [f"float32[{size}]", *[f"resource:float32[{size}]"] * len(VARIABLES)]


def digest(result, kind):
    assert not result.failures
    (found,) = [each.digest for each in result.artifacts if each.kind == kind]
    return found


def assert_runs_one_step(server, result, cluster, stacks, size):
    before = dict(zip("xabcd", np.random.default_rng(0).random((5, size), np.float32), strict=True))
    y = np.prod(list(before.values()), axis=0)
    after = before | {"a": before["a"] + y, "c": before["c"] + before["x"]}

    def stacked(values, stack):
        rows = [values[cluster.arguments[each].name.split(":")[0]] for each in stack.arguments]
        return np.stack(rows) if len(rows) > 1 else rows[0]

    run = CpuExecutable(server.rest.get(f"/v1/blobs/{digest(result, 'executable')}").content)
    outputs = run(before["x"], *(stacked(before, stack) for stack in stacks))
    expected = [y, *(stacked(after, stack) for stack in stacks if stack.updated)]
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, strict=True)


@pytest.fixture(scope="module")
def compiled(server):
    return compile_step(server, step(), 3, "stacked")


def specialize(server, compiled, stacks, layout="stacked"):
    request = pb.SpecializeRequest(
        function_digest=digest(compiled, "function"), specs=specs(5), layout=layout, stacks=stacks
    )
    return server.stub.Specialize(request)


def test_a_stacked_executable_takes_and_returns_the_stacks_of_the_report(server, compiled):
    (cluster,) = compiled.report.clusters
    assert sorted((len(each.arguments), each.updated) for each in cluster.stacks) == [
        (2, False),
        (2, True),
    ]
    assert_runs_one_step(server, compiled, cluster, cluster.stacks, 3)


def test_another_layout_costs_a_compile_and_no_rewrite(server):
    content = unique(step())
    plain = compile_step(server, content, 4, "")
    rewrites, compiles = server.metric(TASKS, kind="rewrite"), server.metric(COMPILES)
    stacked = compile_step(server, content, 4, "stacked")
    assert digest(stacked, "executable") != digest(plain, "executable")
    assert server.metric(TASKS, kind="rewrite") == rewrites
    assert server.metric(COMPILES) == compiles + 1
    over_rest = server.compile(
        content, input_format="function_def", policy="all", arg=specs(4), layout="stacked"
    )
    assert (over_rest["id"], over_rest["cached"]) == (stacked.id, True)


@pytest.mark.parametrize("donated", [False, True])
@pytest.mark.parametrize("groups", [[[4, 2, 3, 1]], [[1], [2], [3], [4]]])
def test_a_client_may_choose_the_stacks_and_unwritten_rows_come_back(
    server, compiled, groups, donated
):
    stacks = [Stack(arguments=group, updated=True, donated=donated) for group in groups]
    result = specialize(server, compiled, stacks)
    assert_runs_one_step(server, result, compiled.report.clusters[0], stacks, 5)


@pytest.mark.parametrize(
    ("layout", "stacks", "message"),
    [
        ("stacked", [], "each of the cluster's variables once"),
        ("stacked", [Stack(arguments=[0, 1, 2, 3, 4])], "no other argument"),
        ("stacked", [Stack(arguments=[1, 2, 3, 4, 4])], "once"),
        ("stacked", [Stack(arguments=[1, 2, 3, -1])], "once"),
        ("stacked", [Stack(arguments=[1, 2, 3, 4], updated=True), Stack()], "Stack 1 needs"),
        ("stacked", [Stack(arguments=[1, 2, 3, 4], donated=True)], "is donated"),
        ("stacked", [Stack(arguments=[1, 2, 3, 4])], "writes to stack 0"),
        ("", [Stack(arguments=[1, 2, 3, 4])], "need the layout"),
        ("stack", [], "Did you mean 'stacked'"),
    ],
)
def test_wrong_stacks_are_refused(server, compiled, layout, stacks, message):
    with pytest.raises(grpc.RpcError, match=message) as raised:
        specialize(server, compiled, stacks, layout)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
