"""Asks the service for a trace's report."""

from graphkiln_client._training import devices, request
from graphkiln_client._training.hooks import Trace
from graphkiln_client._training.service import Service
from graphkiln_client.v1 import report_pb2


def report_of(
    service: Service, name: str, trace: Trace, signature: request.Signature | None = None
) -> report_pb2.Report:
    signature = signature or request.Signature(scope=devices.scope())
    graph = request.graph_of(trace, signature)
    # Inside the graph they are part of the cache key, so the lines are this job's own.
    graph.debug_info.CopyFrom(request.stack_traces(trace))
    options = request.options_of(trace, signature, service.settings)
    data = graph.SerializeToString(deterministic=True)
    return service.compile(name, service.site(signature.device), data, options).report
