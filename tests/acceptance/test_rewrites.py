"""Real graphs and programs, sent to a running server, give stock TensorFlow's results."""

from types import SimpleNamespace

import pytest

from graphkiln.service.messages import options_message
from graphkiln_client.v1 import kiln_pb2
from tests.support import shared
from tests.support.functions import assert_close, assert_same_steps
from tests.support.graphs import parsed

HEAVY = ("MatMul", "Conv2D", "Conv3D", "DepthwiseConv", "Einsum")


@pytest.fixture
def send(server):
    def compile_on_server(data, options):
        request = kiln_pb2.CompileRequest(content=data, options=options_message(options))
        compilation = server.stub.Compile(request).compilation
        graph = server.rest.get(f"/v1/compilations/{compilation.id}/graph").raise_for_status()
        return SimpleNamespace(graph=graph.content, report=compilation.report)

    return compile_on_server


def assert_heavy_ops_are_accounted_for(result):
    """Each one outside the clusters is in the report, for its shapes or for want of a kernel."""
    graph = parsed(result.graph)
    functions = {each.signature.name: each for each in graph.library.function}
    outside, pending = [], [graph.node]
    if result.report.function:
        pending.append(functions[result.report.function].node_def)
    while pending:
        for node in pending.pop():
            outside += [node.name] if any(word in node.op for word in HEAVY) else []
            named = [f.name for a in node.attr.values() for f in (a.func, *a.list.func) if f.name]
            pending += [functions[name].node_def for name in named if node.op != "XlaLaunch"]
    codes = {each.node: each.code for each in result.report.host_ops}
    assert {codes[name] for name in outside} <= {"dynamic_shape", "no_kernel"}


@pytest.mark.parametrize("entry", shared.corpus_entries())
def test_a_corpus_graph_gives_its_original_results(entry, send):
    corpus = shared.corpus()
    feeds = corpus.make_feeds(entry)
    expected = corpus.run(corpus.load(entry), entry, feeds)
    for options in ({"policy": "all"}, {"shapes": False}):
        result = send(shared.corpus_bytes(entry), shared.corpus_options(entry, **options))
        for pair in zip(corpus.run(parsed(result.graph), entry, feeds), expected, strict=True):
            assert_close(*pair)
        if "policy" in options:
            assert_heavy_ops_are_accounted_for(result)


@pytest.mark.parametrize("name", shared.case_names())
def test_a_program_gives_its_original_results_and_variables(name, send):
    for result in assert_same_steps(shared.cases().CASES[name], send, policy="all"):
        assert result.report.clusters
        assert_heavy_ops_are_accounted_for(result)
