"""Runs both graphs and gives a finding for each fetch, kept node and variable."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from graphkiln.errors import quoted
from graphkiln.ir import protos
from graphkiln.ir.serde.files import read_input
from graphkiln.ir.serde.node_lists import node_name
from graphkiln.options import Options
from graphkiln.verify import comparison, function_call
from graphkiln.verify.fallback import never_compiling
from graphkiln.verify.findings import UNCOMPARED, Finding, Verdict, Verification
from graphkiln.verify.graphs import GraphIndex
from graphkiln.verify.plan import RunPlan, make_plan
from graphkiln.verify.reference_runtime.runner import Array, LoadError
from graphkiln.verify.setup import find_setup
from graphkiln.verify.subject import Subject, Trace
from graphkiln.verify.values import RANGES, UNKNOWN_SIZE, Values, bind_arrays
from graphkiln_client.v1.report_pb2 import Report

# A random flag or label often repeats by chance, so one more run would prove little.
_RERUNS = 6
_NUDGES = 3

Progress = Callable[[str], None]


def verify_rewrite(
    data: bytes,
    options: Options,
    report: Report,
    rewritten: bytes,
    *,
    model_directory: Path | None = None,
    inputs: Mapping[str, Array] | None = None,
    progress: Progress = lambda _: None,
) -> Verification:
    """`data` and `options` are the request, and `report` and `rewritten` are its result."""
    found = read_input(data, options)
    graph_defs = [found.graph_def, protos.GraphDef.FromString(rewritten)]
    if found.function:
        library = found.graph_def.library.function
        function = next(each for each in library if each.signature.name == found.function)
        graph_defs = [function_call.calling_graph(each, function, options) for each in graph_defs]
        kept = asked = [function_call.CALL]
    else:
        kept, asked = [*found.keep, *report.kept], [*found.fetches, *map(str.strip, options.keep)]
    original, rewrite = map(GraphIndex, graph_defs)

    is_model = found.input_format == "saved_model"
    setup = find_setup(original, found.meta_graph, model_directory if is_model else None)
    try:
        plan = make_plan(original, setup, found.feeds, [*found.fetches, *report.fetches], kept)
        reference = Subject(original, original, plan)
    except LoadError as error:
        reason = f"TensorFlow cannot load the original: {error}"
        return Verification([Finding("the graph", Verdict.NOT_COMPARED, reason)], [], False)
    given = bind_arrays(inputs or {}, plan.feeds | plan.variables)
    try:
        subject = Subject(rewrite, original, plan)
        declining = never_compiling(graph_defs[1])
        fallback = declining and Subject(GraphIndex(declining), original, plan)
    except LoadError as error:
        reason = f"TensorFlow cannot load the rewrite: {error}"
        return Verification([Finding("the graph", Verdict.MISMATCH, reason)], [], False)

    def run_original(values: Values) -> Trace:
        return reference.run(values, lambda step: progress(f"Running the original: {step}"))

    values, expected = _most_informative_run(run_original, given)
    actual = subject.run(values, lambda step: progress(f"Running the rewrite: {step}"))
    findings = _compare(expected, actual, plan.tolerance, run_original, values)
    notes = _notes(plan, given, expected)
    if subject.transferred:
        notes.append(f"The reference runner made {subject.transferred} host transfers.")
    if fallback:
        actual = fallback.run(values, lambda step: progress(f"Running the fallback: {step}"))
        for name, each in _compare(expected, actual, plan.tolerance, run_original, values).items():
            if each.verdict is Verdict.MISMATCH and findings[name].verdict is not each.verdict:
                findings[name] = replace(each, detail=f"uncompiled, {each.detail}")
        notes.append("The lazy clusters ran both compiled and through their fallback calls.")
    findings |= {
        name: Finding(name, Verdict.NOT_COMPARED, why) for name, why in plan.skipped.items()
    }

    for name, _ in found.feeds:
        if node_name(name) not in rewrite.nodes:
            findings[name] = Finding(name, Verdict.MISMATCH, "the rewrite has lost this feed")

    compared = {name for name, finding in findings.items() if finding.verdict not in UNCOMPARED}
    gaps = {node_name(name) for name in findings.keys() - compared}
    ran = compared & (expected.targets or expected.setup).keys()
    is_complete = bool(ran) and gaps.isdisjoint(map(node_name, asked))
    if not plan.targets and plan.skipped:
        is_complete = False  # An initializer that agrees says nothing of the work that it serves.
    return Verification(list(findings.values()), notes, is_complete)


def _most_informative_run(
    run_original: Callable[[Values], Trace], given: Mapping[str, Array]
) -> tuple[Values, Trace]:
    """Narrows the seeded values until the original gives no error and no NaN, if it ever does."""
    attempts = []
    for ranges in RANGES:
        values = Values(ranges, given)
        trace = run_original(values)
        outcomes = [outcome for history in trace.histories.values() for outcome in history]
        attempts.append((sum(not comparison.is_informative(o) for o in outcomes), values, trace))
        if attempts[-1][0] == 0:
            break
    return min(attempts, key=lambda attempt: attempt[0])[1:]


def _compare(
    expected_trace: Trace,
    actual_trace: Trace,
    tolerance: float,
    run_original: Callable[[Values], Trace],
    values: Values,
) -> dict[str, Finding]:
    """The original runs again only while a difference is left that another run might explain."""
    expected, actual = expected_trace.histories, actual_trace.histories
    findings = {
        name: comparison.agreement(name, history)
        if comparison.gap(history, actual[name]) <= tolerance
        else comparison.mismatch(name, history, actual[name], tolerance)
        for name, history in expected.items()
    }

    def unexplained() -> list[str]:
        return [name for name, finding in findings.items() if finding.verdict is Verdict.MISMATCH]

    runs = {name: [expected[name]] for name in unexplained()}
    for attempt in range(_RERUNS):
        if unexplained():
            again = run_original(values).histories
            for name in unexplained():
                runs[name].append(again[name])
                excuse = comparison.as_randomness(name, runs[name], actual[name], tolerance)
                findings[name] = excuse or findings[name]
        if unexplained() and attempt >= _RERUNS - _NUDGES:
            nudged = run_original(replace(values, nudge=attempt)).histories
            for name in unexplained():
                excuse = comparison.as_rounding(name, expected[name], nudged[name], actual[name])
                findings[name] = excuse or findings[name]
    return findings


def _notes(plan: RunPlan, given: Mapping[str, Array], trace: Trace) -> list[str]:
    notes = [f"Setting up the original raised {e.kind}: {e.message}" for e in trace.setup_errors]
    if plan.variables and not trace.setup_errors:
        notes.append(
            "Variables start from the model's checkpoint."
            if plan.setup.restore
            else "Variables start from their initializers, or from seeded values if they have none."
        )
    seeded = {name: spec for name, spec in plan.feeds.items() if name not in given}
    if rankless := [quoted(name) for name, spec in seeded.items() if spec.shape is None]:
        notes.append(f"Fed as scalars, because their rank is unknown: {', '.join(rankless)}.")
    if sizeless := [quoted(name) for name, spec in seeded.items() if -1 in (spec.shape or ())]:
        notes.append(f"Unknown dimensions are {UNKNOWN_SIZE} in {', '.join(sizeless)}.")
    return notes
