"""How much faster a repeated request is answered than the first, by a real server.

Run it from the repository's root: `uv run python -m benchmarks.repeat_request`.
"""

import hashlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from graphkiln_client.v1 import kiln_pb2
from tests.service.running import Server, running_server

TARGET_RATIO = 100
REPEATS = 50
LAYERS = (4, 32, 128)


def training_graph(layers: int, width: int) -> Any:
    """An MLP's forward pass, gradients and updates. Fetch `loss` and keep `train`."""
    with tf.Graph().as_default() as graph:
        values = tf.compat.v1.placeholder(tf.float32, [32, width], name="x")
        variables = []
        for _ in range(layers):
            kernel, bias = tf.Variable(tf.eye(width)), tf.Variable(tf.zeros([width]))
            variables += [kernel, bias]
            values = tf.nn.gelu(values @ kernel + bias)
        loss = tf.reduce_mean(tf.square(values), name="loss")
        pairs = zip(variables, tf.gradients(loss, variables), strict=True)
        tf.group([variable.assign_sub(0.01 * slope) for variable, slope in pairs], name="train")
    return graph.as_graph_def()


def over_rest(server: Server, graph: bytes) -> Callable[[], None]:
    def request() -> None:
        server.post(graph, fetch="loss", keep="train", policy="all").raise_for_status()

    return request


def over_grpc(server: Server, graph: bytes) -> Callable[[], None]:
    server.stub.UploadBlob(iter([kiln_pb2.UploadBlobRequest(chunk=graph)]))
    options = kiln_pb2.CompileOptions(fetches=["loss"], keep=["train"], policy="all")

    def request() -> None:
        digest = hashlib.sha256(graph).hexdigest()
        server.stub.Compile(kiln_pb2.CompileRequest(digest=digest, options=options))

    return request


def seconds(request: Callable[[], None]) -> float:
    started = time.perf_counter()
    request()
    return time.perf_counter() - started


def main() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as cache, running_server(cache, "--workers", "1") as server:
        # A worker's first task pays for one-time set-up, which would flatter the ratio.
        over_rest(server, training_graph(1, 8).SerializeToString())()
        print("| Ops | Protocol | First | Repeated (median) | Ratio |\n|---|---|---|---|---|")
        for layers in LAYERS:
            # Each protocol has its own width, so that neither finds the other's executables.
            for name, prepare, width in (("REST", over_rest, 64), ("gRPC", over_grpc, 72)):
                graph = training_graph(layers, width)
                request = prepare(server, graph.SerializeToString())
                first = seconds(request)
                again = statistics.median(seconds(request) for _ in range(REPEATS))
                ratios.append(first / again)
                print(
                    f"| {len(graph.node):,} | {name} | {first:.2f} s | {again * 1000:.1f} ms "
                    f"| {ratios[-1]:,.0f} |"
                )
    if min(ratios) < TARGET_RATIO:
        sys.exit(f"The lowest ratio is under the target of {TARGET_RATIO}.")


if __name__ == "__main__":
    main()
