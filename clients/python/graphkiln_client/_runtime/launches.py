"""Edits the XlaLaunch of one cluster, so that it runs in one of three ways.

`artifact` loads the service's entry, `launch` compiles in the job, and `uncompiled` runs the
cluster's ops on TensorFlow's own kernels.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.counters import RunCounts
from graphkiln_client._runtime.devices import HOST
from graphkiln_client._runtime.function_defs import Functions, Writer, attr, dtypes, func, output

WAYS = ("artifact", "launch", "uncompiled")
END_OF_SHAPE = -1
_UNDECIDED = -1


class Launch:
    def __init__(self, functions: Functions, caller: Any, node: Any) -> None:
        self._functions = functions
        self._caller = caller
        self._node = node
        self._body = functions[node.attr["function"].func.name]

    def use(self, name: str) -> None:
        """Has it launch another function of the same signature."""
        self._node.attr["function"].func.name = name

    def count_as(self, way: str, counts: RunCounts) -> None:
        counts.count(self._caller, self._node, way)

    def run_uncompiled(self) -> None:
        self._become_call(function_defs.copy_of(self._body, _noinline=True))

    def update_in_place(self) -> None:
        """For one that compiles in the job. XlaLaunch would copy all that it updates.

        The kind of call that `jit_compile=True` makes does not, but it takes the index of a slice
        for a constant, and would compile again for each value.
        """
        nodes = self._body.node_def
        constants = {f"{node.name}:output:0" for node in nodes if node.op == "Const"}
        if not any(n.op == "StridedSlice" and n.input[1] not in constants for n in nodes):
            marked = function_defs.copy_of(self._body, _noinline=True, _XlaMustCompile=True)
            self._become_call(marked, _XlaMustCompile=True)

    def choose_by_inputs(self, name: str, token: bytes, counts: RunCounts) -> None:
        """Makes it a Case over the ways, in which `artifact` launches the function `name`.

        The graph remembers a way for each set of shapes and constants. For a new one it calls the
        callback of `token` on the shapes and the constants, which returns a position in WAYS and
        whether to remember it.
        """
        branches = [self._branch(way, name, counts) for way in WAYS]
        node, signature = self._node, self._body.signature
        way = self._chosen_way(token)
        function_defs.rename_results(self._caller, {node.name})
        node.op, node.input[:] = "Case", [way, *node.input]
        node.ClearField("attr")
        function_defs.set_attrs(
            node,
            Tin=dtypes(signature.input_arg),
            Tout=dtypes(signature.output_arg),
            branches=attr(list={"func": [{"name": each} for each in branches]}),
            _lower_using_switch_merge=True,
        )
        function_defs.make_effect(self._caller, node.name)

    def _become_call(self, callee: Any, **attrs: Any) -> None:
        function_defs.add(self._functions, callee, self._body.signature.name)
        function_defs.rename_results(self._caller, {self._node.name})
        function_defs.become_call(self._node, callee, **attrs)

    def _branch(self, way: str, name: str, counts: RunCounts) -> str:
        signature = self._body.signature
        results = dtypes(signature.output_arg)
        function, args = function_defs.declared(dtypes(signature.input_arg), results)
        node = function.node_def.add()
        node.CopyFrom(self._node)
        node.name, node.input[:] = "cluster", args
        Writer(function).returns(output(node, index) for index in range(len(results)))
        launch = Launch(self._functions, function, node)
        if way == "artifact":
            launch.use(name)
        elif way == "uncompiled":
            launch.run_uncompiled()
        launch.count_as(way, counts)
        function_defs.make_effect(function, node.name)
        return function_defs.add(self._functions, function, way)

    def _chosen_way(self, token: bytes) -> str:
        node = self._node
        constants, others = (node.attr[each].list.type for each in ("Tconstants", "Targs"))
        tensors = list(zip(node.input, map(tf.as_dtype, (*constants, *others)), strict=False))
        waits = [each for each in node.input if each[0] == "^"]
        # A tensor's shape is read where the tensor is, so that it need not come to the host.
        beside = Writer(self._caller, f"{node.name}/choice", node.device)
        host = Writer(self._caller, f"{node.name}/choice", HOST)
        end = host.const([END_OF_SHAPE], tf.int64)
        parts = [end, end]
        for tensor, dtype in tensors:
            parts += [beside.op("Shape", [tensor], T=dtype, out_type=tf.int64), end]
        axis = host.const(0, tf.int32)
        shapes = host.op("ConcatV2", [*parts, axis], N=len(parts), T=tf.int64, Tidx=tf.int32)
        seen = [(shapes, tf.int64), *tensors[: len(constants)]]
        pieces = [host.op("SerializeTensor", [tensor], T=dtype) for tensor, dtype in seen]
        key = host.op("StringJoin", [*pieces, *waits], N=len(pieces))
        table = host.op("MutableHashTableV2", key_dtype=tf.string, value_dtype=tf.int32)
        undecided = host.const(_UNDECIDED, tf.int32)
        known = host.op("LookupTableFindV2", [table, key, undecided], Tin=tf.string, Tout=tf.int32)
        types = [tf.int32, tf.resource, tf.string, *(dtype for _, dtype in seen)]
        return host.op(
            "If",
            [host.op("Equal", [known, undecided], T=tf.int32), known, table, key]
            + [tensor for tensor, _ in seen],
            Tcond=tf.bool,
            Tin=types,
            Tout=[tf.int32],
            then_branch=func(self._asking(types, token)),
            else_branch=func(self._first_argument(types)),
            _lower_using_switch_merge=True,
        )

    def _asking(self, types: Sequence[Any], token: bytes) -> str:
        function, (_, table, key, *seen) = function_defs.declared(types, [tf.int32])
        host = Writer(function, device=HOST)
        answer = host.node("PyFunc", seen, token=token, Tin=types[3:], Tout=[tf.int32, tf.bool])
        # What is not to be remembered goes under a key that is never looked up.
        where = host.op(
            "SelectV2", [output(answer, 1), key, host.const("", tf.string)], T=tf.string
        )
        insert = host.node(
            "LookupTableInsertV2", [table, where, output(answer)], Tin=tf.string, Tout=tf.int32
        )
        host.returns([host.op("Identity", [output(answer), f"^{insert.name}"], T=tf.int32)])
        return function_defs.add(self._functions, function, "ask")

    def _first_argument(self, types: Sequence[Any]) -> str:
        function, args = function_defs.declared(types, [tf.int32])
        host = Writer(function, device=HOST)
        host.returns([host.op("Identity", args[:1], T=tf.int32)])
        return function_defs.add(self._functions, function, "known")
