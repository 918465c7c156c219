"""Gathers a function's explanation, from the service or else from what the job holds."""

import copy

from graphkiln_client import _compat
from graphkiln_client._compat import Trace
from graphkiln_client._errors import ServiceUnavailable
from graphkiln_client._explain.explanation import Explanation
from graphkiln_client._function.router import Router
from graphkiln_client._function.subjects import Call
from graphkiln_client._routes.tallies import Standing
from graphkiln_client._shared import sources
from graphkiln_client._shared.choices import COMPILED, PLAIN
from graphkiln_client.v1 import report_pb2


def of_trace(router: Router, trace: Trace) -> Explanation:
    call, standing = router.latest or (None, None)
    if call is None or standing is None or call.trace is not trace:
        return _explanation(router, router.service.report(trace), None)
    try:
        return _explanation(router, router.service.report(trace), standing)
    except ServiceUnavailable:
        return _explanation(router, _held_report(call, standing), standing)


def of_call(router: Router, call: Call, standing: Standing) -> Explanation:
    route = _route_of(standing)
    try:
        report = router.service.report(call.trace, call.signature, route, route in call.reports)
    except ServiceUnavailable:
        return _explanation(router, _held_report(call, standing), standing)
    return _explanation(router, report, standing)


def _explanation(
    router: Router, report: report_pb2.Report | None, standing: Standing | None
) -> Explanation:
    recompiles, forgotten = router.history.kept()
    return Explanation(
        report,
        routing=standing.routing() if standing else None,
        recompiles=recompiles,
        forgotten_recompile_count=forgotten,
    )


def _route_of(standing: Standing) -> str:
    """The one to report on."""
    return COMPILED if standing.route == PLAIN else standing.route


def _held_report(call: Call, standing: Standing) -> report_pb2.Report | None:
    """One from a cache has no stacks, so they are taken from the trace."""
    report = copy.deepcopy(call.reports.get(_route_of(standing)))
    if report is None or any(op.stack for op in report.host_ops):
        return report
    for op in report.host_ops:
        for file, line, function in _compat.stack_of(call.trace, op.node):
            op.stack.add(file=file, line=line, function=function)
    for group in report.groups:
        if frame := sources.own_frame(report.host_ops[group.host_ops[0]].stack):
            group.source.CopyFrom(frame)
    return report
