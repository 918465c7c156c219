"""Whole Adam steps become device code for a named GPU, on a machine that needs none."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from graphkiln.compiler.xla import compile_executable
from graphkiln.rewrite import rewrite
from tests.support.device_code import cuda_architectures, is_for_cuda
from tests.support.functions import function_request
from tests.support.sampling import sample

ARCHITECTURES = sample((90, 80))
CLASSES = 4


def transformer():
    tokens = keras.Input((8,), dtype="int32")
    x = layers.Embedding(32, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, activation="relu")(x)))
    model = keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))
    return model, np.zeros((4, 8), np.int32)


def convnet():
    x = images = keras.Input((8, 8, 3))
    for filters in (8, 16):
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    model = keras.Model(images, layers.Dense(CLASSES)(layers.Flatten()(x)))
    return model, np.zeros((4, 8, 8, 3), np.float32)


@functools.cache
def rewritten_step(build):
    """The rewrite, and the number of variables that a step changes."""
    model, inputs = build()
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    batch = tf.constant(inputs), tf.zeros(len(inputs), tf.int32)
    concrete = tf.function(step, autograph=False).get_concrete_function(*batch)
    targets = tuple(f"cuda:sm_{each}" for each in ARCHITECTURES)
    # Adam keeps two moments for each weight, and counts its steps.
    changed = len(model.weights) + 2 * len(model.trainable_weights) + 1
    return rewrite(*function_request(concrete, batch, targets=targets)), changed


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("build", [transformer, convnet])
def test_a_train_step_is_device_code_for_its_architecture(build, architecture):
    result, changed = rewritten_step(build)
    assert list(result.report.host_ops) == []
    (program,) = result.programs
    kinds = [slot.kind for slot in program.lowered.binding.outputs]
    assert kinds == ["result"] + ["variable"] * changed

    executable = compile_executable(program.lowered.stablehlo, f"cuda:sm_{architecture}")
    assert is_for_cuda(executable)
    assert set(cuda_architectures(executable)) == {architecture}
    assert b"__cudnn" not in executable
