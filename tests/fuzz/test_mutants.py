"""A damaged request gets a result or a refusal. GRAPHKILN_TEST_MUTANTS sets how many to try."""

import contextlib
import os

import pytest

from graphkiln.errors import InvalidInput, NotFound
from graphkiln.ops.registry import LOWERED
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from graphkiln_client.v1 import kiln_pb2
from tests.fuzz.lone_ops import lone_op
from tests.fuzz.mutation import mutant
from tests.fuzz.seeds import make_seeds
from tests.fuzz.sending import send
from tests.fuzz.texts import attr, constant
from tests.service.graphs import FLOAT, node, placeholder
from tests.support.graphs import reasons

COUNT = int(os.environ.get("GRAPHKILN_TEST_MUTANTS", "300"))


@pytest.fixture(scope="module")
def seeds():
    return make_seeds()


def accepted(requests):
    count = 0
    for request in requests:
        with contextlib.suppress(InvalidInput, NotFound):
            send(request)
            count += 1
    return count


def test_mutants_cause_no_internal_error(seeds):
    assert COUNT / 5 < accepted(mutant(seeds, number) for number in range(COUNT)) < COUNT


def test_senseless_ops_cause_no_internal_error():
    names = sorted(LOWERED)
    assert accepted(lone_op(names, 7 * number) for number in range(COUNT)) > COUNT / 2


def post(server, request):
    options = request.options
    if request.call == "specialize":
        upload = server.stub.UploadBlob(iter([kiln_pb2.UploadBlobRequest(chunk=request.data)]))
        body = {"function_digest": upload.digest, "specs": options.args, "targets": ["none"]}
        return server.rest.post("/v1/specializations", json=body)
    query = {"input_format": options.input_format, "function": options.function}
    if request.call != "inspect":
        query |= {"fetch": options.fetches, "feed": options.feeds, "signature": options.signature}
    if request.call != "extract":
        query |= {"arg": options.args, "semantics": options.semantics}
    if request.call == "rewrite":
        query |= {"pass": options.passes, "form": options.form, "policy": options.policy}
    route = {"rewrite": "compilations", "inspect": "inspections", "extract": "extractions"}
    return server.rest.post(f"/v1/{route[request.call]}", content=request.data, params=query)


def test_a_server_answers_every_mutant(seeds, server):
    restarts, statuses = server.metric("graphkiln_worker_restarts_total"), set()
    for number in range(COUNT, COUNT + COUNT // 8):
        response = post(server, mutant(seeds, number))
        assert response.status_code < 500, (number, response.text)
        statuses.add(response.status_code)
    assert statuses >= {200, 400}
    assert server.rest.get("/readyz").is_success
    assert server.metric("graphkiln_worker_restarts_total") == restarts


def integers(name, *shape, each=1):
    return constant(name, *shape, dtype="DT_INT32", elements=f"int_val: {each}")


X = placeholder("x", 2, 2)
QUEUE = attr("component_types", "list { type: DT_FLOAT }")
GATHER = attr("Tparams", "type: DT_FLOAT") + "".join(
    attr(name, "type: DT_INT32") for name in ("Tindices", "Taxis")
)
FATAL = {
    "stray tensor": X
    + node(
        "y", "Neg", "x", attrs=FLOAT + attr("a", "tensor { tensor_shape { dim { size: -2 } } }")
    ),
    "matrix of sizes": X
    + constant("sizes", 1, 2, dtype="DT_INT64")
    + integers("axis")
    + node("y", "SplitV", "x", "sizes", "axis", attrs=FLOAT + attr("num_split", "i: 2")),
    "negative length": X.replace("FLOAT", "COMPLEX64")
    + integers("lengths", 2, each=-1)
    + node("y", "IRFFT2D", "x", "lengths", attrs=""),
    "vector of counts": node("queue", "FIFOQueueV2", attrs=QUEUE)
    + integers("count", 2)
    + node("y", "QueueDequeueManyV2", "queue", "count", attrs=QUEUE),
    "more shapes than results": node(
        "y",
        "XlaCallModule",
        attrs=attr("Tin", "list {}")
        + attr("Tout", "list { type: DT_FLOAT }")
        + attr("Sout", "list { shape {} shape {} }")
        + attr("module", "s: ''")
        + attr("version", "i: 9"),
    ),
    "too many batch dimensions": X
    + integers("rows", 2)
    + placeholder("axis").replace("FLOAT", "INT32")
    + node("y", "GatherV2", "x", "rows", "axis", attrs=GATHER + attr("batch_dims", "i: 9")),
    "long vector of sizes": X
    + placeholder("sizes", 2**24).replace("FLOAT", "INT32")
    + node("y", "Reshape", "x", "sizes"),
}


@pytest.mark.parametrize("name", FATAL)
def test_an_op_that_would_abort_tensorflow_stays_on_the_host(name):
    result = rewrite(FATAL[name].encode(), Options(policy="all", semantics="xla"))
    assert "y" in reasons(result)


def test_a_constant_may_have_more_dimensions_than_numpy():
    result = rewrite((constant("c", *[1] * 70) + node("y", "Neg", "c")).encode(), Options())
    assert list(result.report.fetches) == ["y:0"]


def test_a_constant_of_another_dtype_than_it_declares_is_not_lowered():
    steps = integers("steps", 1).replace("tensor { dtype: DT_INT32", "tensor { dtype: DT_COMPLEX64")
    assert "COMPLEX64" in steps
    slicing = FLOAT + attr("Index", "type: DT_INT32")
    graph = (
        X
        + integers("at", 1)
        + steps
        + node("y", "StridedSlice", "x", "at", "at", "steps", attrs=slicing)
    )
    assert "y" in reasons(rewrite(graph.encode(), Options(policy="all", semantics="xla")))
