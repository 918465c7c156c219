"""What stock TensorFlow's own passes make of graphs, read from its debugging dumps.

TensorFlow reads its flags once, so each call of `dumps` starts a process: pass it every graph.

    [dump] = stock.dumps([stock.Request(graph_def, fetches=["y:0"], feeds=["x:0"])])
    dump.graphs["marked"]

Nothing is run or compiled. From "before_marking" on, a feed `x:0` is an `_Arg` named
`_arg_x_0_{index}`, a fetch is a `_Retval`, and what they do not need is gone. A graph with
nothing to compile has no "marked" stage.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

STAGES = {
    "encapsulate_xla_computations_before": "before_computations",
    "encapsulate_xla_computations_halfway": "computations",
    "encapsulate_xla_computations_after": "launched_computations",
    "before_mark_for_compilation": "before_marking",
    "mark_for_compilation": "marked",
    "encapsulate_subgraphs_before": "before_encapsulation",
    "encapsulate_subgraphs_after": "encapsulated",
    "build_xla_ops": "xla_ops",
}
"""The key in `Dump.graphs` for each of TensorFlow's file names, in the order of its passes."""

_LOGGED = ("encapsulate_subgraphs_pass", "build_xla_ops_pass", "encapsulate_xla_computations_pass")
_GLOBAL_JIT = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"


class Request(NamedTuple):
    graph_def: object
    fetches: Sequence[str] = ()
    feeds: Sequence[str] = ()
    targets: Sequence[str] = ()


class Dump(NamedTuple):
    graphs: dict
    """A GraphDef for each stage that TensorFlow reached."""
    error: str
    """Why it went no further, as `InvalidArgumentError: ...`, or empty."""


def dumps(requests, flags="", global_jit=True, stages=None, inline=False):
    """One `Dump` per request. `flags` adds to TF_XLA_FLAGS; `stages` saves reading the others.

    With `inline`, TensorFlow first inlines calls, which it otherwise leaves to Grappler.
    """
    from tensorflow.core.framework.graph_pb2 import GraphDef

    work = [(each[0].SerializeToString(), *map(list, each[1:]), inline) for each in requests]
    with tempfile.TemporaryDirectory() as directory:
        exchange = Path(directory, "exchange")
        exchange.write_bytes(pickle.dumps((work, set(stages or STAGES.values()))))
        environment = {
            **os.environ,
            "CUDA_VISIBLE_DEVICES": "",
            "TF_DUMP_GRAPH_PREFIX": directory,
            "TF_DUMP_GRAPH_FMT": "BIN",
            "TF_CPP_VMODULE": ",".join(f"{each}=1" for each in _LOGGED),
            "TF_XLA_FLAGS": f"{_GLOBAL_JIT * global_jit} --tf_xla_clustering_debug {flags}",
        }
        command = [sys.executable, "-P", __file__, exchange]
        done = subprocess.run(command, env=environment, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
        results = pickle.loads(exchange.read_bytes())
    return [
        Dump({stage: GraphDef.FromString(data) for stage, data in graphs.items()}, error)
        for graphs, error in results
    ]


def _prepare(data, fetches, feeds, targets, inline):
    """Has a session build its executors, which runs the passes."""
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    v1 = tf.compat.v1
    config = v1.ConfigProto(allow_soft_placement=True, device_count={"CPU": 3})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.graph_options.optimizer_options.do_function_inlining = inline
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(v1.GraphDef.FromString(data), name="")
        with v1.Session(graph=graph, config=config) as session:
            options = CallableOptions(feed=feeds, fetch=fetches, target=targets)
            session._make_callable_from_options(options)
    except (tf.errors.OpError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _collect(directory, stages):
    """Takes the dumps away. Of several of one stage, the first is the session's own graph."""
    found = []
    for path in directory.glob("*.pb"):
        name, number = re.fullmatch(r"(.*?)(?:_(\d+))?", path.stem).groups("0")
        if STAGES.get(name) in stages:
            found.append((int(number), STAGES[name], path.read_bytes()))
        path.unlink()
    return {stage: data for _, stage, data in sorted(found, reverse=True)}


def _main(exchange):
    work, stages = pickle.loads(exchange.read_bytes())
    results = []
    for request in work:
        error = _prepare(*request)
        results.append((_collect(exchange.parent, stages), error))
    exchange.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
