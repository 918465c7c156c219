"""Training goes on, with one warning, whatever happens to the service or to an executable."""

import functools
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._runtime import entries
from graphkiln_client._shared import processor
from graphkiln_client.v1 import kiln_pb2
from tests.service.running import eventually, running_server
from tests.support.functions import assert_close

X = np.float32([[0.5, -1], [2, 0.25]])


def layer(x):
    return tf.tanh(x @ X)


def run_with_one_warning(function, match):
    """On two shapes, so on two traces."""
    with pytest.warns(kiln.KilnWarning, match=match) as caught:  # noqa: PT031
        for x in (X, X[:1], X):
            assert_close(function(tf.constant(x)), np.tanh(x @ X))
    assert len([each for each in caught if each.category is kiln.KilnWarning]) == 1


def address(bound):
    return f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_service_that_is_down(listener):
    function = kiln.function(layer, server=address(listener), wait=True)
    run_with_one_warning(function, "runs as plain TensorFlow")
    assert function.calls == {"fallback": 3}
    with pytest.raises(kiln.ServiceUnavailable):
        kiln.function(layer, server=address(listener), fallback=False)(X)


def test_a_service_that_never_answers(listener):
    listener.listen()
    function = kiln.function(layer, server=address(listener), timeout=1, wait=True)
    run_with_one_warning(function, "runs as plain TensorFlow")
    assert function.calls == {"fallback": 3}


def test_a_service_that_dies_during_the_request(tmp_path):
    with running_server(tmp_path / "service", "--workers", "1") as server:
        (worker,) = eventually(server.workers)
        worker.send_signal(signal.SIGSTOP)

        def kill_once_asked():
            eventually(lambda: server.metric("graphkiln_running_tasks"))
            server.process.kill()
            worker.kill()

        killer = threading.Thread(target=kill_once_asked)
        killer.start()
        function = kiln.function(layer, server=server.grpc, wait=True)
        run_with_one_warning(function, "runs as plain TensorFlow")
        killer.join()
    assert function.calls == {"fallback": 3}


def look_up(ids):
    return tf.gather(tf.range(4.0), ids) * 2


PAST_THE_END = np.int32([1, 9])
"""XLA clamps the index, and TensorFlow's own kernel raises."""


def test_the_switch_gives_the_very_tf_function(listener, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_DISABLE", "1")
    wrap = kiln.function(server=address(listener), fallback=False, jit_compile=True)

    class Table:
        @wrap
        def look_up(self, ids):
            return look_up(ids)

    table = Table()
    for function in (wrap(look_up), table.look_up):
        assert type(function) is type(tf.function(look_up))
        assert function(PAST_THE_END).numpy().tolist() == [2, 6]
        assert (function.calls, function.cluster_runs) == ({"disabled": 1}, {})


def test_a_disabled_function_still_explains(server, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_DISABLE", "1")
    function = kiln.function(layer, server=server.grpc)
    function(X)
    assert len(function.explain().clusters) == 1


@pytest.mark.filterwarnings("ignore::graphkiln_client.KilnWarning")
def test_a_fallback_keeps_jit_compile_where_xla_takes_the_function(listener):
    wrap = kiln.function(server=address(listener), jit_compile=True, timeout=0.1)
    assert wrap(look_up)(PAST_THE_END).numpy().tolist() == [2, 6]
    refused = wrap(lambda x: tf.strings.to_number(tf.strings.as_string(x)))
    for _ in range(2):
        assert_close(refused(X), X)
    assert refused.calls == {"fallback": 2}


def test_a_bad_setting_of_the_connection_falls_back():
    run_with_one_warning(kiln.function(layer, server="http://127.0.0.1:1"), "gRPC address")
    with pytest.raises(kiln.KilnError, match="gRPC address"):
        kiln.function(layer, server="http://127.0.0.1:1", fallback=False)


def broken(*args, **kwargs):
    raise AttributeError("it has moved")


@pytest.mark.parametrize(
    "name",
    [
        *("_compat.route", "_compat.held_by", "_compat.parameters", "_compat.Registered"),
        *("_compat.shape_of", "_function.compiled.like", "_runtime.devices.gpus"),
        *("_runtime.function_defs.read_library", "_runtime.entries.load"),
    ],
)
def test_any_fault_of_the_clients_own_falls_back(server, monkeypatch, name):
    weights = tf.Variable(X)
    monkeypatch.setattr(f"graphkiln_client.{name}", broken)
    step = functools.cache(
        lambda: kiln.function(lambda x: tf.tanh(x @ weights), server=server.grpc, wait=True)
    )
    run_with_one_warning(lambda x: step()(x), "AttributeError: it has moved")
    with pytest.raises(kiln.KilnError, match="it has moved"):
        kiln.function(lambda x: tf.tanh(x @ weights), server=server.grpc, fallback=False)(X)


def test_a_fault_in_the_middle_of_a_step_falls_back(server, monkeypatch):
    monkeypatch.setattr(kiln.Client, "specialize", broken)
    inner = kiln.function(layer, server=server.grpc, wait=True, policy="all")
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None, 2])])
    run_with_one_warning(outer, "it has moved")
    assert inner.cluster_runs == {"uncompiled": 3}


def lacking(monkeypatch, start):
    fields = dict(processor.this_processor())
    kept = [each for each in fields.get("flags", "").split() if not each.startswith(start)]
    if " ".join(kept) == fields.get("flags", ""):
        pytest.skip(f"This processor has no {start}.")
    monkeypatch.setattr(processor, "this_processor", lambda: fields | {"flags": " ".join(kept)})


def test_a_job_with_an_older_instruction_set_gets_an_entry_for_it(server, monkeypatch):
    lacking(monkeypatch, "avx2")
    function = kiln.function(layer, server=server.grpc, fallback=False)
    assert_close(function(X), np.tanh(X @ X))
    assert function.calls == {"artifact": 1}
    assert "--xla_cpu_max_isa=AVX\n" in next(reversed(entries._loaded.values())).entry.fingerprint


@pytest.mark.parametrize("difference", ["processor", "release", "flags"])
def test_with_no_match_the_job_launches_and_nothing_is_built(server, monkeypatch, difference):
    cause = "CPU features that this host lacks \\(popcnt"
    if difference == "processor":
        lacking(monkeypatch, "popcnt")
    elif difference == "release":
        cause = "no worker has TensorFlow '2.18.9'"
        monkeypatch.setattr(tf, "__version__", "2.18.9")
    else:
        cause = "xla_cpu_enable_fast_min_max unset, and this job has it false"
        tf.function(layer, jit_compile=True)(X)  # XLA has now read its flags.
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_min_max=false")
    compiles = server.metric("graphkiln_xla_compiles_total")
    function = kiln.function(layer, server=server.grpc, fallback=False)
    run_with_one_warning(function, cause)
    assert function.calls == {"launch": 3}
    assert server.metric("graphkiln_xla_compiles_total") == compiles


def changing_entries(monkeypatch, change):
    """As a service would that built them wrongly, so that their digests are right."""
    blob = kiln.Client.blob

    def changed(client, digest):
        content = blob(client, digest)
        if b"\x7fELF" not in content:
            return content
        entry = kiln_pb2.Entry.FromString(content)
        change(entry)
        return entry.SerializeToString()

    monkeypatch.setattr(kiln.Client, "blob", changed)


def edited(field, old, new):
    return lambda entry: setattr(entry, field, getattr(entry, field).replace(old, new, 1))


FOREIGN = {
    "built by TensorFlow 12": edited("fingerprint", "tensorflow: ", "tensorflow: 1"),
    "lacks \\(avx4096": edited("fingerprint", "flags: ", "flags: avx4096 "),
    "built with xla_cpu_enable_fast_math true": edited(
        "fingerprint", "settings: ", "settings: --xla_cpu_enable_fast_math"
    ),
    "built for cuda:sm_90": edited("fingerprint", "target: cpu", "target: cuda:sm_90"),
    "of revision other": edited("tensorflow_revision", "", "other"),
    "of another cluster": edited("cluster_key", "", "0"),
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_a_foreign_entry_is_never_written(server, monkeypatch, new_layer, cause):
    changing_entries(monkeypatch, FOREIGN[cause])
    monkeypatch.setattr(entries.cache_directory, "write", broken)
    function = kiln.function(new_layer, server=server.grpc, fallback=False)
    run_with_one_warning(function, cause)
    assert function.calls == {"launch": 3}


def test_nor_is_one_that_is_built_in_the_middle_of_a_step(server, monkeypatch, new_layer):
    changing_entries(monkeypatch, FOREIGN["of revision other"])
    inner = kiln.function(new_layer, server=server.grpc, fallback=False)
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None, 2])])
    run_with_one_warning(outer, "of revision other")
    assert inner.cluster_runs == {"launch": 3}


def test_an_entry_that_tensorflow_cannot_load_costs_only_a_compile(server, monkeypatch, new_layer):
    changing_entries(monkeypatch, lambda entry: setattr(entry.cached, "executable", b"\xff"))
    function = kiln.function(new_layer, server=server.grpc, fallback=False)
    run_with_one_warning(function, "an executable did not load")
    assert function.calls == {"launch": 3}


@pytest.mark.parametrize("damage", ["truncated", "swapped"])
def test_a_damaged_local_cache_is_never_loaded(server, tmp_path, monkeypatch, damage):
    programs = {tf.sin: lambda x: tf.sin(x @ X), tf.cos: lambda x: tf.cos(x @ X)}
    monkeypatch.setattr(entries, "_loaded", {})
    for each in programs.values():
        kiln.function(each, server=server.grpc, fallback=False)(X)
    files = [each for each in (tmp_path / "cache").rglob("[br]*s/*") if each.is_file()]
    executables = [each for each in files if b"\x7fELF" in each.read_bytes()]
    results = [each for each in files if b"succeeded" in each.read_bytes()]
    intact = {each: each.read_bytes() for each in executables}
    for first, second in (executables, results):
        contents = first.read_bytes(), second.read_bytes()
        for path, content in zip((second, first), contents, strict=True):
            path.write_bytes(content if damage == "swapped" else path.read_bytes()[:-100])
    monkeypatch.setattr(entries, "_loaded", {})
    for activation, each in programs.items():
        function = kiln.function(each, server=server.grpc, fallback=False)
        assert_close(function(X), activation(X @ X))
        assert function.calls == {"artifact": 1}
    assert {each: each.read_bytes() for each in executables} == intact


def test_a_graph_that_is_evicted_after_the_answer_is_asked_for_again(
    server, monkeypatch, new_layer
):
    send, evicted = kiln.Client.compile, []

    def evicting(*args, **kwargs):
        compilation = send(*args, **kwargs)
        if not evicted:
            evicted.append(server.blob_path(compilation.graph_digest).unlink())
        return compilation

    monkeypatch.setattr(kiln.Client, "compile", evicting)
    function = kiln.function(new_layer, server=server.grpc, fallback=False)
    assert_close(function(X), np.tanh(X @ X))
    assert function.calls == {"artifact": 1}


def test_after_an_edit_only_the_changed_cluster_compiles(server):
    def compiles(activation):
        def function(x):
            hidden = tf.strings.to_number(tf.strings.as_string(tf.sinh(x @ x) * 1.375))
            return activation(hidden @ x) * 1.375

        before = server.metric("graphkiln_xla_compiles_total")
        kiln.function(function, server=server.grpc, fallback=False)(X)
        return server.metric("graphkiln_xla_compiles_total") - before

    assert [compiles(each) for each in (tf.sin, tf.cos, tf.sin)] == [2, 1, 0]
