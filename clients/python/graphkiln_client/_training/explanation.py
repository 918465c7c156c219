"""A function's report, as data and as text."""

import sysconfig
from collections.abc import Sequence
from pathlib import Path

from graphkiln_client._training import devices, request
from graphkiln_client._training.hooks import Trace
from graphkiln_client._training.service import Service
from graphkiln_client.v1 import report_pb2

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("purelib", "stdlib")),
    str(Path(__file__).parent),
)
_NODES_SHOWN = 3


class Explanation:
    """`report` is the service's message. `clusters` and `host_ops` are its main fields."""

    def __init__(self, report: report_pb2.Report) -> None:
        self.report = report
        self.clusters: Sequence[report_pb2.Cluster] = report.clusters
        self.host_ops: Sequence[report_pb2.HostOp] = report.host_ops

    def __str__(self) -> str:
        groups: dict[tuple[str, str], list[report_pb2.HostOp]] = {}
        for each in self.host_ops:
            groups.setdefault((_place(each), each.reason), []).append(each)
        lines = [
            f"Compiled ops: {self.report.compiled_op_count}. Clusters: {len(self.clusters)}. "
            f"Ops on the host: {len(self.host_ops)}."
        ]
        for (place, reason), ops in groups.items():
            shown = ", ".join(f"{each.node} ({each.op})" for each in ops[:_NODES_SHOWN])
            more = f" and {len(ops) - _NODES_SHOWN} more" if len(ops) > _NODES_SHOWN else ""
            lines += ["", place, f"  {shown}{more}", f"  {reason}"]
        return "\n".join(lines)

    __repr__ = __str__


def explain(
    service: Service, name: str, trace: Trace, signature: request.Signature | None
) -> Explanation:
    signature = signature or request.Signature(scope=devices.scope())
    graph = request.graph_of(trace, signature)
    # Inside the graph they are part of the cache key, so the lines are this job's own.
    graph.debug_info.CopyFrom(request.stack_traces(trace))
    options = request.options_of(trace, signature, service.settings)
    data = graph.SerializeToString(deterministic=True)
    site = service.site(signature.device)
    return Explanation(service.compile(name, site, data, options).report)


def _place(op: report_pb2.HostOp) -> str:
    """The innermost line that is the user's own."""
    own = [frame for frame in op.stack if not frame.file.startswith(_LIBRARIES)] or op.stack
    return f"{own[-1].file}:{own[-1].line} in {own[-1].function}" if own else "(no source line)"
