"""Runs a program plainly and rewritten, and asks what the rewrite left on the host."""

import numpy as np
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support.functions import Rewritten, assert_close


def normal(*shape):
    return tf.constant(np.random.default_rng(shape).standard_normal(shape) / 4, tf.float32)


def rewritten(function, **options):
    return Rewritten(function, rewrite, **options)


def assert_whole(function):
    """Each trace of a rewritten function is one cluster, with nothing on the host."""
    for each in function.results:
        assert not each.report.host_ops, [(op.node, op.reason) for op in each.report.host_ops]
        assert len(each.report.clusters) == 1, each.report.clusters


def assert_same(function, *args, **options):
    """Returns the rewritten function."""
    ours = rewritten(function, **options)
    for pair in zip(ours(*args), tf.nest.flatten(tf.function(function)(*args)), strict=True):
        assert_close(*pair)
    return ours
