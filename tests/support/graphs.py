"""Builds small GraphDefs, rewrites them, and runs them on stock TensorFlow."""

import contextlib

import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.support.functions import assert_close

v1 = tf.compat.v1


@contextlib.contextmanager
def control_flow(functional):
    """Chooses between If and While, and TensorFlow 1's Switch and Merge."""
    before = control_flow_util.ENABLE_CONTROL_FLOW_V2
    control_flow_util.ENABLE_CONTROL_FLOW_V2 = bool(functional)
    try:
        yield
    finally:
        control_flow_util.ENABLE_CONTROL_FLOW_V2 = before


def parsed(graph_def):
    return v1.GraphDef.FromString(graph_def) if isinstance(graph_def, bytes) else graph_def


@contextlib.contextmanager
def session(graph_def):
    """Yields the `run` of a fresh session."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(parsed(graph_def), name="")
    config = v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=60_000)
    with v1.Session(graph=graph, config=config) as opened:
        yield opened.run


def graph_of(build, functional=True):
    with tf.Graph().as_default() as graph, control_flow(functional):
        build()
    return graph.as_graph_def()


def rewritten(graph_def, policy="all", **options):
    return rewrite(graph_def.SerializeToString(), Options(policy=policy, **options))


def assert_same_run(result, original, fetches, feeds=None, first=()):
    seen = []
    for graph_def in (result.graph, original):
        with session(graph_def) as run:
            for target in first:
                run(target)
            seen.append(run(list(fetches), feeds))
    for pair in zip(*seen, strict=True):
        assert_close(*pair)


def members(result):
    """The names in each cluster."""
    return [set(cluster.nodes) for cluster in result.report.clusters]


def reasons(result):
    return {each.node: each.code for each in result.report.host_ops}
