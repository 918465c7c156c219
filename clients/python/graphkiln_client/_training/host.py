"""Keeps ops out of clusters."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def host() -> Iterator[None]:
    """The ops made in this block stay on the host, with those of the functions that it calls."""
    if tf.executing_eagerly():
        yield
        return
    mark = {"_XlaCompile": tf.compat.v1.AttrValue(b=False)}
    with tf.compat.v1.get_default_graph()._attr_scope(mark):
        yield
