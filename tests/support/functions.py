"""Sends a traced tf.function through a rewrite, and calls the result on stock TensorFlow."""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from graphkiln.options import Options
from graphkiln_client import _compat
from graphkiln_client._function import request

_unique = itertools.count()


def call_inputs(concrete, args):
    explicit = [
        each.handle if isinstance(each, tf.Variable) else each for each in tf.nest.flatten(args)
    ]
    return [*explicit, *concrete.captured_inputs]


def function_request(concrete, args, **options):
    """The bytes and the options that describe one call of a concrete function.

    Unlike the client, it sends the FunctionDef as TensorFlow made it, with every control output.
    """
    graph_def = tf.compat.v1.GraphDef(library=concrete.graph.as_graph_def().library)
    graph_def.library.function.append(concrete.function_def)
    name = concrete.function_def.signature.name
    trace = _compat.trace_of(concrete)
    traces = {each.name.decode(): each for each in trace.children} | {name: trace}
    graph_def.debug_info.CopyFrom(_compat.debug_info(traces))
    aliases = request.Inputs(trace, tells_shapes_apart=True).aliases(call_inputs(concrete, args))
    return graph_def.SerializeToString(), Options(
        function=name,
        args=tuple(map(request.argument_spec, concrete.graph.inputs)),
        aliases=tuple(",".join(map(str, group)) for group in aliases),
        **options,
    )


def load_function(graph, name):
    """Registers a rewritten function, and returns a callable on flat tensors."""
    eager = context.context()
    for function in tf.compat.v1.GraphDef.FromString(graph).library.function:
        if function.signature.name == name:
            function.signature.name = loaded = f"{name}_rewritten_{next(_unique)}"
            count = len(function.signature.output_arg)
        if not eager.has_function(function.signature.name):
            eager.add_function_def(function)
    return lambda inputs: execute.execute(loaded, count, inputs, None, eager) or []


class Rewritten:
    """Stands where `tf.function(python_function)` would. `send` does the rewrite."""

    def __init__(self, python_function, send, load=load_function, **options):
        self._load = load
        self._traced = tf.function(python_function)
        self._send = send
        self._options = options
        self._loaded = {}
        self.results = []

    def __call__(self, *args):
        concrete = self._traced.get_concrete_function(*args)
        data, options = function_request(concrete, args, **self._options)
        if options not in self._loaded:
            self.results.append(self._send(data, options))
            self._loaded[options] = self._load(self.results[-1].graph, options.function)
        return self._loaded[options](call_inputs(concrete, args))


def assert_close(actual, expected, scale=1.0):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual, expected)
    if actual.dtype.kind in "fc":
        tolerance = scale * (1e-2 if actual.dtype == np.float16 else 1e-4)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * largest / 10)
    else:
        np.testing.assert_array_equal(actual, expected)


def outcome(function, *args):
    """The flat results of a call, or the class of the error that it raised."""
    try:
        return [each for each in tf.nest.flatten(function(*args)) if each is not None]
    except tf.errors.OpError as error:
        return type(error)


def assert_steps_agree(build, wrap):
    """Runs two builds of a program side by side, under `tf.function` and under `wrap`.

    `build` gives (function, calls, variables). Returns the wrapped function and the step count.
    """
    plain, plain_calls, plain_variables = build()
    plain_calls = list(plain_calls)
    function, calls, variables = build()
    passed = {id(each) for each in tf.nest.flatten(plain_calls)}
    plain, wrapped = tf.function(plain), wrap(function)
    if not passed.isdisjoint(map(id, plain_variables)):
        # Its threads would race on a variable that is both captured and passed.
        plain = tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")(plain)
    for plain_args, args in zip(plain_calls, calls, strict=True):
        expected, actual = outcome(plain, *plain_args), outcome(wrapped, *args)
        if isinstance(expected, type) or isinstance(actual, type):
            assert actual is expected, (actual, expected)
            actual = expected = []
        for pair in zip([*actual, *variables], [*expected, *plain_variables], strict=True):
            assert_close(*(each.numpy() for each in pair))
    return wrapped, len(calls)


def assert_same_steps(build, send, **options):
    """Returns what `send` gave for each trace."""
    rewritten, _ = assert_steps_agree(build, lambda function: Rewritten(function, send, **options))
    return rewritten.results
