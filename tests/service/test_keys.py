"""Each setting that changes a result changes its key, and nothing else does."""

import os
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest
import tensorflow as tf

import graphkiln
import graphkiln_client as kiln
from graphkiln.errors import JobError
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from graphkiln.service.messages import options_message
from graphkiln.service.plans import Submission, plan_of
from graphkiln.tasks.keys import Key
from graphkiln.tf_bridge import lowering
from graphkiln_client._runtime import devices
from graphkiln_client.v1 import kiln_pb2
from tests.service.running import running_server
from tests.support.functions import function_request

OF_A_GRAPH = {
    "input_format": "meta_graph",
    "fetches": ("y",),
    "feeds": ("x",),
    "keep": ("k",),
    "form": "lazy",
    "targets": (),
    "policy": "all",
    "semantics": "xla",
    "signature": "s",
    "artifacts": ("hlo",),
    "passes": ("expand",),
    "dump_passes": True,
    "executables": "none",
    "device": "/device:GPU:1",
}
OF_A_FUNCTION = {"function": "g", "args": ("float32",), "aliases": ("0,1",)}
KEYS = """
from graphkiln.options import Options
from graphkiln.service.plans import Submission, plan_of
from graphkiln.tasks.rewrite import SpecializeCluster
plan = plan_of(Submission("", Options()))
print(plan.key, plan.rewrite, SpecializeCluster("", (), ()).key)
"""


def test_every_option_is_a_named_part_of_the_key():
    assert {*OF_A_GRAPH, *OF_A_FUNCTION, "layout"} == {each.name for each in fields(Options)}
    for usual, changes in (
        (Options("saved_model"), OF_A_GRAPH),
        (Options(function="f"), OF_A_FUNCTION),
    ):
        first = plan_of(Submission("", usual))
        for name, value in changes.items():
            second = plan_of(Submission("", replace(usual, **{name: value})))
            assert second.key != first.key
            assert Key(second.parts).changes_from(Key(first.parts)) == [name]


def keys_in(**variables):
    environment = os.environ | variables
    return set(subprocess.check_output([sys.executable, "-c", KEYS], env=environment).split())


def test_tensorflows_flags_are_in_every_key_unless_they_change_nothing():
    usual = keys_in(TF_XLA_FLAGS="")
    assert usual.isdisjoint(keys_in(TF_XLA_FLAGS="--tf_xla_disable_constant_folding=true"))
    assert usual == keys_in(TF_XLA_FLAGS="--tf_xla_auto_jit=2")


@pytest.fixture
def source(tmp_path):
    """A copy of the service's, for PYTHONPATH."""
    shutil.copytree(Path(graphkiln.__file__).parent, tmp_path / "source/graphkiln")
    return tmp_path / "source"


def edit(path):
    path.write_text(path.read_text() + "\n")


def test_an_edit_to_a_pass_changes_the_keys_and_one_to_the_page_does_not(source):
    usual = keys_in(PYTHONPATH=str(source))
    edit(next((source / "graphkiln/api/page/static").rglob("*.css")))
    assert keys_in(PYTHONPATH=str(source)) == usual
    edit(source / "graphkiln/passes/cluster/fences.py")
    assert keys_in(PYTHONPATH=str(source)).isdisjoint(usual)


def request(size, **options):
    x = tf.ones([size, size])
    concrete = tf.function(lambda x: (x @ x, tf.as_string(x))).get_concrete_function(x)
    return function_request(concrete, [x], policy="all", **options)


def test_a_miss_names_what_changed(server):
    data, options = request(3)
    with kiln.Client(server.grpc, cache=False) as client:

        def changed(**other):
            result = client.compile(data, options_message(replace(options, **other)))
            return list(result.changed_parts)

        assert [changed(), changed(semantics="xla"), changed()] == [[], ["semantics"], []]


@pytest.mark.parametrize(
    ("target", "executables"), [("cuda:sm_90", "jaxlib"), ("cpu", "tensorflow")]
)
def test_a_jobs_precision_and_determinism_get_their_own_executables(server, target, executables):
    extras = ("hlo",) if executables == "jaxlib" else ()
    data, options = request(64, targets=(target,), executables=executables, artifacts=extras)
    ids, precise = set(), []
    with kiln.Client(server.grpc, cache=False) as client:
        for settings in ({}, {"tensor_float_32": "false"}, {"op_determinism": "true"}):
            job = kiln_pb2.Job()
            job.CopyFrom(devices.ONLY_CPU.job())
            job.settings.update(settings)
            result = client.compile(data, options_message(options), job=job)
            assert not result.failures
            made = {each.kind: each for each in result.artifacts}
            ids.add((result.id, (made.get("entry") or made["executable"]).fingerprint))
            precise += [b"highest" in client.blob(made[kind].digest) for kind in extras]
    assert [len(set(each)) for each in zip(*ids, strict=True)] == [3, 3]
    assert precise == ([False, True, False] if extras else [])


def test_each_sender_sees_its_own_source_lines_and_shares_the_work(server):
    data, options = request(5)
    graph = tf.compat.v1.GraphDef.FromString(data)
    traces = type(graph.debug_info).FromString(graph.debug_info.SerializeToString())
    graph.ClearField("debug_info")

    def files_shown(file):
        traces.files[:] = [file] * len(traces.files)
        asked = kiln_pb2.CompileRequest(
            content=graph.SerializeToString(deterministic=True),
            options=options_message(options),
            debug_info=traces.SerializeToString() if file else b"",
        )
        result = server.stub.Compile(asked).compilation
        drawing = server.rest.get(f"/v1/blobs/{result.drawing_digest}").text
        shown = {each for each in ("first.py", "second.py") if each in f"{result}{drawing}"}
        return shown, result.cached

    assert files_shown("first.py") == ({"first.py"}, False)
    compiles = server.metric("graphkiln_xla_compiles_total")
    assert files_shown("") == (set(), True)
    assert files_shown("second.py")[0] == {"second.py"}
    assert server.metric("graphkiln_xla_compiles_total") == compiles


def test_a_client_drops_what_an_earlier_build_of_the_service_made(
    source, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "local"))
    data, options = request(7)

    def build_at(address):
        with kiln.Client(address) as client:
            return client.compile(data, options_message(options)).toolchain.build

    edit(source / "graphkiln/passes/cluster/fences.py")
    old = build_at(server.grpc)
    with running_server(tmp_path / "store", "--workers", "1", PYTHONPATH=source) as mended:
        new = build_at(mended.grpc)
    assert old != new == build_at(mended.grpc)


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(None, None, "no room"),
        ValueError("Failed getting HLO text: 'OOM when allocating tensor with shape[9]'"),
    ],
)
def test_running_out_of_memory_is_not_taken_for_xlas_refusal(monkeypatch, error):
    def exhausted(spec):
        raise error

    monkeypatch.setattr(lowering, "_tensor_spec", exhausted)
    with pytest.raises(JobError, match="ran out of memory"):
        rewrite(*request(2))
