"""Where the client reaches into tf.function. Tested on TensorFlow 2.19 and 2.22.

A *trace* is what TensorFlow calls an AtomicFunction: one FunctionDef, called on flat tensors.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.ops import control_flow_util, gradients_util, script_ops
from tensorflow.python.saved_model import save_context

Trace = Any
Caller = Callable[[Sequence[Any]], Any]
MakeCaller = Callable[[Trace, str, Trace], Caller]
"""Takes a trace, its role, and the trace that has its arguments' names and Python values.

The role is `call`, or the `forward` or `backward` half of a gradient.
"""

_MARK = "_compiled_by_graphkiln"


class _Routed(atomic_function.AtomicFunction):  # type: ignore[misc]
    """The same function as `trace` to all who look at it, but called through `caller`."""

    def __init__(self, trace: Trace, caller: Caller) -> None:
        super().__init__(
            trace.name,
            trace._bound_context,
            trace.function_type,
            trace.children,
            trace.call_options,
            trace.graph,
        )
        self.trace = trace
        self._caller = caller

    def call_flat(self, *args: Any) -> Any:
        return self._caller(args)


class Registered(atomic_function.AtomicFunction):  # type: ignore[misc]
    """A function that TensorFlow holds for as long as this object lives."""

    def __init__(self, definition: Any, like: Trace, children: list[Trace], keep: object) -> None:
        eager = context.context()
        if not eager.has_function(definition.signature.name):
            eager.add_function_def(definition)
        name = definition.signature.name
        super().__init__(name, eager, like.function_type, children, like.call_options, like.graph)
        self._keep = keep

    def call_unoptimized(self, *args: Any) -> Any:
        """Calls it without Grappler, which would only delay the first step of a small graph."""
        eager = self._bound_context
        if not eager.executing_eagerly():
            return self.call_flat(*args)
        usual = eager.function_call_options
        eager.function_call_options = _unoptimized(
            usual.executor_type, usual.config_proto_serialized
        )
        try:
            return self.call_flat(*args)
        finally:
            eager.function_call_options = usual


@functools.lru_cache(maxsize=4)
def _unoptimized(executor_type: str, usual_config: bytes) -> Any:
    config = tf.compat.v1.ConfigProto.FromString(usual_config)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(executor_type, config)


class Callback(script_ops.EagerFunc):  # type: ignore[misc]
    """What an EagerPyFunc with this `token` calls, for as long as this object lives.

    It has only the base class's type, whose wrapping of tensors costs more than a small step.
    """

    def __init__(self) -> None:
        self.token: str = script_ops._py_funcs.insert(self)

    def __call__(self, device: str, token: str, args: Sequence[Any]) -> list[Any]:
        return self.run(args)

    def run(self, args: Sequence[Any]) -> list[Any]:
        raise NotImplementedError


def route(concrete: Any, make_caller: MakeCaller, role: str = "call") -> None:
    """Sends a concrete function's calls through `make_caller`, and those of its gradient."""
    trace = concrete._inference_function
    routed = _Routed(trace, make_caller(trace, role, trace))
    concrete._inference_function = concrete._delayed_rewrite_functions._inference_function = routed
    select, owner = type(concrete)._select_forward_and_backward_functions, weakref.ref(concrete)

    def select_routed(args: Any, gradient_type: Any, eagerly: bool) -> Any:
        # In a graph, TensorFlow would later swap the call for a plain one that has a gradient.
        taped = gradient_type != gradients_util.POSSIBLE_GRADIENT_TYPES_NONE
        call = select(owner(), args, gradient_type, eagerly or (taped and may_compile_here()))
        pair = call._functions
        if not isinstance(call.forward()[0], _Routed) and hasattr(pair, "_forward"):
            pair._forward = _Routed(pair._forward, make_caller(pair._forward, "forward", trace))
            route(pair._backward, make_caller, "backward")
        return call

    concrete._select_forward_and_backward_functions = select_routed


def unroute(concrete: Any) -> None:
    trace = trace_of(concrete)
    concrete._inference_function = concrete._delayed_rewrite_functions._inference_function = trace
    vars(concrete).pop("_select_forward_and_backward_functions", None)


def trace_of(concrete: Any) -> Trace:
    called = concrete._inference_function
    return called.trace if isinstance(called, _Routed) else called


def mark_graph_as_compiled() -> None:
    setattr(tf.compat.v1.get_default_graph(), _MARK, True)


def may_compile_here() -> bool:
    """False while tracing a graph that is to be saved, or compiled as a whole."""
    if tf.executing_eagerly():
        return True
    graph = tf.compat.v1.get_default_graph()
    if save_context.in_save_context() or control_flow_util.GraphOrParentsInXlaContext(graph):
        return False
    while graph is not None and not hasattr(graph, _MARK):
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return graph is None and bool(tf.compat.v1.executing_eagerly_outside_functions())
