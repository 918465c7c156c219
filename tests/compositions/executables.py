"""Runs a rewritten function with a jaxlib executable in place of each XlaLaunch."""

import numpy as np
import tensorflow as tf

from graphkiln.compiler.xla import compile_executable
from graphkiln.lowering import specialize
from graphkiln.tf_bridge.lowering import LoweringError
from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs, specs
from graphkiln_client._runtime.function_defs import Writer, output
from graphkiln_client.v1 import report_pb2
from tests.support.executables import CpuExecutable
from tests.support.functions import load_function


def load_with_executables(rewritten):
    """Returns a callable on flat tensors."""
    graph = tf.compat.v1.GraphDef.FromString(rewritten.graph)
    functions = {each.signature.name: each for each in graph.library.function}
    callbacks = []
    for cluster, program in zip(rewritten.report.clusters, rewritten.programs, strict=True):
        callbacks.append(_callback(cluster, program))
        caller = functions[cluster.caller]
        node = next(each for each in caller.node_def if each.name == cluster.name)
        stand_in = graph.library.function.add()
        stand_in.CopyFrom(_stand_in(cluster, callbacks[-1]))
        function_defs.rename_results(caller, {node.name})
        function_defs.become_call(node, stand_in)
        function_defs.make_effect(caller, node.name)
    call = load_function(graph.SerializeToString(), rewritten.report.function)
    return lambda inputs, _kept=callbacks: call(inputs)


def _callback(cluster, program):
    """Takes each argument's value, and returns the results and then every variable."""

    def run(*given):
        lowered = program.lowered if cluster.fixed_inputs else _specialized(cluster, program, given)
        executable = CpuExecutable(compile_executable(lowered.stablehlo, "cpu"))
        binding = lowered.binding
        values = executable(*(np.asarray(given[slot.index]) for slot in binding.parameters))
        updated = {
            s.index: v for s, v in zip(binding.outputs, values, strict=True) if s.kind == "variable"
        }
        variables = [i for i, each in enumerate(cluster.arguments) if each.kind == "resource"]
        return [*values[: len(cluster.results)], *(updated.get(i, given[i]) for i in variables)]

    return run


def _specialized(cluster, program, given):
    texts, constants = [], []
    for argument, value in zip(cluster.arguments, map(np.asarray, given), strict=True):
        text = specs.spec(tf.as_dtype(value.dtype), value.shape)
        texts.append(specs.VARIABLE + text if argument.kind == "resource" else text)
        if argument.kind == "constant":
            constants.append(report_pb2.ConstantValue(spec=text, content=value.tobytes()))
    try:
        return specialize(program.function, texts, constants)
    except LoweringError as error:
        raise ValueError(str(error)) from None  # PyFunc makes it an InvalidArgumentError.


def _stand_in(cluster, callback):
    def dtype_of(each):
        return tf.as_dtype(each.spec.removeprefix(specs.VARIABLE).partition("[")[0])

    held = [(dtype_of(each), each.kind == "resource") for each in cluster.arguments]
    results = list(map(dtype_of, cluster.results))
    taken = [tf.resource if is_variable else dtype for dtype, is_variable in held]
    function, args = function_defs.declared(taken, results)
    writer = Writer(function)
    variables = [(arg, dtype) for arg, (dtype, yes) in zip(args, held, strict=True) if yes]
    reads = {arg: writer.op("ReadVariableOp", [arg], dtype=dtype) for arg, dtype in variables}
    call = writer.node(
        "PyFunc",
        [reads.get(arg, arg) for arg in args],
        token=_compat.token_for(callback),
        Tin=[dtype for dtype, _ in held],
        Tout=[*results, *(dtype for _, dtype in variables)],
    )
    writer.returns(output(call, index) for index in range(len(results)))
    for index, (arg, dtype) in enumerate(variables, len(results)):
        assignment = writer.node("AssignVariableOp", [arg, output(call, index)], dtype=dtype)
        function_defs.make_effect(function, assignment.name)
    function_defs.add({}, function, "stand_in")
    return function
