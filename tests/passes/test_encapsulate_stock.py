"""Encapsulation beside stock TensorFlow's own, on seeded random graphs in shuffled order."""

import random
import re

import pytest

from tests.passes import pictures, stock
from tests.passes.test_computations import LAUNCH

SEEDS = range(20)
CALL_ATTRS = (
    *("_XlaCompiledKernel", "_XlaNumConstantArgs", "_XlaNumResourceArgs"),
    *("_variable_start_index", "_xla_compile_id", "Tconstants", "Targs", "Nresources", "Tresults"),
)


def random_picture(seed, attribute):
    """Runs of nodes in dependency order share a group, so that none is entered twice."""
    rng = random.Random(seed)
    names = [f"{rng.choice('nN')}{index % 9}{'_/'[index // 9]}x" for index in range(18)]
    rng.shuffle(names)
    declared = attribute == "_xla_compile_id"
    lines = ["x = Placeholder(); X = Neg(x); 0/a = Exp(x); v = VarHandleOp(); W = VarHandleOp()"]
    lines += ["ref = VariableV2(); value = Neg(ref)"]
    home = dict.fromkeys(["X", "0/a", "value"], "")
    for index, name in enumerate(names):
        group = ("", "F1", "F1", "", "F2", "F3")[index // 3]
        inputs = rng.choices(list(home), k=2)
        if declared:
            inputs = [f"{n}_out" if home[n] not in ("", group) else n for n in inputs]
        waits = [f"^{each}" for each in rng.sample(list(home), rng.choice([0, 0, 1, 2]))]
        # No two ops of a group are alike, since TensorFlow would merge them.
        op = ("Sub", "AddV2", "Mul", "RealDiv", "Maximum", "Minimum")[index % 6]
        if rng.random() < 0.2:
            op, inputs = "ReadVariableOp", [rng.choice("vW")]
        mark = f"{attribute}={group}" if group else ""
        lines.append(f"{name} = {op}({', '.join(inputs + waits)}) {mark}")
        home[name] = group
    text = "\n".join(lines)
    lines += [f"{n}_out = XlaClusterOutput({n})" for n in home if f"{n}_out" in text]
    # Everything is needed, so neither side prunes.
    read = set(re.findall(r"[(^ ]([\w/]+)[,)]", text))
    unread = [name for name in (*home, "v", "W") if not {name, f"{name}_out"} & read]
    lines += [f"end{index} = NoOp(^{name})" for index, name in enumerate(unread)]
    shuffled = sorted(pictures.lines("\n".join(lines)))
    rng.shuffle(shuffled)
    return pictures.graph("\n".join(shuffled))


@pytest.fixture(scope="module")
def dumps():
    graphs = {
        (attribute, seed): random_picture(seed, attribute)
        for attribute in ("_XlaCluster", "_xla_compile_id")
        for seed in SEEDS
    }
    requests = [
        stock.Request(graph, targets=[node.name for node in graph.node if node.op == "NoOp"])
        for graph in graphs.values()
    ]
    graphs["_xla_compile_id", "launch"] = pictures.graph(LAUNCH)
    requests.append(stock.Request(graphs["_xla_compile_id", "launch"], targets=list("abcdef")))
    stages = ("computations", "launched_computations", "encapsulated", "xla_ops")
    found = stock.dumps(requests, global_jit=False, stages=stages)
    return {key: (graph, dump) for (key, graph), dump in zip(graphs.items(), found, strict=True)}


def structure(graph, bodies):
    """Fingerprints differ, and TensorFlow optimises the body of a cluster."""
    shown = pictures.nodes(graph, *CALL_ATTRS)
    for name in pictures.functions(graph):
        header = pictures.signature(graph, name)
        shown |= pictures.function(graph, name) if bodies else {header}
    return {re.sub(r"_\d{10,}", "_N", line) for line in shown}


@pytest.mark.parametrize("seed", SEEDS)
def test_clusters_match(dumps, seed):
    graph, dump = dumps["_XlaCluster", seed]
    ours = pictures.run(graph, "encapsulate-clusters")
    assert structure(ours, False) == structure(dump.graphs["encapsulated"], False)
    # TensorFlow sets this attribute after its dump, so it shows in the next pass's.
    later = {node.name.removesuffix("_1/xla_compile"): node for node in dump.graphs["xla_ops"].node}
    for node in pictures.parsed(ours).node:
        assert (
            node.attr["_XlaHasReferenceVars"].b == later[node.name].attr["_XlaHasReferenceVars"].b
        )


@pytest.mark.parametrize("seed", [*SEEDS, "launch"])
def test_computations_match(dumps, seed):
    graph, dump = dumps["_xla_compile_id", seed]
    passes = ("encapsulate-computations", "launch-computations")
    ours = pictures.run(graph, *passes, dump_passes=True).passes
    assert structure(ours[1], True) == structure(dump.graphs["computations"], True)
    assert structure(ours[2], True) == structure(dump.graphs["launched_computations"], True)
