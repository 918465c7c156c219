"""The executables of real graphs: device code for a GPU, and the right results on the CPU."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import json_format

from graphkiln.ir import protos
from graphkiln.service.messages import options_message
from graphkiln.verify import comparison
from graphkiln_client.v1 import kiln_pb2
from tests.acceptance.plain_function import PlainFunction, outputs
from tests.support import shared
from tests.support.device_code import cuda_architectures, is_for_cuda
from tests.support.functions import function_request
from tests.support.sampling import sample, without_the_largest

GPU = "cuda:sm_90"
NO_WORK = {
    "bigdl_consts.pbtxt",
    "mlnet_dtypes.saved_model.pb",
    "mlnet_strings.saved_model.pb",
    "serving_counter.saved_model.pb",
}
"""The subjects in which XLA can compile nothing."""
NO_GPU_WORK = NO_WORK | {"ngraph_axpy_int8.pbtxt"}


def corpus_requests(entry):
    return [(shared.corpus_bytes(entry), shared.corpus_options(entry, policy="all"))]


def case_requests(name):
    python_function, calls, _ = shared.cases().CASES[name]()
    function = tf.function(python_function)
    requests = (
        function_request(function.get_concrete_function(*args), args, policy="all")
        for args in calls
    )
    return [(data, options) for options, data in {o: d for d, o in requests}.items()]


def blob(server, digest):
    return server.rest.get(f"/v1/blobs/{digest}").raise_for_status().content


def executables(server, name, requests, target):
    """Yields (rewritten graph, cluster, executable) once for each distinct program."""
    seen = set()
    for data, options in requests:
        options = options_message(replace(options, targets=(target,)))
        result = server.stub.Compile(kiln_pb2.CompileRequest(content=data, options=options))
        compilation = result.compilation
        assert list(compilation.failures) == []
        digests = {
            artifact.cluster: artifact.digest
            for artifact in compilation.artifacts
            if (artifact.kind, artifact.target) == ("executable", target)
        }
        lowered = [each for each in compilation.report.clusters if each.HasField("binding")]
        assert digests.keys() == {cluster.name for cluster in lowered}
        assert lowered or not compilation.report.clusters
        # No false alarm.
        assert "miscompiled" not in {each.code for each in compilation.report.host_ops}
        assert "recompiled" not in {proof.outcome for each in lowered for proof in each.proofs}
        graph_def = protos.GraphDef.FromString(blob(server, compilation.graph_digest))
        for cluster in lowered:
            if cluster.binding.key not in seen:
                seen.add(cluster.binding.key)
                yield graph_def, cluster, blob(server, digests[cluster.name])
    assert bool(seen) == (name not in (NO_GPU_WORK if target == GPU else NO_WORK))


@pytest.fixture(scope="module")
def run_elsewhere():
    """Runs an executable in a process that has never imported TensorFlow."""
    command = [sys.executable, "-m", "tests.acceptance.executable_host"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as host:

        def run(cluster, executable, arguments):
            manifest = json_format.MessageToDict(cluster, always_print_fields_with_no_presence=True)
            pickle.dump((manifest, executable, arguments), host.stdin)
            host.stdin.flush()
            answer = pickle.load(host.stdout)
            if isinstance(answer, Exception):
                raise answer
            return answer

        yield run


def check_cpu(server, run_elsewhere, name, requests):
    for graph_def, cluster, executable in executables(server, name, requests, "cpu"):
        function = PlainFunction(graph_def, cluster)
        call = function.accepted_call()
        assert call, f"TensorFlow raises on every input tried for {cluster.name}"
        results, updated = run_elsewhere(cluster, executable, call.arguments)
        untouched = {index: call.arguments[index] for index in call.variables}
        actual = outputs([results[index] for index in range(len(results))], untouched | updated)
        for position, pair in enumerate(zip(call.outputs, actual, strict=True)):
            if position not in function.undefined:
                assert_same_output(function, call, position, *pair, cluster.name)


def assert_same_output(function, call, position, expected, actual, name):
    if comparison.gap([expected], [actual]) <= function.tolerance:
        return
    again = function.call(call.values).outputs[position]
    nudged = function.call(replace(call.values, nudge=1)).outputs[position]
    assert comparison.as_randomness(
        name, [[expected], [again]], [actual], function.tolerance
    ) or comparison.as_rounding(name, [expected], [nudged], [actual]), (
        f"output {position}: {comparison.mismatch(name, [expected], [actual], function.tolerance)}"
    )


def check_gpu(server, name, requests):
    compiled = [executable for _, _, executable in executables(server, name, requests, GPU)]
    assert all(map(is_for_cuda, compiled))
    architectures = {each for executable in compiled for each in cuda_architectures(executable)}
    assert architectures == ({90} if compiled else set())


@pytest.mark.parametrize("entry", without_the_largest(shared.corpus_entries()))
def test_corpus_executables_give_their_clusters_results(server, run_elsewhere, entry):
    check_cpu(server, run_elsewhere, entry["file"], corpus_requests(entry))


@pytest.mark.parametrize("name", shared.case_names())
def test_program_executables_give_their_clusters_results(server, run_elsewhere, name):
    check_cpu(server, run_elsewhere, name, case_requests(name))


@pytest.mark.parametrize("entry", without_the_largest(sample(shared.corpus_entries())))
def test_the_corpus_compiles_for_a_gpu(server, entry):
    check_gpu(server, entry["file"], corpus_requests(entry))


@pytest.mark.parametrize("name", sample(shared.case_names()))
def test_the_programs_compile_for_a_gpu(server, name):
    check_gpu(server, name, case_requests(name))
