"""The service keeps verdicts for its own build, and refuses a report that makes no sense."""

import math

import grpc
import pytest

from graphkiln_client.v1 import kiln_pb2 as pb

SECONDS = {"plain": 2.0, "compiled": 1.0}


def verdict(**fields):
    return pb.Verdict(**{"key": "a" * 64, "route": "compiled", "step_seconds": SECONDS} | fields)


def test_a_verdict_is_found_by_its_key_and_its_hint_if_its_build_is_current(server):
    def found(key):
        return server.stub.GetVerdict(pb.GetVerdictRequest(key=key * 64))

    current = verdict(hint="b" * 64, build=found("a").toolchain.build)
    server.stub.ReportSteps(pb.ReportStepsRequest(verdicts=[current, verdict(key="c" * 64)]))
    assert found("a").verdict == found("b").verdict == current
    assert not found("c").HasField("verdict")


@pytest.mark.parametrize(
    "fields",
    [
        {"calls": {"my label": 1}},
        {"calls": {"artifact": -1}},
        {"plain_seconds": math.nan},
        {"verdicts": [verdict(key="../x")]},
        {"verdicts": [verdict(route="host-convolutions")]},
        {"verdicts": [verdict(step_seconds={"compiled": math.inf})]},
    ],
)
def test_a_bad_report_is_refused(server, fields):
    with pytest.raises(grpc.RpcError) as caught:
        server.stub.ReportSteps(pb.ReportStepsRequest(**fields))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
