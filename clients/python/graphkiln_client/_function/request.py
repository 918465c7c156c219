"""Describes a trace and one call of it to the service. No tensor's value is ever read."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._compat import Trace
from graphkiln_client._function import names, tables
from graphkiln_client._function.settings import Settings
from graphkiln_client._routes import sequences
from graphkiln_client._runtime import devices, function_defs
from graphkiln_client._runtime.function_defs import Functions
from graphkiln_client._runtime.specs import VARIABLE, Shape, spec
from graphkiln_client.v1 import kiln_pb2

MAIN = "traced"
"""In place of the function's own name, whose number depends on what the job traced before."""

JIT_ATTRS = ("_XlaMustCompile", "_noinline")
"""What `jit_compile=True` adds to a trace."""

CALL = "_graphkiln_call"
"""Numbers a kiln function's call in the graph of a plain tf.function."""

_EFFECTS = "graphkiln_effects"

# A program declares these ops' shapes with set_shape, which a FunctionDef does not record.
_OPAQUE_WORDS = ("PyFunc", "Decode", "ParseTensor")


class Signature(NamedTuple):
    """What may differ between two calls of one trace and still matters to the compiler."""

    shapes: tuple[tuple[int, Shape], ...] = ()
    """By position, for the arguments whose shape the trace left open."""
    aliases: tuple[tuple[int, ...], ...] = ()
    scope: str = ""
    variables: tuple[tuple[int, str], ...] = ()
    """By position, their devices."""
    machine: devices.Device | None = None
    """Another than this one, to compile for."""

    @property
    def device(self) -> devices.Device:
        return self.machine or devices.choose(
            self.scope, (placement for _, placement in self.variables)
        )


_ONLY_SIGNATURE = Signature()


class Inputs:
    """A trace's arguments, and which of them each call has to look at."""

    def __init__(self, trace: Trace, tells_shapes_apart: bool) -> None:
        placeholders = trace.graph.inputs
        self._handles = [i for i, each in enumerate(placeholders) if each.dtype == tf.resource]
        captured = len(placeholders) - len(trace.graph.internal_captures)
        # TensorFlow captures a variable once, but it does not notice one that is also passed.
        self._may_alias = len(self._handles) > 1 and self._handles[0] < captured
        self._open = [
            position
            for position, each in enumerate(placeholders)
            if tells_shapes_apart
            and each.dtype not in (tf.resource, tf.variant)
            and not each.shape.is_fully_defined()
        ]

    def signature(self, args: Sequence[Any]) -> Signature:
        if not self._open and not self._may_alias and not devices.gpus():
            return _ONLY_SIGNATURE
        shapes = tuple((position, _compat.shape_of(args[position])) for position in self._open)
        return Signature(shapes, self.aliases(args) if self._may_alias else (), devices.scope())

    def aliases(self, args: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
        groups: dict[int, list[int]] = {}
        for position in self._handles:
            groups.setdefault(id(args[position]), []).append(position)
        return tuple(tuple(each) for each in groups.values() if len(each) > 1)

    def with_variables(self, signature: Signature, args: Sequence[Any]) -> Signature:
        return signature._replace(variables=tuple((i, args[i].device) for i in self._handles))


def graph_of(trace: Trace, signature: Signature, settings: Settings) -> Any:
    graph = tf.compat.v1.GraphDef()
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    graph.library.function.extend(each for each, _ in _as_sent(trace))
    function = graph.library.function[-1]
    _join_control_outputs(function)
    # With this mark even a few cheap ops are compiled, as they are under `jit_compile=True`.
    dropped = JIT_ATTRS[1:] if settings.semantics == "xla" else JIT_ATTRS
    for name in dropped:
        function.attr.pop(name, None)
    placements = {placement for _, placement in signature.variables if placement}
    if len(placements) > 1 or not all(map(signature.device.holds, placements)):
        for position, placement in signature.variables:
            function.arg_attr[position].attr["_graphkiln_device"].s = placement.encode()
    for position in tables.with_scalar_keys(trace):
        function.arg_attr[position].attr["_graphkiln_scalar_keys"].b = True
    return graph


def copied_functions(trace: Trace) -> Functions:
    """The trace's own is under MAIN."""
    functions = {each.name.decode(): each.cached_definition for each in trace.children}
    functions[MAIN] = trace.cached_definition
    copies = {name: function_defs.copy_of(each) for name, each in functions.items()}
    for each in copies.values():
        sequences.name_draws(each)
    return copies


def ops_in(functions: Iterable[Any]) -> set[str]:
    return {node.op for each in functions for node in each.node_def}


def options_of(trace: Trace, signature: Signature, settings: Settings) -> kiln_pb2.CompileOptions:
    shapes, device = dict(signature.shapes), signature.device
    return kiln_pb2.CompileOptions(
        function=MAIN,
        args=[
            argument_spec(each, shapes.get(position))
            for position, each in enumerate(trace.graph.inputs)
        ],
        aliases=[",".join(map(str, group)) for group in signature.aliases],
        policy=settings.policy,
        semantics=settings.semantics or "",
        targets=[device.target or "cpu"],
        # The service's default is the first GPU, and leaving it unsaid lets more jobs share a key.
        device=device.name if device.is_gpu and device.name != devices.FIRST_GPU else "",
    )


def stack_traces(trace: Trace) -> Any:
    """The GraphDebugInfo for `graph_of`."""
    return _compat.debug_info({function.signature.name: its for function, its in _as_sent(trace)})


def _as_sent(trace: Trace) -> list[tuple[Any, Trace]]:
    """Each function with its trace, and the main one last."""
    traces = {each.name.decode(): each for each in trace.children} | {MAIN: trace}
    functions = copied_functions(trace)
    for name, function in functions.items():
        _annotate(function, _compat.graph_if_traced(traces[name]))
    passed = len(trace.graph.inputs) - len(trace.graph.internal_captures)
    return [(functions[old], traces[old]) for old in names.without_serials(functions, MAIN, passed)]


def argument_spec(placeholder: Any, given: Shape = None) -> str:
    if placeholder.dtype != tf.resource:
        return spec(placeholder.dtype, _compat.shape_of(placeholder) if given is None else given)
    held = _compat.held_by(placeholder)
    if len(held) != 1 or not held[0].dtype:
        return "resource"
    shape = tf.TensorShape(held[0].shape)
    return VARIABLE + spec(tf.as_dtype(held[0].dtype), None if shape.rank is None else (*shape,))


def _join_control_outputs(function: Any) -> None:
    """The rewrite keeps each one, as a node that every step would have to run."""
    if len(function.control_ret) > 1:
        waits = sorted(f"^{name}" for name in function.control_ret.values())
        function.node_def.add(name=_EFFECTS, op="NoOp", input=waits)
        function.control_ret.clear()
        function.control_ret[_EFFECTS] = _EFFECTS
        function.signature.control_output[:] = [_EFFECTS]


def _annotate(function: Any, graph: Any) -> None:
    ops = ops_in([function])
    opaque = {op for op in ops if any(word in op for word in _OPAQUE_WORDS)}
    for node in function.node_def if opaque and graph is not None else ():
        if node.op in opaque:
            shapes = [
                each.shape.as_proto() for each in graph.get_operation_by_name(node.name).outputs
            ]
            node.attr["_output_shapes"].CopyFrom(tf.compat.v1.AttrValue(list={"shape": shapes}))
    # The number depends on what the job traced before.
    for node in function.node_def if any(op.endswith("PartitionedCall") for op in ops) else ():
        node.attr.pop(CALL, None)
