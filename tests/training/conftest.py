import functools
import itertools
import socket

import pytest
import tensorflow as tf

import graphkiln_client as kiln


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_DISABLE", raising=False)


@pytest.fixture(params=["artifact", "launch"])
def runtime(request):
    return request.param


@pytest.fixture
def compiled(server, runtime):
    """`kiln.function` with no way out: it compiles all that it can, or raises."""
    return functools.partial(
        kiln.function, server=server.grpc, runtime=runtime, fallback=False, policy="all"
    )


@pytest.fixture
def listener():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


_scales = itertools.count(2)


@pytest.fixture
def new_layer():
    """One whose entry this process has not loaded."""
    scale = 1 + 1 / next(_scales)
    return lambda x: tf.tanh(tf.multiply(x, scale) @ [[0.5, -1], [2, 0.25]] / scale)
