"""Reads a request's graph, runs its passes, and writes the result."""

import contextlib
import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.errors import InvalidInput
from graphkiln.ir import limits, protos
from graphkiln.ir.debug_info import Traces
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.serde.bodies import attach_bodies
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.ir.serde.files import Input, read_input
from graphkiln.ir.serde.importer import Importer
from graphkiln.lowering import Lowered, LoweringCache
from graphkiln.options import Options
from graphkiln.pass_list import PASSES, Step, compiles_checks
from graphkiln.passes.manager import PassManager
from graphkiln.passes.prepare.select import Selection, select
from graphkiln.passes.unit import Unit
from graphkiln.report.conflicts import given_inputs, shape_conflicts
from graphkiln.report.describe import describe
from graphkiln.report.drawing import Drawing, steps_before_drawing
from graphkiln.report.interface import Interface
from graphkiln.tf_bridge import definitions
from graphkiln_client.v1 import report_pb2

MAX_DUMPED_BYTES = 2**30

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterProgram:
    name: str
    function: bytes
    """A self-contained FunctionDefLibrary with no trace of names, which `specialize` takes."""
    lowered: Lowered | None
    """None if shapes are missing, or if the request has no target."""


@dataclass(frozen=True)
class PassRun:
    name: str
    seconds: float
    graph: bytes | None
    """The GraphDef after it, if the request asked for dumps."""
    drawing: bytes | None
    """Of that graph."""


class Description(NamedTuple):
    report: report_pb2.Report
    drawing: bytes | None


@dataclass(frozen=True)
class Rewrite:
    graph: bytes
    report: report_pb2.Report
    programs: list[ClusterProgram]
    seconds: dict[str, float]
    """By stage."""
    passes: list[PassRun] = field(default_factory=list)
    """In order, beginning with `read`."""
    drawing: bytes | None = None
    """Of the ops and their clusters, for the web page."""
    without_stacks: Description | None = None
    """What the same request would have been told with no `debug_info`, where that is known."""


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
    refuted: Mapping[str, str] | None = None,
    limit: int = limits.MAX_BYTES,
) -> Rewrite:
    """`debug_info` is a well-formed GraphDebugInfo, which replaces any that the input has.

    `refuted` has the keys of clusters to leave on the host, and what was wrong with each.
    `limit` is on the bytes that a packed input may expand to.
    """
    seconds: dict[str, float] = defaultdict(float)
    runs: list[PassRun] = []

    @contextlib.contextmanager
    def timed(name: str, stage: str) -> Iterator[None]:
        progress(stage)
        started = time.perf_counter()
        yield
        elapsed = time.perf_counter() - started
        seconds[stage] += elapsed
        dump = drawn = None
        if options.dump_passes:
            dump = _write(unit, request, Exporter())
            with drawing_if_possible():
                drawn = Drawing(unit, open_clusters=False).serialize()
        runs.append(PassRun(name, elapsed, dump, drawn))
        if (
            sum(len(each.graph or b"") + len(each.drawing or b"") for each in runs)
            > MAX_DUMPED_BYTES
        ):
            raise InvalidInput("The dumps pass 1 GiB together. Dump fewer passes.")

    @contextlib.contextmanager
    def drawing_if_possible() -> Iterator[None]:
        """A job needs its result, and no picture of it."""
        started = time.perf_counter()
        try:
            yield
        except Exception:
            _log.exception("The graph could not be drawn.")
        seconds["draw"] += time.perf_counter() - started

    def run(steps: list[Step]) -> None:
        for step in steps:
            with timed(step.name, PASSES[step.name].stage):
                manager.run(step)

    with timed("read", "read"):
        request = read_input(data, options, limit)
        has_own_stacks = request.graph_def.debug_info.ByteSize() > 0
        if debug_info:
            request.graph_def.debug_info.ParseFromString(debug_info)
        unit, selection = read_unit(request, options)
        unit.cache, unit.progress, unit.refuted = cache, progress, refuted or {}
        interface = Interface(unit, request, selection)
        manager = PassManager(unit)
    steps = options.steps()
    unit.compiles_checks = compiles_checks(steps)
    drawn_after = steps_before_drawing(steps)
    drawing = marked = None
    run(steps[:drawn_after])
    with drawing_if_possible():
        drawing = Drawing(unit, open_clusters=True)
    run(steps[drawn_after:])
    if "cluster" in seconds:
        seconds["cluster"] -= unit.lowering_seconds
        seconds["lower"] = unit.lowering_seconds

    progress("write")
    started = time.perf_counter()
    exporter = Exporter()
    graph = _write(unit, request, exporter)
    report = describe(unit, exporter.function_names)
    edges = interface.describe(list(report.clusters))
    is_rejected = any(each.code == "invalid_shapes" for each in report.host_ops)
    if is_rejected and (given := given_inputs(request, options, edges)):
        # The passes have hidden which op reads which, so it is read again.
        edges.shape_conflicts.extend(shape_conflicts(read_unit(request, options)[0], given))
    report.MergeFrom(edges)
    named = {cluster.name for cluster in report.clusters}
    programs = [
        ClusterProgram(each.call.name, each.function, each.lowered)
        for each in unit.clusters
        if each.call.name in named
    ]
    seconds["write"] = time.perf_counter() - started
    if drawing:
        with drawing_if_possible():
            drawing.mark(unit, report)
            marked = drawing.serialize()
    bare = None
    if debug_info and not has_own_stacks and not options.dump_passes:
        drawn = drawing.serialize(with_stacks=False) if drawing and marked else None
        bare = Description(describe(unit, exporter.function_names, with_stacks=False), drawn)
        bare.report.MergeFrom(edges)
    return Rewrite(graph, report, programs, dict(seconds), runs, marked, bare)


def read_unit(request: Input, options: Options) -> tuple[Unit, Selection]:
    library = FunctionLibrary(request.graph_def.library, definitions.op_registry())
    importer = Importer(library, Traces(request.graph_def.debug_info, request.function))
    if request.function:
        graph, selection = importer.read_main_function(request.function), Selection([], [], [])
    else:
        graph = importer.read_graph(request.graph_def)
        selection = select(graph, request, importer)
    attach_bodies(graph, importer)
    return Unit(graph, importer, options), selection


def _write(unit: Unit, request: Input, exporter: Exporter) -> bytes:
    graph_def = exporter.graph_def(unit.graph, unit.importer.library, bool(unit.options.passes))
    graph_def.versions.CopyFrom(request.graph_def.versions)
    return protos.serialize(graph_def)
