"""A report, as text and as JSON."""

import dataclasses
import json
from collections.abc import Sequence

from graphkiln_client._explain import text
from graphkiln_client._explain.account import Account, Group, Op, Recompile, Routing, Share
from graphkiln_client._shared import sources
from graphkiln_client.v1 import report_pb2


class Explanation:
    """Prints as text. `report` is the service's message; `clusters` and `host_ops` are from it."""

    def __init__(
        self,
        report: report_pb2.Report | None,
        *,
        routing: Routing | None = None,
        recompiles: Sequence[Recompile] = (),
        forgotten_recompile_count: int = 0,
    ) -> None:
        has_report, report = report is not None, report or report_pb2.Report()
        self.report, self.routing = report, routing
        self.clusters: Sequence[report_pb2.Cluster] = report.clusters
        self.host_ops: Sequence[report_pb2.HostOp] = report.host_ops
        self._account = Account(
            routing=routing,
            has_report=has_report,
            ops=_share(report.compiled_op_count, len(report.host_ops)),
            flops=_share(report.compiled_flops, report.host_flops),
            unsized_op_count=report.unsized_op_count,
            clusters=[each.name for each in report.clusters],
            groups=[_group(each, report) for each in report.groups or _unranked_groups(report)],
            recompiles=list(recompiles),
            forgotten_recompile_count=forgotten_recompile_count,
        )

    def to_text(self, width: int | None = None) -> str:
        """With no `width`, each fact has one line however long."""
        return text.render(self._account, width)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self._account), indent=2)

    def __repr__(self) -> str:
        return self.to_text()


def _share(compiled: float, host: float) -> Share:
    total = compiled + host
    return Share(compiled, host, 100 * compiled / total if total else None)


def _group(group: report_pb2.HostGroup, report: report_pb2.Report) -> Group:
    ops = (report.host_ops[position] for position in group.host_ops)
    return Group(
        source=sources.source_of(group.source) if group.HasField("source") else None,
        scope=group.scope,
        layers=list(group.layers),
        code=group.code,
        reason=group.reason,
        cure=group.cure,
        ops=[Op(each.node, each.op, each.reason) for each in ops],
        clusters_before=list(group.clusters_before),
        clusters_after=list(group.clusters_after),
        crossing_bytes=group.crossing_bytes if report.groups else None,
        unsized_tensor_count=group.unsized_tensor_count,
        flops=group.flops,
        consequences=list(group.consequences),
    )


def _unranked_groups(report: report_pb2.Report) -> list[report_pb2.HostGroup]:
    """An older service sends only the host ops, and so does one whose grouping failed."""
    groups: dict[tuple[object, str], report_pb2.HostGroup] = {}
    for position, op in enumerate(report.host_ops):
        frame = sources.own_frame(op.stack)
        key = frame and (frame.file, frame.line), op.reason
        if key not in groups:
            groups[key] = report_pb2.HostGroup(source=frame, code=op.code, reason=op.reason)
        groups[key].host_ops.append(position)
    return list(groups.values())
