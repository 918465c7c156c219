"""Carries seeded random sequences from one route to another.

A seeded op keeps its place in its kernel, and each route has kernels of its own. So on every route
the op becomes its stateless twin, fed from one shared counter that moves as the kernel's would.
"""

import functools
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.devices import HOST
from graphkiln_client._runtime.function_defs import Functions, Writer

_TWINS = {
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_IN_LINE = (*_CALLS, "If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile")
"""The ops whose functions have one set of kernels for each place where the op stands."""
_NAME = "_graphkiln_draw"
"""The node's name in its own function, which outlasts the service's inlining."""
_PHILOX = 1

Draw = tuple[bytes, int, int]
"""Its name and its two seeds."""


class Immovable(Exception):
    """Its message is a clause that says which state cannot leave its kernel."""


def draws_of(main: Any, functions: Mapping[str, Any]) -> list[Draw]:
    """The seeded draws that a function runs. It raises Immovable if it has other such state."""

    @functools.cache
    def within(name: str) -> list[Draw]:
        return checked(functions[name])

    def checked(function: Any) -> list[Draw]:
        found = list(every(function))
        if len(set(found)) < len(found):
            raise Immovable("it makes one seeded draw in several places")
        return found

    def every(function: Any) -> Iterator[Draw]:
        for node in function.node_def:
            if not _may_matter(node.op):
                continue
            if _is_seeded(node) and node.op in _TWINS:
                yield node.name.encode(), node.attr["seed"].i, node.attr["seed2"].i
            elif _is_seeded(node) or _keeps_other_state(node):
                raise Immovable(f"its {node.op} keeps state in its kernel")
            for name in filter(functions.__contains__, function_defs.called_by(node)):
                if within(name) and node.op not in _IN_LINE:
                    raise Immovable(f"its {node.op} makes a seeded draw")
                yield from within(name)

    return checked(main)


def name_draws(function: Any) -> None:
    for node in function.node_def:
        if node.op in _TWINS and _is_seeded(node):
            node.attr[_NAME].s = node.name.encode()


class Sequences:
    """Those of one trace."""

    def __init__(self, draws: list[Draw]) -> None:
        owner = uuid.uuid4().hex
        self._counters = {each: f"graphkiln_{owner}_{i}".encode() for i, each in enumerate(draws)}
        self._seeding: object = self

    def share(self, functions: Functions, main: str) -> None:
        """Has the named draws of these functions use the counters."""
        edited = set()
        for name in (*function_defs.called_from(functions[main], functions), main):
            function = functions[name]
            for node in [n for n in function.node_def if n.op in _TWINS and _is_seeded(n)]:
                self._use_counter(function, node)
                edited.add(name)
        function_defs.rename_edited(functions, main, edited)

    def follow_the_global_seed(self) -> None:
        """Before each step. `tf.random.set_seed` has every kernel begin its sequence again."""
        if (seeding := _compat.latest_seeding()) is self._seeding:
            return
        writer = Writer(function_defs.declared([], [])[0], device=HOST)
        for (_, seed, seed2), counter in self._counters.items():
            inputs = [_handle(writer, counter), writer.const([0, seed2, seed], tf.int64)]
            node = writer.node("AssignVariableOp", inputs, dtype=tf.int64)
            function_defs.make_effect(writer.function, node.name)
        _compat.run_once(writer.function)
        self._seeding = seeding

    def _use_counter(self, function: Any, node: Any) -> None:
        attrs, host = node.attr, Writer(function, f"{node.name}/sequence", HOST)
        counter = self._counters[attrs[_NAME].s, attrs["seed"].i, attrs["seed2"].i]
        shape, *others = node.input
        size_type = tf.as_dtype(attrs["T"].type)
        dtype = tf.as_dtype(attrs["Tout" if "Tout" in attrs else "dtype"].type)
        sizes = host.op("Cast", [shape], SrcT=size_type, DstT=tf.int64)
        count = host.op("Prod", [sizes, host.const(0, tf.int32)], T=tf.int64, Tidx=tf.int32)
        algorithm = host.const(_PHILOX, tf.int32)
        skipped = host.op("Bitcast", [count], T=tf.int64, type=tf.uint64)
        waits = [each for each in others if each[0] == "^"]
        state = host.op("RngReadAndSkip", [_handle(host, counter), algorithm, skipped, *waits])

        def part(begin: int, size: int) -> str:
            bounds = [host.const([each], tf.int32) for each in (begin, size)]
            words = host.op("Slice", [state, *bounds], T=tf.int64, Index=tf.int32)
            return host.op("Bitcast", [words], T=tf.int64, type=tf.uint64)

        node.op, node.input[:] = (
            _TWINS[node.op],
            [shape, part(2, 1), part(0, 2), algorithm, *others],
        )
        node.ClearField("attr")
        function_defs.set_attrs(node, dtype=dtype, Tshape=size_type)


def _handle(writer: Writer, counter: bytes) -> str:
    return writer.op("VarHandleOp", dtype=tf.int64, shape=tf.TensorShape([3]), shared_name=counter)


@functools.lru_cache(maxsize=4096)
def _may_matter(op: str) -> bool:
    definition = _compat.op_definition(op)
    return definition is None or any(
        attr.name in ("seed2", "shared_name", "first_n") or "func" in attr.type
        for attr in definition.attr
    )


def _is_seeded(node: Any) -> bool:
    return "seed2" in node.attr and bool(node.attr["seed"].i or node.attr["seed2"].i)


def _keeps_other_state(node: Any) -> bool:
    """A resource with no name is its kernel's own, and so is the count of what Print printed."""
    if "first_n" in node.attr:
        return bool(node.attr["first_n"].i >= 0)
    return "shared_name" in node.attr and not node.attr["shared_name"].s
