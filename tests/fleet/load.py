"""Requests to a fleet over both protocols, and what each of them got."""

import contextlib
import hashlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import numpy as np
from google.protobuf.json_format import ParseDict

from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.kiln_pb2_grpc import KilnStub
from tests.fleet.running import get, post
from tests.service.graphs import two_clusters
from tests.service.running import PATIENCE_SECONDS, channel_to, eventually
from tests.support.executables import CpuExecutable
from tests.trust.guarded import ADA

OPTIONS = pb.CompileOptions(fetches=["z"], policy="all")
fresh_sizes = itertools.count(333)
"""Sizes of `two_clusters` that no other test uses."""
_PAUSE_SECONDS = 3


class Retryable(Exception):
    pass


def over_rest(front, graph):
    with _retryable_if_cut_off():
        return ParseDict(_checked(post(front, graph)).json(), pb.Compilation())


def over_grpc(front, graph):
    return over_grpc_to(front.address, graph)


def over_grpc_to(address, graph):
    with channel_to(address, ADA) as channel:
        request = pb.CompileRequest(content=graph, options=OPTIONS)
        try:
            return KilnStub(channel).Compile(request, timeout=PATIENCE_SECONDS).compilation
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                raise Retryable(error.details()) from error
            raise


def essence(compilation):
    """What must be the same whoever made it. Two compiles of a program differ in their bytes."""
    assert compilation.state == "succeeded"
    assert not compilation.failures
    artifacts = [
        (each.cluster, each.kind, each.fingerprint if each.kind == "executable" else each.digest)
        for each in compilation.artifacts
    ]
    return compilation.graph_digest, sorted(artifacts)


class Load:
    """Any outcome but a whole result or a retryable error is an exception, and so is a hang."""

    def __init__(self, fronts, training):
        self.fronts = fronts
        self.training = training
        self.results = []
        self.executables = {}
        self.sizes = [next(fresh_sizes)]
        self.damage_expected = False

    def ask(self, front, size, protocol=over_rest):
        """Returns the compilation once all its blobs have been checked, or None for a retry."""
        try:
            compilation = protocol(front, two_clusters(size))
            self.results.append((size, essence(compilation)))
            self._download(front, compilation.graph_digest)
            for each in compilation.artifacts:
                content = self._download(front, each.digest)
                if each.kind == "executable":
                    self.executables[size, each.cluster, each.digest] = content
        except Retryable:
            return None
        return compilation

    def recovers(self):
        """Waits until each front end serves new work and old."""
        size = next(fresh_sizes)
        for front, wanted in itertools.product(self.fronts, (size, self.sizes[0])):
            eventually(lambda front=front, wanted=wanted: self.ask(front, wanted))

    def compare_with(self, server):
        """Every result must equal that server's, and every executable compute what its does."""
        references = {
            size: over_grpc_to(server.grpc, two_clusters(size)) for size, _ in self.results
        }
        for size, result in self.results:
            assert result == essence(references[size])
        assert self.executables
        for (size, name, _), content in self.executables.items():
            reference = references[size]
            (cluster,) = [each for each in reference.report.clusters if each.name == name]
            (digest,) = [
                each.digest
                for each in reference.artifacts
                if (each.cluster, each.kind) == (name, "executable")
            ]
            random = np.random.default_rng(size)
            inputs = [
                random.standard_normal((size, size), np.float32) / np.float32(size**0.5)
                for _ in cluster.binding.parameters
            ]
            expected = CpuExecutable(server.rest.get(f"/v1/blobs/{digest}").content)(*inputs)
            np.testing.assert_allclose(CpuExecutable(content)(*inputs), expected, atol=1e-6)

    @contextlib.contextmanager
    def running(self):
        """One thread sends new graphs, and another repeats earlier ones."""
        done = threading.Event()

        def fresh(turn):
            self.sizes.append(next(fresh_sizes))
            return self.sizes[-1]

        def send(choose_size):
            ways = itertools.cycle(itertools.product((over_rest, over_grpc), self.fronts))
            for turn, (protocol, front) in enumerate(ways):
                self.ask(front, choose_size(turn), protocol)
                if done.wait(_PAUSE_SECONDS):
                    return

        with ThreadPoolExecutor() as threads:
            choices = (fresh, lambda turn: self.sizes[turn // 4 % len(self.sizes)])
            senders = [threads.submit(send, each) for each in choices]
            try:
                yield self
            finally:
                done.set()
        for sender in senders:
            sender.result()

    def _download(self, front, digest):
        with _retryable_if_cut_off():
            response = get(front, f"/v1/blobs/{digest}")
        if response.status_code == 404 and self.damage_expected:
            assert "repeat the request" in response.text
            raise Retryable(response.text)
        assert hashlib.sha256(_checked(response).content).hexdigest() == digest
        return response.content


def _checked(response):
    if response.status_code == 503:
        raise Retryable(response.text)
    assert response.status_code == 200, response.text
    return response


@contextlib.contextmanager
def _retryable_if_cut_off():
    try:
        yield
    except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
        raise Retryable(str(error)) from error
