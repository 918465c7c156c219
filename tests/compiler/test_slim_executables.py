"""A CPU executable is served without the HLO of its loop fusions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from graphkiln.compiler import fusion_bodies, xla
from tests.support.executables import CpuExecutable


def dense_layers(x, rows):
    def loss(w):
        return jax.nn.log_softmax(jnp.tanh(x @ w) @ w + 1).sum()

    return jax.value_and_grad(loss)(x * 0.1)


def updates_in_place(x, rows):
    patched = jax.lax.dynamic_update_slice(x * 2, jnp.exp(x[:2]) + 1, (rows[0], 0))
    return patched.at[rows].add(jnp.sin(x[rows]) * 3), jnp.cos(x) + 1


def loops_and_branches(x, rows):
    def step(state, row):
        state = jax.lax.cond(row > 2, lambda s: jnp.tanh(s @ x) + 1, lambda s: s * s - 1, state)
        return state, state[row] * 2

    return jax.lax.scan(step, x, rows)


def sorts_and_convolves(x, rows):
    image = jax.lax.conv(x[None, None] + 1, x[None, None, :3, :3], (1, 1), "SAME")
    return jnp.sort(image * 2 + 1), jnp.argmax(x * x, axis=0), jnp.cumsum(jnp.exp(x), axis=1)


@pytest.mark.parametrize(
    "function", [dense_layers, updates_in_place, loops_and_branches, sorts_and_convolves]
)
def test_it_is_smaller_and_gives_the_same_bits(function, monkeypatch):
    arguments = np.random.default_rng(0).random((64, 64), np.float32), np.int32([5, 1, 5, 2])
    lowered = jax.jit(function, keep_unused=True).trace(*arguments)
    program = lowered.lower(lowering_platforms=("cpu",)).as_text().encode()
    slim = xla.compile_executable(program, "cpu")
    monkeypatch.setattr(fusion_bodies, "_KNOWN_FORMATS", ())
    whole = xla.compile_executable(program, "cpu")
    assert len(slim) < len(whole), "Test this jaxlib's format, and add it to _KNOWN_FORMATS."
    outputs = (CpuExecutable(each)(*arguments) for each in (slim, whole))
    for actual, expected in zip(*outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
