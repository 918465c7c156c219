"""Runs a model's signatures in both ways that TensorFlow can, and tells which ops ran."""

import contextlib

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tests.support.functions import assert_close

tf1 = tf.compat.v1


def assert_same(actual, expected):
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    flat = (tf.nest.flatten(each, expand_composites=True) for each in (actual, expected))
    for pair in zip(*flat, strict=True):
        assert_close(*map(np.asarray, pair))


def launched(function, *args, **kwargs):
    """The result of a first call, which has to run an XlaLaunch. Later calls leave no record."""
    context.enable_run_metadata()
    try:
        result = function(*args, **kwargs)
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    assert "XlaLaunch" in _ops(each.post_optimization_graph for each in graphs)
    return result


@contextlib.contextmanager
def served(directory, tags=("serve",)):
    """Loads a model as TensorFlow Serving does. Yields a function that gives (outputs, ops)."""
    with tf.Graph().as_default(), tf1.Session() as session:
        signatures = tf1.saved_model.load(session, tags, str(directory)).signature_def

        def call(key, **inputs):
            signature, metadata = signatures[key], tf1.RunMetadata()
            tensor = tf1.saved_model.get_tensor_from_tensor_info
            outputs = session.run(
                {name: tensor(info) for name, info in signature.outputs.items()},
                {signature.inputs[name].name: value for name, value in inputs.items()},
                tf1.RunOptions(output_partition_graphs=True),
                metadata,
            )
            return outputs, _ops(metadata.partition_graphs)

        yield call


def assert_same_signature(original, rewritten, key, *calls):
    """Each call is a dict of inputs. They run in order, so that state is compared too."""
    with served(original) as call:
        expected = [call(key, **inputs)[0] for inputs in calls]
    with served(rewritten) as call:
        for inputs, wanted in zip(calls, expected, strict=True):
            outputs, ops = call(key, **inputs)
            assert "XlaLaunch" in ops
            assert_same(outputs, wanted)
    before, after = (tf.saved_model.load(str(each), ["serve"]) for each in (original, rewritten))
    for index, inputs in enumerate(calls):
        tensors = {name: tf.constant(value) for name, value in inputs.items()}
        signature = after.signatures[key]
        outputs = signature(**tensors) if index else launched(signature, **tensors)
        assert_same(outputs, before.signatures[key](**tensors))


def _ops(graphs):
    """Those of the graphs, and of the functions that they call."""
    ops = set()
    for graph in graphs:
        functions = {each.signature.name: each for each in graph.library.function}
        pending = list(graph.node)
        while pending:
            node = pending.pop()
            ops.add(node.op)
            for value in node.attr.values():
                if value.func.name in functions:
                    pending += functions.pop(value.func.name).node_def
    return ops
