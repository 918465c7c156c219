"""Calls a function on eager tensors, but in a session, which the reference runner needs."""

import tensorflow as tf

from graphkiln.ir import protos
from graphkiln.ir.serde.node_lists import add_node, scopes_of


class SessionCall:
    """Variables are copied in and out. `open_session(graph, variables)` gives a `run`."""

    def __init__(self, graph, name, open_session):
        self._graph_def = protos.GraphDef.FromString(graph)
        functions = self._graph_def.library.function
        (self._function,) = (each for each in functions if each.signature.name == name)
        self._function.attr["_noinline"].b = True  # As in an eager call, all its effects happen.
        self._open_session = open_session
        self._run = None

    def __call__(self, inputs):
        held = [_held_dtype(each) for each in inputs]
        first = {id(each): f"v{index}" for index, each in reversed(list(enumerate(inputs)))}
        names = [first[id(each)] if dtype else "" for each, dtype in zip(inputs, held, strict=True)]
        variables = {n: (t, d) for n, t, d in zip(names, inputs, held, strict=True) if n}
        self._others = [self._portable(t) for t, n in zip(inputs, names, strict=True) if not n]
        self._run = self._run or self._start(names, variables)
        session = self._run.session
        session.assign_variables(
            {
                name: tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype).numpy()
                for name, (handle, dtype) in variables.items()
            }
        )
        results = [f"call:{index}" for index in range(len(self._function.signature.output_arg))]
        try:
            return [tf.constant(each) for each in self._run([*results, "call"])]
        finally:
            for name, value in session.read_variables().items():
                tf.raw_ops.AssignVariableOp(resource=variables[name][0], value=value)

    def _start(self, names, variables):
        with tf.Graph().as_default() as self._callback_owner:
            types = [each.dtype for each in self._others]
            others = iter(tf.py_function(lambda: self._others, [], types) if types else ())
            for name, (_, dtype) in variables.items():
                tf.raw_ops.VarHandleOp(dtype=dtype, shape=None, shared_name=name, name=name)
        self._graph_def.MergeFromString(self._callback_owner.as_graph_def().SerializeToString())
        inputs = [name or next(others).name for name in names]
        add_node(self._graph_def.node, "call", self._function.signature.name, inputs, {})
        return self._open_session(protos.serialize(self._graph_def), variables)

    def _portable(self, tensor):
        """A table's handle only names its table, which a session could not find."""
        if tensor.dtype != tf.resource:
            return tensor
        nodes = (node for scope in scopes_of(self._graph_def) for node in scope.nodes)
        find = next(node for node in nodes if node.op == "LookupTableFindV2")
        keys, values = (tf.as_dtype(find.attr[each].type) for each in ("Tin", "Tout"))
        held = tf.raw_ops.LookupTableExportV2(table_handle=tensor, Tkeys=keys, Tvalues=values)
        copy = tf.raw_ops.AnonymousHashTable(key_dtype=keys, value_dtype=values)
        tf.raw_ops.LookupTableImportV2(table_handle=copy, keys=held[0], values=held[1])
        return copy


def _held_dtype(tensor):
    """None unless it is a variable's handle."""
    data = getattr(tensor, "_handle_data", None)
    return tf.as_dtype(data.shape_and_type[0].dtype) if data else None
