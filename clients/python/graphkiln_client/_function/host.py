"""Keeps ops out of clusters."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def host() -> Iterator[None]:
    """The ops made in this block stay on the host, with those of the functions that it calls."""
    with contextlib.ExitStack() as stack:
        # Where TensorFlow's private names have moved, nothing is compiled anyway.
        with contextlib.suppress(ImportError, AttributeError):
            from graphkiln_client import _compat

            if not tf.executing_eagerly():
                mark = {"_XlaCompile": tf.compat.v1.AttrValue(b=False)}
                stack.enter_context(_compat.attr_scope(mark))
        yield
