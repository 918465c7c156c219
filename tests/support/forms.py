"""Rewrites and runs a graph in any form, with or without random outside-compilation marks.

By default each subject takes two cells of the matrix. FULL_MATRIX=N runs every form with no marks
and with N sets of them, and more random programs.
"""

import contextlib
import functools
import random
from dataclasses import dataclass, replace

import pytest
import tensorflow as tf

from graphkiln.ir import protos
from graphkiln.ir.serde.files import read_input
from graphkiln.ir.serde.node_lists import scopes_of
from graphkiln.rewrite import rewrite
from graphkiln.verify.fallback import never_compiling
from graphkiln.verify.graphs import GraphIndex
from graphkiln.verify.reference_runtime.runner import LoadedGraph, Raised
from tests.support.functions import assert_same_steps, load_function
from tests.support.sampling import FULL
from tests.support.session_call import SessionCall

MARK = "_xla_outside_compilation"
FALLBACK = "lazy-fallback"
_OWN_OPS = {
    "launch": {"XlaLaunch"},
    "lazy": {"_XlaCompile", "_XlaRun"},
    "functions": set(),
    "host-compute": {"XlaLaunch"},
}
_MOST_MARKS = 40


@dataclass
class Variant:
    path: str
    """A form, or the lazy one with every compile declined."""
    marks: int = 0
    """The seed of the marks, or 0 for none."""
    transferred: int = 0

    def __str__(self):
        return f"{self.path}-marks{self.marks}" if self.marks else self.path

    def rewrite(self, data, options):
        form = "lazy" if self.path == FALLBACK else self.path
        if self.marks:
            data, options = _marked(data, options, self.marks)
        result = rewrite(data, replace(options, form=form))
        _assert_is_form(result, form)
        if self.path == FALLBACK and (declining := never_compiling(_parsed(result.graph))):
            return replace(result, graph=protos.serialize(declining))
        return result

    @contextlib.contextmanager
    def session(self, graph, variables=()):
        """Yields a `run` of tensors and nodes that raises as TensorFlow's does, with `.session`."""
        loaded = LoadedGraph(graph, variables)
        with loaded.session() as session:

            def run(names, feeds=None):
                tensors = [each for each in names if ":" in each]
                values = session.run(tensors, [n for n in names if ":" not in n], feeds or {})
                if isinstance(values, Raised):
                    assert hasattr(tf.errors, values.kind), values.message
                    raise getattr(tf.errors, values.kind)(None, None, values.message)
                return values

            run.session = session
            yield run
        self.transferred += loaded.transferred

    def assert_same_steps(self, build, **options):
        with contextlib.ExitStack() as stack:
            load = functools.partial(self._load, stack)
            return assert_same_steps(build, self.rewrite, load=load, **options)

    def _load(self, stack, graph, name):
        if self.path != "host-compute":
            return load_function(graph, name)
        return SessionCall(graph, name, lambda *given: stack.enter_context(self.session(*given)))


def program_seeds():
    return range(100, 100 + (25 * FULL or 5))


def matrix(subjects):
    """Parameters for a test: a subject, which may itself be a parameter, and a `Variant`."""
    paths, cells = ("host-compute", "lazy", "functions", FALLBACK, "launch"), []
    for index, subject in enumerate(subjects):
        subject = subject if hasattr(subject, "marks") else pytest.param(subject)
        seeds = [index * 100 + each + 1 for each in range(FULL or 1)]
        if FULL:
            variants = [Variant(path, marks) for marks in (0, *seeds) for path in paths]
        else:
            # Other tests run every subject as `launch` with no marks.
            first, second = (paths[(index + each) % len(paths)] for each in (0, 2))
            variants = [Variant(first, seeds[0]), Variant(second, seeds[0] * (second == "launch"))]
            variants = variants[: 1 + index % 2]
        name = subject.id or subject.values[0]
        cells += [
            pytest.param(*subject.values, each, id=f"{name}-{each}", marks=subject.marks)
            for each in variants
        ]
    return cells


def _parsed(data):
    return protos.GraphDef.FromString(data)


def _marked(data, options, seed):
    """Any node may get a mark, in any function: a constant, a variable, a whole loop."""
    rng, graph_def = random.Random(seed), read_input(data, options).graph_def
    nodes = [node for scope in scopes_of(graph_def) for node in scope.nodes]
    if not options.function:
        roots = [*options.fetches, *(f"^{each}" for each in options.keep)]
        nodes = list(GraphIndex(graph_def).reach(roots).all_nodes())
    count = min(_MOST_MARKS, 1 + int(len(nodes) * rng.choice([0.03, 0.1, 0.3])), len(nodes))
    groups = rng.choice([1, 2, 4])
    for node in rng.sample(sorted(nodes, key=lambda each: each.name), count):
        node.attr[MARK].s = b"%d" % rng.randrange(groups)
    return protos.serialize(graph_def), replace(options, input_format="graph_def")


def _assert_is_form(result, form):
    """It has its own form's ops and no other's, and no marked op is compiled."""
    graph_def = _parsed(result.graph)
    if result.report.function:
        graph_def.node.add(name="call", op=result.report.function)
    for node in (node for scope in scopes_of(graph_def) for node in scope.nodes):
        node.attr.pop("shape_inference_graph", None)  # It holds copies of host ops.
    index = GraphIndex(graph_def)
    nodes = list(index.reach(f"^{name}" for name in index.nodes).all_nodes())
    found = {node.op for node in nodes} & set().union(*_OWN_OPS.values())
    assert found == (_OWN_OPS[form] if result.report.clusters else set()), found
    compiled = protos.GraphDef(library=graph_def.library)
    for number, node in enumerate(each for each in nodes if each.op in found - {"_XlaRun"}):
        compiled.node.add(name=str(number), op=node.attr["function"].func.name)
    inside = GraphIndex(compiled).reach(f"^{each.name}" for each in compiled.node).all_nodes()
    marked = [each.name for each in inside if MARK in each.attr and each.op != "Const"]
    assert not marked, marked
