"""Times a SavedModel's first answer in a fresh process, compiled ahead and with `jit_compile=True`.

It fails if an answer differs from the plain model's.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import graphkiln_client as kiln
from benchmarks import workloads
from benchmarks.forks import in_a_new_process
from benchmarks.training_report import table
from tests.service.running import COMMAND, running_server

MODELS = ("mlp", "convnet", "transformer", "lstm", "MobileNetV2")


def save(name, folder):
    """Returns a batch."""
    keras.utils.set_random_seed(0)
    if name in workloads.MODELS:
        model, batch = workloads.MODELS[name](np.random.RandomState(0))
    else:
        model = getattr(keras.applications, name)(weights=None)
        batch = np.ones((1, *model.input_shape[1:]), np.float32)
    spec = tf.TensorSpec((None, *batch.shape[1:]), batch.dtype)
    for kind, jit_compile in (("plain", None), ("jit", True)):
        module = tf.Module()
        module.weights = [each.value for each in model.variables]
        module.serve = tf.function(lambda x: model(x), [spec], jit_compile=jit_compile)
        tf.saved_model.save(module, folder / kind)
    return batch


def answer(folder, batch, loader):
    """Returns the seconds to load, to answer first and to answer later, and the answer."""
    if loader == "flag":
        (executables,) = folder.glob("assets.extra/graphkiln/cpu-*")
        os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={executables}"
    load = kiln.load_model if loader == "client" else tf.saved_model.load
    batch, moments = tf.constant(batch), [time.perf_counter()]
    model = load(folder)
    moments.append(time.perf_counter())
    for _ in range(31):
        result = model.serve(batch).numpy()
        moments.append(time.perf_counter())
    loading, first, *later = np.diff(moments)
    return (loading, first, statistics.median(later)), result


def measure(name, folder, server, repeats):
    batch = in_a_new_process(save, (name, folder))
    flags = ["-o", folder / "compiled", "--batch-size", str(len(batch)), "--server", server.grpc]
    subprocess.run(
        [*COMMAND, "rewrite-model", folder / "plain", *flags], check=True, capture_output=True
    )
    routes = {"plain": "plain", "jit": "jit", "client": "compiled", "flag": "compiled"}
    runs = {route: [] for route in routes}
    for _ in range(repeats):
        for route, kind in routes.items():
            runs[route].append(in_a_new_process(answer, (folder / kind, batch, route)))
            np.testing.assert_allclose(runs[route][-1][1], runs["plain"][0][1], 1e-3, 1e-4)
    return {route: np.min([run[0] for run in each], axis=0) for route, each in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--repeats", type=int, default=3, help="the quickest of these counts")
    given, rows = parser.parse_args(), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(Path(scratch, "cache"), log=subprocess.DEVNULL) as server,
    ):
        for name in given.models or MODELS:
            times = measure(name, Path(scratch, name), server, given.repeats)
            jit, client = times["jit"], times["client"]
            ratios = [jit[1] / client[1], jit[1] / times["flag"][1], sum(jit[:2]) / sum(client[:2])]
            ratios += [client[2] / times[peer][2] for peer in ("jit", "plain")]
            rows.append([name, f"{1000 * jit[1]:,.0f}", *(f"{each:.2f}" for each in ratios)])
    header = ["Model", "First answer of jit, ms", "Times sooner, client", "Times sooner, flag"]
    print(table([*header, "With loading", "Later, of jit", "Later, of plain"], rows))


if __name__ == "__main__":
    main()
