"""The sound requests that mutation starts from."""

import random
import re
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format

from graphkiln.ir import protos
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.fuzz.mutation import Seed
from tests.properties.programs import SHAPE, Program
from tests.service.graphs import two_clusters
from tests.support.functions import function_request
from tests.support.graphs import graph_of, v1

EXAMPLE = Path(__file__).parents[2] / "examples/graph.pbtxt"


def network(x):
    image = tf.reshape(tf.tile(x, [4, 4]), [1, 6, 6, 4])
    kernel = tf.ones([2, 2, 4, 4])
    convolved = tf.nn.bias_add(tf.nn.conv2d(image, kernel, 1, "SAME"), tf.ones([4]))
    normal = v1.nn.fused_batch_norm(convolved, tf.ones([4]), tf.zeros([4]))[0]
    pooled = tf.nn.avg_pool2d(tf.nn.max_pool2d(normal, 2, 2, "VALID"), 2, 1, "SAME")
    return tf.gradients(tf.nn.depth_to_space(pooled, 2), [image, kernel])[0]


def indexing(x):
    rows = tf.argmax(x, 1, tf.int32)
    picked = tf.gather(x, rows) + tf.one_hot(rows, 3) + tf.math.unsorted_segment_sum(x, rows, 3)
    padded = tf.pad(picked, [[1, 0], [0, 1]])[1:, :-1]
    ramp = tf.cast(tf.range(tf.shape(x)[0]) // 2, tf.float32) + tf.fill([3], 2.0)
    stacked = tf.stack(tf.unstack(tf.cumsum(padded, 1)))
    return tf.einsum("ij,j->ij", stacked, ramp) + tf.math.top_k(x, 1)[0]


def listed(x):
    return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: tf.sin(row), lambda: -row), x)


def called(x):
    compiled = tf.function(lambda y: tf.tanh(y @ y), jit_compile=True)
    return tf.function(lambda y: compiled(y) + tf.reshape(y, tf.shape(y)))(x)


def random_program(seed):
    return lambda x: Program(random.Random(seed), None, tf.constant([2, 0, 1])).run([x], 4)[-1]


def _repeatable(data, function=""):
    """A graph and its function's name, without what depends on the process that traced them."""
    graph = protos.GraphDef.FromString(data)
    graph.ClearField("debug_info")
    for each in graph.library.function:
        each.signature.control_output.sort()
    graph.library.function.sort(key=lambda each: _serial_number(each.signature.name))
    names = [each.signature.name for each in graph.library.function]
    renamed = {name: f"function_{position}" for position, name in enumerate(names)}
    text = text_format.MessageToString(graph)
    for name in reversed(names):
        text = re.sub(rf"{re.escape(name)}(?!\d)", renamed[name], text)
    text = re.sub(r'(?<=s: ")(\w+-)?\d+(?=")', "serial", text)
    return protos.serialize(text_format.Parse(text, protos.GraphDef())), renamed.get(function, "")


def _serial_number(function):
    return int(function.rpartition("_")[2])


def _graph(program, functional=True):
    def build():
        x = v1.placeholder(tf.float32, SHAPE, "x")
        weights = v1.get_variable("w", initializer=tf.ones(SHAPE), use_resource=functional)
        y = tf.identity(program(x * weights), "y")
        tf.group(weights.assign_add(x), y, name="step")

    data, _ = _repeatable(graph_of(build, functional).SerializeToString())
    return Seed(data, Options(fetches=("y",), keep=("step",), policy="all"))


def _function(program):
    weights = tf.Variable(tf.ones(SHAPE))

    def step(x):
        weights.assign_add(x)
        return program(x * weights)

    x = tf.ones(SHAPE)
    concrete = tf.function(step, autograph=False).get_concrete_function(x)
    data, options = function_request(concrete, [x], policy="all")
    data, name = _repeatable(data, options.function)
    return Seed(data, replace(options, function=name))


def _cluster(seed):
    result = rewrite(seed.graph, seed.options)
    cluster, program = max(
        zip(result.report.clusters, result.programs, strict=True),
        key=lambda pair: len(pair[1].function),
    )
    library = protos.FunctionDefLibrary.FromString(program.function)
    specs = tuple(each.spec for each in cluster.arguments)
    options = Options(function=library.function[-1].signature.name, args=specs)
    return Seed(protos.serialize(protos.GraphDef(library=library)), options, is_cluster=True)


def make_seeds():
    programs = [network, indexing, listed, called, *map(random_program, range(2))]
    texts = [EXAMPLE.read_bytes(), two_clusters(3)]
    functions = [_function(each) for each in programs]
    return [
        *(
            Seed(protos.serialize(text_format.Parse(t, protos.GraphDef())), Options())
            for t in texts
        ),
        *(_graph(each) for each in programs),
        _graph(listed, functional=False),
        *functions,
        *map(_cluster, functions[:3]),
    ]
