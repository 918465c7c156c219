"""Loops as people write them. Each builder returns a Python function and its arguments."""

import numpy as np
import tensorflow as tf


def _normal(*shape):
    values = np.random.default_rng(shape).standard_normal(shape) / np.sqrt(shape[0])
    return tf.constant(values, tf.float32)


def hmc():
    """120 steps of Hamiltonian Monte Carlo for a logistic regression, in TensorFlow Probability."""
    import tensorflow_probability as tfp

    features = _normal(256, 16) * 16
    labels = tf.cast(_normal(256) > 0, tf.float32)

    def log_density(weights):
        fit = tfp.distributions.Bernoulli(logits=tf.linalg.matvec(features, weights))
        prior = tfp.distributions.Normal(0.0, 1.0)
        return tf.reduce_sum(fit.log_prob(labels)) + tf.reduce_sum(prior.log_prob(weights))

    def sample(start, seed):
        kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, 0.05, num_leapfrog_steps=5)
        return tfp.mcmc.sample_chain(
            100, start, kernel=kernel, num_burnin_steps=20, trace_fn=None, seed=seed
        )

    return sample, (tf.zeros(16), tf.constant([1, 2]))


def distilgpt2():
    """Greedy generation of 27 tokens through keras-hub, with Hugging Face's pretrained weights."""
    import keras_hub
    from huggingface_hub import snapshot_download

    files = snapshot_download(
        "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]
    )
    model = keras_hub.models.GPT2CausalLM(keras_hub.models.GPT2Backbone.from_preset(files), None)
    model.compile(sampler="greedy", jit_compile=False)

    def generate(tokens):
        return model.generate_step({"token_ids": tokens, "padding_mask": tokens > 0})["token_ids"]

    return generate, (tf.constant([[464, 3139, 286, 4881, 318] + [0] * 27]),)


def sparse_update():
    """One step of gradient descent on 256 rows of an embedding of 244 MiB."""
    table, head = tf.Variable(tf.fill([1_000_000, 64], 0.01)), _normal(64, 64)

    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.tanh(tf.gather(table, ids) @ head) - 1))
        rows = tape.gradient(loss, table)
        table.scatter_sub(tf.IndexedSlices(0.1 * rows.values, rows.indices))
        return loss

    return step, (tf.range(256) * 3001,)


def dataset_epoch():
    """Training a small network over the 50 batches of a dataset, in one call."""
    weights = [tf.Variable(_normal(64, 64)) for _ in range(3)]

    def epoch(dataset):
        total = 0.0
        for x in dataset:
            with tf.GradientTape() as tape:
                for each in weights:
                    x = tf.tanh(x @ each)
                loss = tf.reduce_mean(tf.square(x - 0.5))
            for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                each.assign_sub(0.01 * gradient)
            total += loss
        return total

    return epoch, (tf.data.Dataset.from_tensor_slices(_normal(3200, 64) * 50).batch(64),)


def _looking_up(size, depth):
    """A loop that a table keeps on the host, with so many layers between two lookups."""

    def build():
        keys = tf.range(size, dtype=tf.int64)
        entries = tf.lookup.KeyValueTensorInitializer(keys, _normal(size))
        table, w = tf.lookup.StaticHashTable(entries, 0.0), tf.Variable(_normal(size, size) / 2)

        def run(x):
            for _ in tf.range(50):
                for _ in range(depth):
                    x = tf.tanh(x @ w) * 0.5 + 0.1
                x += table.lookup(tf.argmax(x, 1))[:, None]
            return x

        return run, (_normal(size, size),)

    return build


CASES = {each.__name__: each for each in (hmc, distilgpt2, sparse_update, dataset_epoch)}
CASES |= {
    f"lookup_{size}x{depth}": _looking_up(size, depth)
    for size, depth in ((8, 2), (8, 6), (8, 16), (64, 4), (256, 1), (256, 4))
}
