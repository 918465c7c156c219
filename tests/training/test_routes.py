"""A job times its routes, keeps the fastest, and changes between them unseen."""

import functools
import itertools
import json
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client import _compat
from graphkiln_client._function import programs, service
from graphkiln_client._routes.race import Race
from tests.service.running import eventually
from tests.support import shared
from tests.support.functions import assert_close, assert_steps_agree
from tests.support.sampling import sample
from tests.training.test_failures import X

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")

_scales = itertools.count(3)


@pytest.fixture
def waiting(server):
    return functools.partial(kiln.function, server=server.grpc, wait=True, autograph=False)


@pytest.fixture(params=[0, 1])
def alternating(request, server, monkeypatch):
    """`kiln.function` whose route changes at every step, and which compiles all that it can."""
    turns, usual = itertools.count(request.param), service._for_route

    def everything(*args):
        options = usual(*args)
        options.policy = "all"
        return options

    monkeypatch.setattr(service, "_for_route", everything)
    monkeypatch.setattr(Race, "turn", property(lambda _: ("plain", "compiled")[next(turns) % 2]))
    monkeypatch.setattr(Race, "record", lambda *args: None)
    return functools.partial(kiln.function, server=server.grpc, wait=True)


@pytest.mark.parametrize("name", sample(shared.case_names(), start=1))
def test_a_program_gives_plain_results_wherever_its_route_changes(name, alternating):
    function, steps = assert_steps_agree(shared.cases().CASES[name], alternating)
    assert sorted(function.calls[way] for way in ("artifact", "uncompiled")) == [
        steps // 2,
        steps - steps // 2,
    ]


def draws(x):
    shape = tf.shape(x)
    total = tf.random.truncated_normal(shape, seed=5) + tf.random.normal(shape)
    for _ in range(2):
        total += tf.random.uniform(shape, seed=5)
    _, looped = tf.while_loop(
        lambda i, _: i < 3,
        lambda i, y: (i + 1, y + tf.random.uniform([], dtype=tf.float64)),
        (0, tf.constant(0, tf.float64)),
        parallel_iterations=1,
    )
    return total @ X, looped, tf.random.uniform([3], 2, 1 << 40, tf.int64)


@pytest.mark.parametrize("is_enclosed", [False, True])
def test_seeded_sequences_go_on_and_begin_again_with_the_seed(alternating, is_enclosed):
    def run(wrap):
        signature, results = [tf.TensorSpec([None, 2])], []
        function = inner = wrap(draws, input_signature=signature)
        if is_enclosed:
            function = tf.function(lambda x: inner(x), input_signature=signature)
        for _ in range(2):
            tf.random.set_seed(7)
            results += [function(tf.ones([rows, 2])) for rows in (2, 2, 5, 2, 5)]
        return inner, tf.nest.flatten(results)

    try:
        (_, expected), (function, actual) = run(tf.function), run(alternating)
    finally:
        tf.random.set_seed(None)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)
    assert function.cluster_runs["artifact"] >= 5


def test_state_that_cannot_leave_its_kernel_keeps_one_route(alternating):
    def build():
        return lambda x: tf.random.shuffle(tf.range(9.0), seed=1) * (x @ x)[0, 0], [(X,)] * 3, []

    function, _ = assert_steps_agree(build, alternating)
    assert function.calls == {"artifact": 3}
    assert "its RandomShuffle keeps state" in function.explain().routing.reason


@pytest.fixture
def step():
    """One that no job has timed."""
    scale = 1 + 1 / next(_scales)
    return lambda x: tf.tanh((x * scale) @ x)


@pytest.fixture
def slow(monkeypatch):
    """Takes seconds for the plain route, and then for each compiled one as it is loaded."""

    def delay(plain, *compiled):
        delays, make, call = (
            iter(compiled),
            programs.Rewritten.program,
            _compat.Registered.call_flat,
        )

        def delayed(rewritten, *args):
            program = make(rewritten, *args)
            seconds, run = next(delays), program.run
            program.run = lambda *args: (time.sleep(seconds), run(*args))[1]
            return program

        def plain_call(trace, *args):
            time.sleep(0 if isinstance(trace, _compat.Registered) else plain)
            return call(trace, *args)

        monkeypatch.setattr(programs.Rewritten, "program", delayed)
        monkeypatch.setattr(_compat.Registered.__base__, "call_flat", plain_call)

    return delay


def settle(function, *args):
    eventually(lambda: (function(*args), function._router.latest[1].is_settled)[1])
    return function.explain().routing


@pytest.mark.parametrize(
    ("winner", "delays"), [("plain", (0, 0.02)), ("compiled", (0.02, 0, 0, 0))]
)
def test_the_faster_route_is_kept_and_a_later_job_tries_no_other(
    waiting, step, slow, server, tmp_path, monkeypatch, winner, delays
):
    slow(*delays)
    verdicts = server.metric("graphkiln_job_verdicts_total", route=winner)
    routing = settle(first := waiting(step), X)
    assert routing.route == min(routing.step_seconds, key=routing.step_seconds.get) == winner
    assert str(first.explain()).startswith("Step time: plain ")
    assert (routing.compile_seconds_spent > 0, routing.compile_seconds_saved) == (True, 0)
    eventually(lambda: server.metric("graphkiln_job_verdicts_total", route=winner) > verdicts)
    listed = server.rest.get("/v1/compilations").json()["compilations"]
    timed = next(each["id"] for each in listed if not each["label"].startswith("explain "))
    (shown,) = server.rest.get(f"/v1/compilations/{timed}/description").json()["verdicts"]
    assert shown["step_seconds"] == routing.step_seconds
    asked = server.metric("graphkiln_requests_total", method="Compile")
    for machine in ("cache", "another machine"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        later = waiting(step)
        for _ in range(40):
            later(X)
        assert later.calls == {"uncompiled" if winner == "plain" else "artifact": 40}
    compiles = server.metric("graphkiln_requests_total", method="Compile") - asked
    assert compiles == (winner == "compiled")
    assert later.explain().routing.step_seconds == routing.step_seconds


def test_convolutions_on_the_host_are_tried_when_compiling_gains_little(waiting, slow):
    def block(x):
        return tf.tanh(tf.nn.conv2d(x, tf.ones([1, 1, 2, 2]), 1, "SAME") @ X)

    slow(0.02, 0.05, 0)
    function, x = waiting(block), tf.ones([1, 2, 2, 2])
    routing = settle(function, x)
    assert (routing.route, len(routing.step_seconds)) == ("host-convolutions", 3)
    assert [each.op for each in function.explain().host_ops] == ["Conv2D"]
    assert_close(function(x), block(x))


@pytest.mark.parametrize("reason", ["policy", "determinism", "processes"])
def test_some_routes_are_fixed_before_the_first_step(server, step, slow, monkeypatch, reason):
    slow(0, 0.002)
    options = {"policy": "all", "wait": True} if reason == "policy" else {}
    if reason == "determinism":
        monkeypatch.setattr(_compat, "is_op_determinism_enabled", lambda: True)
    elif reason == "processes":
        monkeypatch.setattr(_compat, "is_in_a_cluster", lambda: True)
    function = kiln.function(step, server=server.grpc, **options)
    for _ in range(40):
        function(X)
    assert function.calls == {"artifact": 40}
    assert reason in function.explain().routing.reason


def test_the_most_used_shape_takes_the_place_of_the_first(waiting, step):
    function = waiting(step, [tf.TensorSpec([None, None])], max_shapes=1, policy="all")
    for size in (1, *[2] * 20, 1):
        function(tf.ones([size, size]))
    assert function.calls == {"artifact": 12, "uncompiled": 10}


def test_the_summary_and_the_service_get_the_gain(waiting, step, slow, server):
    slow(0.02, 0)
    step.__name__ = "summarized"
    before = server.metric("graphkiln_job_step_seconds_total", route="plain")
    routing = settle(function := waiting(step), X)
    for _ in range(5):
        function(X)
    (row,) = (each for each in kiln.summary().rows if each.function == "summarized")
    gain = routing.step_seconds["plain"] - routing.step_seconds["compiled"]
    assert row.seconds_saved == pytest.approx(5 * gain)
    (line,) = (each for each in kiln.summary().splitlines() if each.startswith("summarized"))
    assert line.endswith("compiled: this job measured it to be the fastest")
    assert json.loads(function.explain().to_json())["routing"]["route"] == "compiled"
    function._router.service.client.reporter.send()
    assert server.metric("graphkiln_job_step_seconds_total", route="plain") - before >= 0.1
    assert server.metric("graphkiln_job_calls_total", way="artifact") >= function.calls["artifact"]


def test_keras_keeps_its_own_loop(alternating, server):
    x = np.random.RandomState(0).randn(22, 3).astype(np.float32)

    def use(is_plain):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input([3]), keras.layers.Dropout(0.3), keras.layers.Dense(3)]
        )
        model.compile("sgd", "mse", steps_per_execution=3)
        steps = None if is_plain else kiln.keras(model, server=server.grpc, wait=True)
        losses = model.fit(x, x, batch_size=4, epochs=2, shuffle=False, verbose=0).history["loss"]
        return steps, [losses, model.predict(x, batch_size=4, verbose=0)]

    (_, expected), (steps, actual) = use(True), use(False)
    tf.random.set_seed(None)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)
    assert (steps.train.calls["artifact"], steps.train.calls["uncompiled"]) == (2, 2)
    assert steps.train.cluster_runs == {"artifact": 6}


def test_keras_covers_a_tasks_generate(server):
    class Task(keras.Model):
        """As keras-hub's are."""

        def make_generate_function(self):
            self.generate_function = tf.function(lambda x: tf.gather(x @ x, 5), jit_compile=True)
            return self.generate_function

    task = Task()
    steps = kiln.keras(task, server=server.grpc, fallback=False)
    assert_close(task.make_generate_function()(tf.eye(6)), tf.eye(6)[5])
    assert steps.generate.calls == {"artifact": 1}
    with pytest.raises(tf.errors.InvalidArgumentError):
        task.make_generate_function()(X)
