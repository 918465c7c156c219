"""Asks the service to compile a trace, and makes its answer callable."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from graphkiln_client._training import callbacks, hooks, request
from graphkiln_client._training.cluster_runner import ClusterRunner
from graphkiln_client._training.executables import Executable, Unloadable
from graphkiln_client._training.hooks import Trace
from graphkiln_client._training.service import Service
from graphkiln_client.v1 import kiln_pb2, report_pb2

_MOST_INLINE_OPS = 100
_SLOW_REASONS = ("control_flow", "marked", "resource", "unknown_op")
_MAY_WAIT = re.compile("PyFunc|Iterator|Dataset|Queue|Stage|Mutex|Collective|Recv|Batch|MatMul")


@dataclass
class Program:
    way: str
    """How its calls are counted."""
    run: Callable[..., Any]
    sizes: tuple[int, ...] = ()
    """The arguments whose values XlaLaunch compiles in."""
    seen: set[tuple[bytes, ...]] = field(default_factory=set)


def load(
    service: Service,
    name: str,
    trace: Trace,
    signature: request.Signature,
    hint: str,
    count: Callable[[str], None],
) -> Program:
    compilation = service.ask(
        lambda: service.client.compile(
            request.graph_of(trace, signature).SerializeToString(deterministic=True),
            request.options_of(trace, signature, service.settings),
            job=service.job,
            debug_info=lambda: request.stack_traces(trace).SerializeToString(),
            hint=hint,
        )
    )
    clusters = compilation.report.clusters
    if not clusters:
        return Program("uncompiled", trace.call_flat)
    executables = _executables(service, name, compilation)
    graph = service.ask(lambda: service.client.blob(compilation.graph_digest))
    functions = {
        each.signature.name: each
        for each in tf.compat.v1.GraphDef.FromString(graph).library.function
    }
    if compilation.toolchain.tensorflow != tf.__version__:
        _drop_newer_attributes(functions)
    if executables is None:
        run = _callable(_register(functions, trace, None), compilation.report)
        return Program("launch", run, _fed_sizes(functions[request.MAIN], compilation))

    sources = {a.cluster: a.digest for a in compilation.artifacts if a.kind == "function"}
    runners = [
        ClusterRunner(
            service, name, each, sources[each.name], executables.get(each.name), functions, count
        )
        for each in clusters
    ]
    functions = callbacks.with_callbacks(functions, runners)
    return Program("artifact", _callable(_register(functions, trace, runners), compilation.report))


def _callable(main: hooks.Registered, report: report_pb2.Report) -> Callable[..., Any]:
    """One cluster and a few quick host ops gain nothing from threads or from Grappler."""
    only_glue = (
        len(report.clusters) == len(tf.config.list_logical_devices()) == 1
        # On the calling thread, Ctrl-C could arrive while donated variables are empty.
        and not any(stack.donated for stack in report.clusters[0].stacks)
        and len(report.host_ops) <= _MOST_INLINE_OPS
        and not any(op.code in _SLOW_REASONS or _MAY_WAIT.search(op.op) for op in report.host_ops)
    )
    return main.call_inline if only_glue else main.call_flat


def _executables(
    service: Service, name: str, compilation: kiln_pb2.Compilation
) -> dict[str, Executable] | None:
    """Loads them by cluster. If that cannot be done, says why once and returns None."""
    asked = service.settings.runtime == "artifact"
    if service.executables is None or tf.config.get_visible_devices("GPU"):
        if asked and service.executables is None:
            service.launch_instead(name, "jaxlib is not installed (the extra `runtime`)")
        elif asked:
            service.launch_instead(name, "this job has a GPU, and only CPU executables can be run")
        return None
    artifacts = [each for each in compilation.artifacts if each.kind == "executable"]
    try:
        if compilation.failures:
            raise Unloadable(f"the service could not: {compilation.failures[0].error.message}")
        if compilation.toolchain.jaxlib != service.job.jaxlib:
            raise Unloadable(
                f"the service has jaxlib {compilation.toolchain.jaxlib}, "
                f"and this job {service.job.jaxlib}"
            )
        loaded = service.executables.load(artifacts)
    except Unloadable as cause:
        service.launch_instead(name, str(cause))
        return None
    return {artifact.cluster: each for artifact, each in zip(artifacts, loaded, strict=True)}


def _register(functions: dict[str, Any], trace: Trace, keep: object) -> hooks.Registered:
    """Gives TensorFlow the main function, under a name of its own, and all that it calls."""
    children = [
        hooks.Registered(functions[name], trace, [], keep)
        for name in callbacks.called_from(functions[request.MAIN], functions)
    ]
    main = tf.compat.v1.GraphDef().library.function.add()
    main.CopyFrom(functions[request.MAIN])
    digest = hashlib.sha256(main.SerializeToString(deterministic=True)).hexdigest()
    main.signature.name = f"{trace.name.decode()}_{digest[:16]}"
    return hooks.Registered(main, trace, children, keep)


def _fed_sizes(main: Any, compilation: kiln_pb2.Compilation) -> tuple[int, ...]:
    missing = {feed for each in compilation.report.clusters for feed in each.missing_feeds}
    return tuple(
        position
        for position, arg in enumerate(main.signature.input_arg)
        if arg.name in missing and tf.as_dtype(arg.type) in (tf.int32, tf.int64)
    )


def _drop_newer_attributes(functions: dict[str, Any]) -> None:
    """The service fills in its TensorFlow's defaults, some of which an older one never had."""
    for function in functions.values():
        for node in function.node_def:
            if (definition := op_def_registry.get(node.op)) is not None:
                known = {attr.name for attr in definition.attr}
                for name in [each for each in node.attr if each[0] != "_" and each not in known]:
                    del node.attr[name]
