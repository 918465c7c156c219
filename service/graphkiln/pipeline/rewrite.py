"""The order of the passes."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graphkiln import placement
from graphkiln.analysis import devices
from graphkiln.analysis.compilability import Compilability
from graphkiln.analysis.inference import Inference
from graphkiln.ir import protos
from graphkiln.ir.debug_info import Traces
from graphkiln.ir.exporter import Exporter
from graphkiln.ir.files import read_input
from graphkiln.ir.importer import Importer
from graphkiln.ir.library import FunctionLibrary
from graphkiln.options import Options
from graphkiln.passes.drop_checks import drop_checks
from graphkiln.passes.expand import expand
from graphkiln.passes.fold import fold
from graphkiln.passes.forward_handles import forward_handles
from graphkiln.passes.guards import add_guards
from graphkiln.passes.select import Selection, select
from graphkiln.pipeline.arguments import argument_facts
from graphkiln.pipeline.clusters import ClusterBuilder
from graphkiln.pipeline.lowering import Lowered, LoweringCache
from graphkiln.pipeline.report import describe
from graphkiln.tf_bridge import definitions
from graphkiln_client.v1 import report_pb2


@dataclass(frozen=True)
class ClusterProgram:
    name: str
    function: bytes
    """A self-contained FunctionDefLibrary with no trace of names, which `specialize` takes."""
    lowered: Lowered | None
    """None if shapes are missing, or if the request has no target."""


@dataclass(frozen=True)
class Rewrite:
    graph: bytes
    report: report_pb2.Report
    programs: list[ClusterProgram]
    seconds: dict[str, float]
    """By stage."""


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A rewrite makes many objects and few cycles, so collecting would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def rewrite(
    data: bytes,
    options: Options,
    cache: LoweringCache | None = None,
    progress: Callable[[str], None] = lambda stage: None,
    debug_info: bytes = b"",
) -> Rewrite:
    """`debug_info` is a well-formed GraphDebugInfo, which replaces any that the input has."""
    seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        progress(name)
        started = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - started

    with stage("read"):
        request = read_input(data, options)
        if debug_info:
            request.graph_def.debug_info.ParseFromString(debug_info)
        library = FunctionLibrary(request.graph_def.library, definitions.op_registry())
        importer = Importer(library, Traces(request.graph_def.debug_info, request.function))
        if request.function:
            graph, selection = importer.read_main_function(request.function), Selection([], [], [])
        else:
            graph = importer.read_graph(request.graph_def)
            selection = select(graph, request, importer)
    with stage("expand"):
        expand(graph, importer)
        forward_handles(graph, importer)
        drop_checks(graph, importer, options)
    with stage("infer"):
        inference = Inference(fed_sizes=options.policy == "all")
        inference.run(graph, argument_facts(graph, options, inference))
        fold(graph, importer, inference)
    with stage("check"):
        homes = None
        if placement.has_gpu(options.targets):
            devices.place(graph)
            homes = devices.Homes(graph)
        checker = Compilability(inference, options, homes)
        checker.check(graph)
        guards = add_guards(graph, importer, inference, checker)
        if guards:
            checker.check(graph)
    with stage("cluster"):
        builder = ClusterBuilder(importer, inference, checker, guards, options, cache, progress)
        builder.build(graph)
    seconds["cluster"] -= builder.lowering_seconds
    seconds["lower"] = builder.lowering_seconds
    with stage("write"):
        exporter = Exporter()
        graph_def = exporter.graph_def(graph, library)
        graph_def.versions.CopyFrom(request.graph_def.versions)
        report = describe(
            graph,
            builder.placed,
            checker.refusals,
            guards,
            inference.table,
            exporter.function_names,
        )
        report.function = request.function
        report.feeds.extend(selection.feeds)
        report.fetches.extend(selection.fetches)
        report.kept.extend(selection.kept)
        named = {cluster.name for cluster in report.clusters}
        programs = [
            ClusterProgram(each.call.name, each.cluster.function, each.cluster.lowered)
            for each in builder.placed
            if each.call.name in named
        ]
        serialized = protos.serialize(graph_def)
    return Rewrite(serialized, report, programs, seconds)
