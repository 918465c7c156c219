"""Asks the service to compile a trace, and makes its answer callable."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from graphkiln_client._training import callbacks, function_defs, hooks, in_place, request
from graphkiln_client._training.arguments import Traits
from graphkiln_client._training.chooser import Chooser, Ledger
from graphkiln_client._training.cluster_runner import ClusterRunner
from graphkiln_client._training.devices import Device
from graphkiln_client._training.executables import Executable, Unloadable
from graphkiln_client._training.hooks import Trace
from graphkiln_client._training.layout import Layout
from graphkiln_client._training.service import Service
from graphkiln_client._training.site import Site
from graphkiln_client.v1 import kiln_pb2, report_pb2

_FEW_HOST_OPS = 100


@dataclass
class Program:
    way: str
    """How its calls are counted."""
    run: Callable[..., Any]
    sizes: tuple[int, ...] = ()
    """The arguments whose values XlaLaunch compiles in."""
    seen: dict[tuple[bytes, ...], Traits] = field(default_factory=dict)
    """The values that they have had."""
    signature: request.Signature | None = None
    """What it was compiled for."""


def load(
    service: Service,
    name: str,
    trace: Trace,
    signature: request.Signature,
    hint: str,
    ledger: Ledger,
) -> Program:
    site = service.site(signature.device)
    compilation = service.ask(
        lambda: service.compile(
            name,
            site,
            request.graph_of(trace, signature).SerializeToString(deterministic=True),
            request.options_of(trace, signature, service.settings),
            debug_info=lambda: request.stack_traces(trace).SerializeToString(),
            hint=hint,
        )
    )
    clusters = compilation.report.clusters
    if not clusters:
        return Program("uncompiled", trace.call_flat)
    loadable = [each for each in clusters if _is_loadable(each, site.device)]
    executables = _executables(service, name, site, compilation, loadable)
    graph = service.ask(lambda: service.client.blob(compilation.graph_digest))
    functions = {
        each.signature.name: each
        for each in tf.compat.v1.GraphDef.FromString(graph).library.function
    }
    if compilation.toolchain.tensorflow != tf.__version__:
        _drop_newer_attributes(functions)
    if executables is None:
        in_place.update_in_place(functions, compilation.report)
        run = _callable(_register(functions, trace, None), compilation.report)
        return Program("launch", run, _fed_sizes(functions[request.MAIN], compilation))

    sources = {a.cluster: a.digest for a in compilation.artifacts if a.kind == "function"}
    runners = []
    for each in loadable:
        layout = Layout(each, functions[each.function].signature, site.device)
        chooser = Chooser(service, name, layout, sources[each.name], ledger)
        if each.name in executables:
            chooser.known[layout.bound_key()] = executables[each.name]
        runners.append(ClusterRunner(layout, chooser, ledger.count))
    functions = callbacks.with_callbacks(functions, runners)
    return Program("artifact", _callable(_register(functions, trace, runners), compilation.report))


def _callable(main: hooks.Registered, report: report_pb2.Report) -> Callable[..., Any]:
    return main.call_flat if len(report.host_ops) > _FEW_HOST_OPS else main.call_unoptimized


def _is_loadable(cluster: report_pb2.Cluster, device: Device) -> bool:
    """The others stay launches. The hand-over waits for TensorFlow by way of an input."""
    has_input = any(each.kind != "constant" for each in cluster.arguments)
    return device.holds(cluster.device) and (has_input or not device.is_placed)


def _executables(
    service: Service,
    name: str,
    site: Site,
    compilation: kiln_pb2.Compilation,
    clusters: list[report_pb2.Cluster],
) -> dict[str, Executable] | None:
    """Loads them by cluster. If that cannot be done, says why once and returns None."""
    if site.obstacle:
        service.launch_instead(name, site.obstacle)
    if site.executables is None or not clusters:
        return None
    try:
        arguments = [a for each in clusters for a in each.arguments]
        if any(each.spec == "resource" for each in arguments):
            raise Unloadable("the trace does not say what one of its variables holds")
        if compilation.toolchain.jaxlib != site.job.jaxlib:
            raise Unloadable(
                f"the service has jaxlib {compilation.toolchain.jaxlib}, "
                f"and this job {site.job.jaxlib}"
            )
        return site.executables.load(compilation, {each.name for each in clusters})
    except Unloadable as cause:
        service.launch_instead(name, str(cause))
        return None


def _register(functions: dict[str, Any], trace: Trace, keep: object) -> hooks.Registered:
    """Gives TensorFlow the main function, under a name of its own, and all that it calls."""
    children = [
        hooks.Registered(functions[name], trace, [], keep)
        for name in function_defs.called_from(functions[request.MAIN], functions)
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
