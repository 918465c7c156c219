"""Runs many cases as one function: plainly, rewritten on TensorFlow, and compiled on jaxlib."""

import numpy as np
import tensorflow as tf

from graphkiln.compiler.xla import compile_executable
from graphkiln.lowering import specialize
from graphkiln.rewrite import rewrite
from graphkiln_client._function.request import spec as spec_of
from graphkiln_client.v1 import report_pb2
from tests.edge_values.case import Variable
from tests.support.executables import CpuExecutable
from tests.support.functions import call_inputs, function_request, load_function

_TOLERANCES = {
    "float16": (1e-2, 2e-3),
    "bfloat16": (4e-2, 2e-2),
    "float32": (1e-4, 1e-6),
    "complex64": (1e-4, 1e-5),
    "float64": (1e-9, 1e-12),
}


def fresh_arguments(case):
    return [
        tf.Variable(each.value) if isinstance(each, Variable) else tf.constant(each)
        for each in case.arguments()
    ]


class Batch:
    """An outcome lists, for each case, its results and then its variables; or is an error class."""

    def __init__(self, cases, open_shapes=False):
        self.cases = cases
        self._results = []

        def function(arguments):
            for index, (case, each) in enumerate(zip(cases, arguments, strict=True)):
                with tf.name_scope(f"case{index}"):
                    self._results.append(case.build(each))
            return self._results

        def traced(case, argument):
            if isinstance(argument, tf.Variable) or not open_shapes:
                return argument
            shape = None if case.op == "Rank" else [None] * argument.shape.rank
            return tf.TensorSpec(shape, argument.dtype)

        self._example = self._arguments()
        signature = [
            [traced(case, each) for each in arguments]
            for case, arguments in zip(cases, self._example, strict=True)
        ]
        self._concrete = tf.function(function, autograph=False).get_concrete_function(signature)

    def case_of(self, node_name):
        """None unless the node is the op that a case is about."""
        scope, _, op = node_name.partition("/")
        case = self.cases[int(scope[4:])] if scope.startswith("case") else None
        return case if case and case.op == op else None

    def rewrite(self, **options):
        return rewrite(*function_request(self._concrete, self._example, policy="all", **options))

    def run_original(self):
        return self._outcome(lambda arguments: tf.nest.flatten(self._concrete(arguments)))

    def run_launches(self, rewritten):
        call = load_function(rewritten.graph, rewritten.report.function)
        return self._outcome(lambda arguments: call(call_inputs(self._concrete, arguments)))

    def run_executables(self, rewritten, original):
        """The original's outcome, with what each cluster's executable computes put in its place."""
        graph = self._concrete.graph
        outcome = [list(values) for values in original]
        given, places = {}, {}
        placeholders, outputs = iter(graph.inputs), iter(graph.outputs)
        for case, results, values in zip(self.cases, self._results, outcome, strict=True):
            for position, result in enumerate(results):
                places[result.name] = places[next(outputs).name] = values, position
            variables = iter(range(len(results), len(values)))
            for argument in case.arguments():
                name = next(placeholders).name
                given[name] = argument.value if isinstance(argument, Variable) else argument
                if isinstance(argument, Variable):
                    places[name] = values, next(variables)

        def value_of(name):
            if name in given:
                return given[name]
            if name in places:
                return places[name][0][places[name][1]]
            return np.asarray(tf.get_static_value(graph.get_tensor_by_name(name)))

        for cluster, program in zip(rewritten.report.clusters, rewritten.programs, strict=True):
            arguments = [value_of(each.name) for each in cluster.arguments]
            lowered = program.lowered or _specialized(program, cluster, arguments)
            executable = CpuExecutable(compile_executable(lowered.stablehlo, "cpu"))
            computed = executable(*(arguments[slot.index] for slot in lowered.binding.parameters))
            for slot, value in zip(lowered.binding.outputs, computed, strict=True):
                named = cluster.results if slot.kind == "result" else cluster.arguments
                if "/flag/" in named[slot.index].name:
                    assert not value.any(), "A check failed that TensorFlow's passed."
                    continue
                values, position = places[named[slot.index].name]
                values[position] = value
        return outcome

    def differences(self, expected, actual):
        """One line for each case that the outcomes disagree on."""
        if isinstance(expected, type) or isinstance(actual, type):
            ends = [each if isinstance(each, type) else "results" for each in (expected, actual)]
            return [] if actual is expected else [f"expected {ends[0]}, got {ends[1]}"]
        return [
            f"{case}, value {position}: {difference}"
            for case, *values in zip(self.cases, expected, actual, strict=True)
            for position, pair in enumerate(zip(*values, strict=True))
            if (difference := _difference(*(_defined(case, each) for each in pair)))
        ]

    def _arguments(self):
        return [fresh_arguments(case) for case in self.cases]

    def _outcome(self, call):
        arguments = self._arguments()
        try:
            flat = iter(call(arguments))
        except tf.errors.OpError as error:
            return type(error)
        return [
            [np.asarray(next(flat).numpy()) for _ in results]
            + [np.asarray(each.numpy()) for each in given if isinstance(each, tf.Variable)]
            for results, given in zip(self._results, arguments, strict=True)
        ]


def _defined(case, value):
    """A Cholesky that fails leaves whatever was in memory above its diagonal."""
    if case.label == "in logs":
        with np.errstate(divide="ignore"):
            return np.log(value)
    return np.tril(value) if (case.op, case.label) == ("Cholesky", "singular") else value


def _specialized(program, cluster, arguments):
    specs, constants = [], []
    for declared, value in zip(cluster.arguments, arguments, strict=True):
        spec = spec_of(tf.as_dtype(value.dtype), value.shape)
        specs.append(f"resource:{spec}" if declared.spec.startswith("resource:") else spec)
        if declared.kind == "constant":
            constants.append(report_pb2.ConstantValue(spec=spec, content=value.tobytes()))
    return specialize(program.function, specs, constants)


def _difference(expected, actual):
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f"expected {expected.dtype}{expected.shape}, got {actual.dtype}{actual.shape}"
    if tolerance := _TOLERANCES.get(expected.dtype.name):
        wide = actual.astype(complex), expected.astype(complex)
        # A long sum gathers rounding, which may also cancel.
        rtol, atol = tolerance
        wrong = ~np.isclose(
            *wide, rtol, atol * (100 if actual.size > 100_000 else 1), equal_nan=True
        )
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    return (
        f"at {np.flatnonzero(wrong)[:3]}, expected {expected[wrong][:3]}, got {actual[wrong][:3]}"
    )
