"""What a caller says of the machine on which it will run jaxlib's executables."""

import grpc
import numpy as np
import pytest
from jaxlib import version, xla_client

from graphkiln_client._shared.processor import as_lines, from_lines, this_processor
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer
from tests.support.executables import CpuExecutable

TASKS = "graphkiln_task_seconds_count"
FEATURES = "flags" if "flags" in this_processor() else "Features"

needs_topologies = pytest.mark.skipif(
    version.__version_info__ < (0, 11, 2) or "avx2" not in this_processor()[FEATURES],
    reason="Needs an AVX2 host and jaxlib 0.11.2 or later, which can serialize a CPU's topology.",
)


def changed(lines, **fields):
    return as_lines(from_lines(lines) | fields)


def compile_for(server, job, size):
    options = pb.CompileOptions(fetches=["y"], policy="all")
    request = pb.CompileRequest(content=layer(size), options=options, job=job)
    return server.stub.Compile(request).compilation


def artifact(result, kind="executable"):
    (found,) = [each for each in result.artifacts if each.kind == kind]
    return found


def cpu_topology():
    client = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return xla_client.get_topology_for_devices(client.local_devices()).serialize()


def job_on_this_cpu(topology):
    cpu = as_lines(this_processor())
    return pb.Job(jaxlib=version.__version__, cpu=cpu, cpu_topology=topology)


def job_on_another_cpu(topology):
    job = job_on_this_cpu(topology)
    features = [each for each in this_processor()[FEATURES].split() if "avx" not in each]
    job.cpu = changed(job.cpu, model="0", **{FEATURES: " ".join(features)})
    return job


def test_jobs_share_the_ordinary_executable_unless_their_own_can_and_must_be_made(server):
    ordinary = compile_for(server, None, 21)
    other_jaxlib = job_on_another_cpu(b"topology")
    other_jaxlib.jaxlib = "0.4.0"
    for job in (job_on_this_cpu(b"topology"), job_on_another_cpu(b""), other_jaxlib):
        shared = compile_for(server, job, 21)
        assert (shared.id, shared.cached) == (ordinary.id, True)


def test_a_bad_topology_fails_its_executable_alone(server):
    result = compile_for(server, job_on_another_cpu(b"\xff no topology"), 22)
    (failure,) = result.failures
    assert (result.state, failure.error.code) == ("succeeded", "INVALID_ARGUMENT")
    assert "topology" in failure.error.message
    assert not compile_for(server, None, 22).failures


def test_a_job_cannot_write_other_lines_of_a_fingerprint(server):
    job = job_on_another_cpu(b"topology")
    job.cpu += "jaxlib: 0.4.0\n"
    with pytest.raises(grpc.RpcError, match="The job's cpu is not lines like"):
        compile_for(server, job, 22)


@needs_topologies
def test_the_service_compiles_for_the_jobs_own_cpu(server):
    ordinary = compile_for(server, None, 23)
    rewrites = server.metric(TASKS, kind="rewrite")
    job = job_on_another_cpu(cpu_topology().replace(b"+avx", b"-avx"))
    own = compile_for(server, job, 23)
    assert server.metric(TASKS, kind="rewrite") == rewrites
    assert job.cpu in artifact(own).fingerprint

    def download(result):
        return server.rest.get(f"/v1/blobs/{artifact(result).digest}").content

    assert (b"+avx2" in download(ordinary), b"+avx2" in download(own)) == (True, False)
    x = np.random.default_rng(0).random((23, 23), np.float32)
    (y,) = CpuExecutable(download(own))(x, x)
    np.testing.assert_allclose(y, np.tanh(x @ x) + x, rtol=1e-5)

    specialized = server.stub.Specialize(
        pb.SpecializeRequest(
            function_digest=artifact(own, "function").digest, specs=["float32[23,23]"] * 2, job=job
        )
    )
    assert artifact(specialized).digest == artifact(own).digest
