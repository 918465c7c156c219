"""Every private name of TensorFlow's that the client uses. Tested on 2.19 to 2.22.

Importing it is the probe: it raises if a name has moved, and kiln functions are then plain ones.
What only an instance can show is met inside a guard, which falls back in the same way.

A *trace* is what TensorFlow calls an AtomicFunction: one FunctionDef, called on flat tensors.
"""

import contextlib
import dataclasses
import functools
import operator
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.core.function.polymorphism import function_cache, function_type
from tensorflow.core.function.trace_type import default_types
from tensorflow.python import pywrap_tfe
from tensorflow.python.distribute import device_util
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function import (
    atomic_function,
    concrete_function,
    function_context,
    polymorphic_function,
    tracing_compilation,
)
from tensorflow.python.framework import config, kernels, op_def_registry, ops
from tensorflow.python.ops import control_flow_util, gradients_util, handle_data_util, script_ops
from tensorflow.python.saved_model import save_context
from tensorflow.python.util import tf_stack

Trace = Any
Caller = Callable[[Sequence[Any]], Any]
MakeCaller = Callable[[Trace, str, Trace], Caller]
"""Takes a trace, its role, and the trace that has its arguments' names and Python values.

The role is `call`, or the `forward` or `backward` half of a gradient.
"""

_METHODS = {
    polymorphic_function.Function: "_call _clone _initialize _generate_tracing_options",
    concrete_function.ConcreteFunction: "_select_forward_and_backward_functions from_func_graph",
    atomic_function.AtomicFunction: "call_flat call_preflattened cached_definition children graph",
    function_cache.FunctionCache: "add values",
    context.Context: "ensure_initialized _initialize_physical_devices function_call_options",
    tracing_compilation: "trace_function",
    function_context: "make_function_context",
    script_ops: "_py_funcs.insert",
}
for _owner, _names in _METHODS.items():
    operator.attrgetter(*_names.split())(_owner)

FunctionDef = function_pb2.FunctionDef
FunctionDefLibrary = function_pb2.FunctionDefLibrary
EagerTensor = ops.EagerTensor
executing_eagerly = context.executing_eagerly
trace_types = default_types
op_definition = op_def_registry.get
current_device = device_util.current
is_op_determinism_enabled = config.is_op_determinism_enabled
is_constant_folding_disabled = pywrap_tfe.TF_GetXlaConstantFoldingDisabled
set_constant_folding_disabled = pywrap_tfe.TF_SetXlaConstantFoldingDisabled
shape_of: Callable[[Any], Any] = operator.methodcaller("_shape_tuple")
ANONYMOUS: str = context.anonymous_name()
"""The `shared_name` of a resource that lives as long as its handle."""

_could_record = record.could_possibly_record
_in_save_context = save_context.in_save_context
_in_xla_context = control_flow_util.GraphOrParentsInXlaContext
_handle_data = handle_data_util.get_resource_handle_data
_DebugInfoBuilder = tf_stack.GraphDebugInfoBuilder
_NO_GRADIENT = gradients_util.POSSIBLE_GRADIENT_TYPES_NONE
_MARK = "_compiled_by_graphkiln"
_NOTES = "_noted_by_graphkiln"


def before_first_use(action: Callable[[], None]) -> None:
    """Calls `action` just before TensorFlow makes its context or lists devices, if it has not."""
    made = context.context_safe()
    if made is not None and (made._initialized or made._physical_devices is not None):
        return action()
    names = ("ensure_initialized", "_initialize_physical_devices")
    originals = {name: getattr(context.Context, name) for name in names}

    def first_use(eager: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        action()
        for each, original in originals.items():
            setattr(context.Context, each, original)
        return originals[name](eager, *args, **kwargs)

    for name in names:
        setattr(context.Context, name, functools.partialmethod(first_use, name))
    return None


class Function(polymorphic_function.Function):  # type: ignore[misc]
    """A tf.function that tells its subclass of what it traces."""

    def before_first_trace(self, arguments: Any) -> None:
        raise NotImplementedError

    def after_trace(self, concrete: Any) -> None:
        raise NotImplementedError

    def after_clone(self, clone: Any) -> None:
        """`tf.distribute` runs a clone that calls this function's Python once for each replica."""
        raise NotImplementedError

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        options_of(self)
        operator.attrgetter("_function_cache", "_created_variables", "_descriptor_cache")(self)
        self._function_cache = _WatchedCache(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy traces again, since a trace belongs to the process and the options that ran it."""
        fresh = polymorphic_function.Function(self.python_function, self.name, **options_of(self))
        state: dict[str, Any] = super().__getstate__() | fresh.__getstate__()
        state.pop("_concrete_variable_creation_fn", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._function_cache = _WatchedCache(self)

    @property
    def has_traced(self) -> bool:
        return self._created_variables is not None

    @property
    def has_jit_compile(self) -> bool:
        return bool(self._jit_compile)

    def settled_call(self, args: tuple[Any, ...]) -> tuple[Any, list[Any]] | None:
        """The concrete function and the flat tensors of a call that has been made before.

        None if more than the arguments decides the choice.
        """
        later = self._no_variable_creation_config if self._created_variables else None
        options = later or self._variable_creation_config
        if options.function_captures.by_ref_external:
            return None
        bound = options.polymorphic_type.bind_with_defaults(args, {}, options.default_values)
        concrete = tracing_compilation.trace_function(bound.args, bound.kwargs, options)
        traced = concrete.function_type
        return concrete, traced.unpack_inputs(traced.bind(*bound.args, **bound.kwargs))

    def call_outside_xla(self, *args: Any, **kwargs: Any) -> Any:
        """In a graph, `jit_compile=True` would make its own call look like part of a compile."""
        return self._call(*args, **kwargs)

    def _clone(self, python_function: Callable[..., Any] | None) -> Any:
        clone = type(self)(python_function or self.python_function, self.name, **options_of(self))
        clone._shared_rendezvous = self._shared_rendezvous
        self.after_clone(clone)
        return clone

    def _initialize(self, args: Any, kwds: Any, *more: Any, **named: Any) -> None:
        self.before_first_trace((args, kwds))
        super()._initialize(args, kwds, *more, **named)
        if self._created_variables:
            # That trace initializes variables, and runs at most once.
            with contextlib.suppress(AttributeError):
                _unroute(self._concrete_variable_creation_fn)

    def _generate_tracing_options(self, *args: Any, **kwargs: Any) -> Any:
        options = super()._generate_tracing_options(*args, **kwargs)
        if (traced := getattr(options, "python_function", None)) is None:
            return options

        @functools.wraps(traced)
        def marking(*args: Any, **kwargs: Any) -> Any:
            setattr(tf.compat.v1.get_default_graph(), _MARK, True)
            return traced(*args, **kwargs)

        return dataclasses.replace(options, python_function=marking)


class _WatchedCache(function_cache.FunctionCache):  # type: ignore[misc]
    def __init__(self, owner: Function) -> None:
        super().__init__()
        self._owner = weakref.ref(owner)

    def add(self, fn: Any, *args: Any, **kwargs: Any) -> None:
        if (owner := self._owner()) is not None:
            owner.after_trace(fn)
        super().add(fn, *args, **kwargs)


def options_of(function: Any) -> dict[str, Any]:
    """What `tf.function` was given."""
    return {
        "input_signature": function.input_signature,
        "autograph": function._autograph,
        "jit_compile": function._jit_compile,
        "reduce_retracing": function._reduce_retracing,
        "experimental_autograph_options": function._experimental_autograph_options,
        "experimental_attributes": function._attributes,
    }


def watch_plain(function: Any, on_call: Callable[[], None], on_bind: Callable[[Any], None]) -> None:
    """Has a plain tf.function report its calls, and each method that is made of it."""
    function._call = functools.partial(_watched_call, function, on_call)
    function._descriptor_cache = _BoundMethods(on_bind)


def _watched_call(function: Any, on_call: Callable[[], None], /, *args: Any, **kwargs: Any) -> Any:
    on_call()
    return type(function)._call(function, *args, **kwargs)


class _BoundMethods(weakref.WeakKeyDictionary[Any, Any]):
    def __init__(self, on_bind: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_bind = on_bind

    def __setitem__(self, instance: Any, method: Any) -> None:
        self._on_bind(method)
        super().__setitem__(instance, method)


def traced_so_far(function: Any) -> list[Any]:
    return list(function._function_cache.values())


def call_context() -> Hashable | None:
    """What decides a call's trace besides its arguments; None unless the call simply runs."""
    if not context.executing_eagerly() or _could_record() or tf.config.functions_run_eagerly():
        return None
    found: Hashable = function_context.make_function_context()
    return found


def direct_call(concrete: Any) -> Callable[[list[Any]], Any]:
    """Runs a concrete function on its flat tensors, with no gradient."""
    call = concrete._inference_function.call_preflattened
    if any(map(callable, concrete._captured_inputs)):  # as a summary writer is
        return lambda tensors: call(tensors + concrete.captured_inputs)
    captured = concrete.captured_inputs
    return lambda tensors: call(tensors + captured)


class _Routed(atomic_function.AtomicFunction):  # type: ignore[misc]
    """The same function as `trace` to all who look at it, but called through `caller`."""

    def __init__(self, trace: Trace, caller: Caller) -> None:
        super().__init__(
            trace.name,
            context.context(),
            trace.function_type,
            trace.children,
            trace.call_options,
            trace.graph,
        )
        self.trace = trace
        self._caller = caller

    def call_flat(self, *args: Any) -> Any:
        return self._caller(args)


Guard = Callable[[], contextlib.AbstractContextManager[None]]


def route(concrete: Any, make_caller: MakeCaller, guard: Guard, role: str = "call") -> None:
    """Sends a concrete function's calls through `make_caller`, and those of its gradient."""
    trace = concrete._inference_function
    select, owner = type(concrete)._select_forward_and_backward_functions, weakref.ref(concrete)

    def select_routed(args: Any, gradient_type: Any, eagerly: bool) -> Any:
        # In a graph, TensorFlow would later swap the call for a plain one that has a gradient.
        taped = gradient_type != _NO_GRADIENT
        call = select(owner(), args, gradient_type, eagerly or (taped and may_compile_here()))
        with guard():
            pair = call._functions
            if not isinstance(call.forward()[0], _Routed) and hasattr(pair, "_forward"):
                pair._forward = _Routed(pair._forward, make_caller(pair._forward, "forward", trace))
                route(pair._backward, make_caller, guard, "backward")
        return call

    route_calls(concrete, make_caller(trace, role, trace))
    concrete._select_forward_and_backward_functions = select_routed


def route_calls(concrete: Any, caller: Caller) -> None:
    """Only those that record no gradient."""
    routed = _Routed(trace_of(concrete), caller)
    concrete._inference_function = concrete._delayed_rewrite_functions._inference_function = routed


def note_in_enclosing_graphs(notes: dict[Any, Any], on_traced: Callable[[Any, Any], None]) -> None:
    """Each function that is being traced is later passed to `on_traced`, with all its notes."""
    _watch_new_functions(on_traced)
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and graph.building_function:
        setattr(graph, _NOTES, getattr(graph, _NOTES, {}) | notes)
        graph = getattr(graph, "outer_graph", None)


@functools.cache
def _watch_new_functions(on_traced: Callable[[Any, Any], None]) -> None:
    make = concrete_function.ConcreteFunction.from_func_graph

    def watched(graph: Any, *args: Any, **kwargs: Any) -> Any:
        concrete = make(graph, *args, **kwargs)
        if notes := getattr(graph, _NOTES, None):
            delattr(graph, _NOTES)
            on_traced(concrete, notes)
        return concrete

    concrete_function.ConcreteFunction.from_func_graph = staticmethod(watched)


def _unroute(concrete: Any) -> None:
    trace = trace_of(concrete)
    concrete._inference_function = concrete._delayed_rewrite_functions._inference_function = trace
    vars(concrete).pop("_select_forward_and_backward_functions", None)


def trace_of(concrete: Any) -> Trace:
    called = concrete._inference_function
    return called.trace if isinstance(called, _Routed) else called


def may_compile_here() -> bool:
    """False while tracing a graph that is to be saved, or compiled as a whole."""
    if tf.executing_eagerly():
        return True
    graph = tf.compat.v1.get_default_graph()
    if _in_save_context() or _in_xla_context(graph):
        return False
    while graph is not None and not hasattr(graph, _MARK):
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return graph is None and bool(tf.compat.v1.executing_eagerly_outside_functions())


class Registered(atomic_function.AtomicFunction):  # type: ignore[misc]
    """A function that TensorFlow holds for as long as this object lives, and `keep` with it.

    One that is `like` a trace can be called in its place.
    """

    def __init__(
        self, definition: Any, like: Trace = None, children: Sequence[Any] = (), keep: object = None
    ) -> None:
        eager, name = context.context(), definition.signature.name
        eager.ensure_initialized()  # TensorFlow 2.19 counts references by the context's handle.
        if like is None:
            super().__init__(name, eager, function_type.FunctionType([]))
        else:
            super().__init__(
                name, eager, like.function_type, list(children), like.call_options, like.graph
            )
        self._keep = keep
        if not eager.has_function(name):
            eager.add_function_def(definition)

    def call_unoptimized(self, *args: Any) -> Any:
        """Calls it without Grappler, which could only delay a graph that is all launches."""
        eager = context.context()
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
    options = tf.compat.v1.ConfigProto.FromString(usual_config)
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    options.graph_options.optimizer_options.global_jit_level = tf.compat.v1.OptimizerOptions.OFF
    return context.FunctionCallOptions(executor_type, options)


def run_once(definition: Any, inputs: Sequence[Any] = ()) -> Any:
    """Runs a function as it is written. It needs no name."""
    eager = context.context()
    name = definition.signature.name = f"graphkiln_{uuid.uuid4().hex}"
    options = _unoptimized("", eager.function_call_options.config_proto_serialized)
    attrs = tuple(part for pair in options.as_attrs().items() for part in pair)
    eager.add_function_def(definition)
    try:
        count = len(definition.signature.output_arg)
        return execute.quick_execute(name.encode(), count, list(inputs), attrs, eager)
    finally:
        eager.remove_function(name)


@functools.cache
def has_xla_kernel(op: str) -> bool:
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return any(each.device_type == "XLA_CPU_JIT" for each in registered)


def eager_device() -> str:
    name: str = context.context().device_name
    return name


def latest_seeding() -> object:
    """Each call of `tf.random.set_seed` makes this another object."""
    return getattr(context.context(), "_rng", None)


def is_in_a_cluster() -> bool:
    eager = context.context()
    return eager._server_def is not None or eager._collective_ops_server_def is not None


def token_for(callback: Callable[..., Any]) -> bytes:
    """What a PyFunc needs to call `callback`, for as long as that lives."""
    token: str = script_ops._py_funcs.insert(callback)
    return token.encode()


def held_by(handle: Any) -> Sequence[Any]:
    """The shapes and dtypes that a resource is declared to hold."""
    held: Sequence[Any] = _handle_data(handle).shape_and_type
    return held


def graph_if_traced(trace: Trace) -> Any:
    """None for a function that was loaded, whose graph would have to be built."""
    return trace._cached_graph


def debug_info(traces: dict[str, Trace]) -> Any:
    """A GraphDebugInfo for a library that has the traces under these names."""
    builder = _DebugInfoBuilder()
    for name, trace in traces.items():
        builder.AppendGraphDebugInfo(name, trace.graph_debug_info)
    return builder.Build()


def stack_of(trace: Trace, node: str) -> list[tuple[str, int, str]]:
    """Outermost first. What the service inlined or added is named under the node that it is of."""
    while node:
        with contextlib.suppress(KeyError):
            frames = trace.graph.get_operation_by_name(node).traceback
            return [(each.filename, each.lineno, each.name) for each in frames or ()]
        node = node.rpartition("/")[0]
    return []


def parameters(trace: Trace) -> Iterator[tuple[str, Any]]:
    """Each one's name and trace type, in the order of the flat tensors."""
    return ((each.name, each.type_constraint) for each in trace.function_type._sorted_parameters)


def variable_names(trace: Trace) -> dict[int, str]:
    """By the id of the handle. The public ways raise for deleted and for distributed variables."""
    alive = [each for ref in trace.graph._weak_variables if (each := ref()) is not None]
    return {id(vars(each).get("_handle")): each.name for each in alive}


def alias_id(spec: Any) -> int | None:
    found: int | None = spec._alias_id()
    return found


def referent(weak_type: Any) -> Any:
    return weak_type._ref()


def attr_scope(attrs: dict[str, Any]) -> Any:
    return tf.compat.v1.get_default_graph()._attr_scope(attrs)
