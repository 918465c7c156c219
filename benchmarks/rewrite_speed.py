"""How long a rewrite takes, lowering and compiling aside, and how that grows with the graph.

Each figure comes from a fresh process. Time is CPU seconds, as the mean of as many runs as make
100,000 ops, so that a small graph cannot pick a quiet moment. Memory is the growth of the peak
resident size during the first run.
"""

import ctypes
import gc
import resource
import time
from pathlib import Path

from benchmarks.processes import in_fresh_process
from graphkiln.ir import attrs, protos
from graphkiln.options import Options

SMALL, LARGE = 10_000, 100_000
FLOAT, STRING = 1, 7


class GraphWriter:
    def __init__(self):
        self.graph = protos.GraphDef()
        self.graph.versions.producer = 2000
        self.x = self.add("Placeholder", dtype=FLOAT)
        attrs.shape_to_proto((8, 8), self.graph.node[0].attr["shape"].shape)

    def add(self, op, *inputs, **types):
        node = self.graph.node.add(name=f"n{len(self.graph.node)}", op=op, input=inputs)
        for name, dtype in (types or {"T": FLOAT}).items():
            node.attr[name].type = dtype
        return node.name

    def through_host(self, value):
        return self.add("StringToNumber", self.add("AsString", value), out_type=FLOAT)


def chain(writer, size):
    value = writer.x
    while len(writer.graph.node) < size:
        value = writer.add("Tanh", writer.add("MatMul", value, writer.x))


def chain_with_host_ops(writer, size):
    value = writer.x
    while len(writer.graph.node) < size:
        for _ in range(9):
            value = writer.add("Tanh", writer.add("MatMul", value, writer.x))
        value = writer.through_host(value)


def wide(writer, size):
    branches = [writer.add("MatMul", writer.x, writer.x) for _ in range(size - 2)]
    writer.add("AddN", *branches)
    writer.graph.node[-1].attr["N"].i = len(branches)


def wide_with_many_fetches(writer, size):
    while len(writer.graph.node) < size:
        writer.add("Tanh", writer.add("MatMul", writer.x, writer.x))


def transformer_request():
    import tensorflow as tf

    from benchmarks import workloads

    step, batch = workloads.train_step("transformer")
    concrete = tf.function(step).get_concrete_function(*batch)
    graph = tf.compat.v1.GraphDef(library=concrete.graph.as_graph_def().library)
    graph.library.function.append(concrete.function_def)
    variables = {id(each.handle): each for each in concrete.variables}
    specs = [f"{each.dtype.name}{each.shape.as_list()}" for each in batch]
    for captured in concrete.captured_inputs:
        held = variables.get(id(captured), captured)
        prefix = "" if held is captured else "resource:"
        specs.append(f"{prefix}{held.dtype.name}{held.shape.as_list()}")
    options = Options(function=concrete.function_def.signature.name, args=tuple(specs), targets=())
    ops = sum(len(function.node_def) for function in graph.library.function)
    return graph.SerializeToString(), options, ops


def synthetic_request(build, size):
    writer = GraphWriter()
    build(writer, size)
    return writer.graph.SerializeToString(), Options(targets=())


def measure(runs, data, options):
    from graphkiln.rewrite import rewrite

    rewrite(*synthetic_request(chain, 10))  # a worker is warm too
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a small graph would fit in pages that are already counted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resource.getpagesize() * int(Path("/proc/self/statm").read_text().split()[1])
    seconds, grown = [], None
    for _ in range(runs):
        started = time.process_time()
        clusters = len(rewrite(data, options).report.clusters)
        seconds.append(time.process_time() - started)
        peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        grown = grown or int(peak) * 1024 - before
    return sum(seconds) / runs, grown / 2**20, clusters


def main():
    data, options, ops = in_fresh_process(transformer_request)
    seconds, _, clusters = in_fresh_process(measure, 5, data, options)
    print(f"Keras transformer train step, {ops:,} ops: {seconds:.2f} s, {clusters} cluster(s)\n")
    print(f"| Graph | {SMALL:,} ops | {LARGE:,} ops | Time ratio | Memory ratio |")
    print("|---|---|---|---|---|")
    for build in (chain, chain_with_host_ops, wide, wide_with_many_fetches):
        small, large = (
            in_fresh_process(measure, LARGE // size, *synthetic_request(build, size))
            for size in (SMALL, LARGE)
        )
        costs = " | ".join(f"{each[0]:.2f} s, {each[1]:.0f} MiB" for each in (small, large))
        ratios = " | ".join(f"{large[i] / small[i]:.1f}" for i in range(2))
        print(f"| {build.__name__.replace('_', ' ')} | {costs} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
