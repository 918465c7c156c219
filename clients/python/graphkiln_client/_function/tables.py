"""Asks the lookup tables that a trace has captured what their keys are like.

The shape of a lookup's result depends on that, and nothing in the trace says it.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._compat import Trace
from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.function_defs import Writer


def with_scalar_keys(trace: Trace) -> Iterator[int]:
    """The positions of those that take each element of a tensor as one key."""
    lookups = {
        (node.attr["Tin"].type, node.attr["Tout"].type)
        for each in (trace, *trace.children)
        for node in each.cached_definition.node_def
        if node.op == "LookupTableFindV2"
    }
    captured = trace.graph.external_captures if lookups else ()
    first = len(trace.graph.inputs) - len(captured)
    for position, handle in enumerate(captured, first):
        is_at_hand = handle.dtype == tf.resource and not tf.is_symbolic_tensor(handle)
        # A variable's handle declares one value.
        is_table = is_at_hand and len(_compat.held_by(trace.graph.inputs[position])) != 1
        if is_table and any(_takes_no_keys(handle, *map(tf.as_dtype, each)) for each in lookups):
            yield position


def _takes_no_keys(handle: Any, key: Any, value: Any) -> bool:
    """A table whose keys are rows rejects an empty vector."""
    function, (table,) = function_defs.declared([tf.resource], [])
    writer = Writer(function)
    blank = writer.const(b"" if value == tf.string else value.as_numpy_dtype(0), value)
    inputs = [table, writer.const([], key), blank]
    function_defs.make_effect(
        function, writer.node("LookupTableFindV2", inputs, Tin=key, Tout=value).name
    )
    try:
        _compat.run_once(function, [handle])
    except tf.errors.OpError:
        return False
    return True
