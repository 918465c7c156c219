"""Random TensorFlow programs whose results do not depend on timing."""

import numpy as np
import tensorflow as tf

SHAPE = (3, 3)
_DEEPEST = 2


class Program:
    """Emits ops into the default graph. Every value is a float32 matrix of `SHAPE`.

    `state` gives it variables and effects: `read(i)`, `update(i, kind, value)` and `log(value)`.
    """

    def __init__(self, rng, state, indices, depth=0):
        self.rng, self.state, self.indices, self.depth = rng, state, indices, depth

    def run(self, values, steps):
        values = list(values)
        for _ in range(steps):
            makers = [self.math] * 6 + [self.host, self.dynamic, self.shapes, self.indexed]
            makers += [self.ordered, self.stateless_draw]
            if self.state:
                makers += [self.read, self.read, self.update, self.update, self.logged]
            if self.depth < _DEEPEST:
                makers += [self.branch, self.case, self.loop, self.scan, self.call]
            recent = values[-3:] if self.rng.random() < 0.6 else values
            values.append(self.rng.choice(makers)(self.rng.choice(recent), self.rng.choice(values)))
        return values

    def nested(self, stateful=True):
        """A block that emits the same ops each time that TensorFlow traces it."""
        seed, steps = self.rng.random(), self.rng.randint(1, 4)
        state = self.state if stateful and self.state and self.state.nests else None

        def block(*values):
            inner = Program(type(self.rng)(seed), state, self.indices, self.depth + 1)
            return tf.tanh(inner.run(values, steps)[-1])

        return block

    def math(self, x, y):
        weights = np.float32([[self.rng.uniform(-1, 1) for _ in range(3)] for _ in range(3)])
        choices = [
            lambda: tf.tanh(x @ y),
            lambda: tf.sin(x @ weights),
            lambda: 0.5 * x - 0.25 * y,
            lambda: tf.nn.relu(x) * tf.cos(y),
            lambda: tf.nn.softmax(x) + tf.reduce_mean(y, axis=0),
            lambda: tf.transpose(x),
            lambda: tf.identity_n([x, tf.sin(x)])[1],
            lambda: tf.concat(tf.split(x, 3)[::-1], 0),
        ]
        return self.rng.choice(choices)()

    def host(self, x, y):
        text = tf.strings.as_string(x, precision=9, scientific=True)
        return tf.strings.to_number(text) + tf.sin(y)

    def dynamic(self, x, y):
        rows = tf.boolean_mask(x, self.indices > 0)
        return y + tf.reduce_sum(tf.tanh(rows @ y), axis=0) / 3

    def shapes(self, x, y):
        size = tf.raw_ops.Shape(input=y)
        flat = tf.reshape(x, [tf.raw_ops.Size(input=x)])
        return tf.reshape(flat, [size[1], -1]) / tf.cast(tf.raw_ops.Rank(input=y), tf.float32)

    def indexed(self, x, y):
        if self.rng.random() < 0.5:
            return tf.gather(x, self.indices)
        return y * tf.tanh(x[self.indices[0]])

    def ordered(self, x, y):
        with tf.control_dependencies([y]):
            return x * 0.9

    def stateless_draw(self, x, y):
        seed = tf.stack([self.indices[0], self.rng.randint(0, 9)])
        return x * tf.random.stateless_uniform(tf.raw_ops.Shape(input=y), seed)

    def read(self, x, y):
        return self.state.read(self.rng.randrange(2))

    def update(self, x, y):
        kind = self.rng.choice(["assign", "assign_add"])
        return self.state.update(self.rng.randrange(2), kind, tf.tanh(x) * 0.5, y)

    def logged(self, x, y):
        return self.state.log(x, y)

    def branch(self, x, y):
        first, second = self.nested(), self.nested()
        test = self.indices[self.rng.randrange(3)] > 0
        return tf.cond(test, lambda: first(x, y), lambda: second(y, x))

    def case(self, x, y):
        blocks = [self.nested() for _ in range(3)]
        return tf.switch_case(self.indices[1], [lambda each=each: each(x, y) for each in blocks])

    def loop(self, x, y):
        body = self.nested()
        limit = self.rng.choice([0, 2, 3, self.indices[2]])
        return tf.while_loop(
            lambda i, _: i < limit,
            lambda i, value: (i + 1, tf.ensure_shape(body(value, y), SHAPE)),
            (0, tf.ensure_shape(x, SHAPE)),
            parallel_iterations=1,
        )[1]

    def scan(self, x, y):
        body = self.nested(stateful=False)
        x = tf.ensure_shape(x, SHAPE)

        def step(last, row):
            return tf.reduce_mean(tf.ensure_shape(body(y * row, y + last), SHAPE), axis=0)

        return tf.scan(step, x)

    def call(self, x, y):
        if not tf.compat.v1.control_flow_v2_enabled():
            return self.math(x, y)
        return tf.function(self.nested(), autograph=False)(x, y)
