"""A report in a few words."""

from graphkiln_client._shared.wording import count
from graphkiln_client.v1.report_pb2 import Report


def placement(report: Report) -> str:
    return (
        f"{count(report.compiled_op_count, 'op')} in {count(len(report.clusters), 'cluster')}, "
        f"{len(report.host_ops)} on the host"
    )
