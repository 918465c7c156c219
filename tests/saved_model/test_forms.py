import pytest
import tensorflow as tf

from tests.saved_model.running import assert_same, served, tf1
from tests.saved_model.test_tensorflow_1 import X, save


def settle(x, weights):
    return tf.cond(tf.reduce_sum(x) > 0.5, lambda: tf.tanh(x @ weights), lambda: tf.cos(x) + 1)


def tensorflow_1(directory):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4])
        return {"f": ({"x": x}, {"y": tf.as_string(settle(x, tf1.Variable(X.T @ X)), 2)})}

    save(directory, build)


def tensorflow_2(directory):
    model = tf.Module()
    model.weights = tf.Variable(X.T @ X)
    f = tf.function(lambda x: {"y": tf.as_string(settle(x, model.weights), 2)})
    tf.saved_model.save(
        model, str(directory), {"f": f.get_concrete_function(tf.TensorSpec([None, 4]))}
    )


@pytest.mark.parametrize("write", [tensorflow_1, tensorflow_2])
@pytest.mark.parametrize("form", ["lazy", "functions"])
def test_a_model_in_another_form_loads_both_ways(rewrite, tmp_path, write, form):
    write(tmp_path / "model")
    output, printed = rewrite(tmp_path / "model", "--form", form)
    assert "nothing was clustered" not in printed
    loaded = tf.saved_model.load(str(output), ["serve"])
    inputs = (X, X[2:], X[2:])
    with served(tmp_path / "model") as call:
        originals = [call("f", x=x)[0] for x in inputs]
    with served(output) as call:
        served_runs = [call("f", x=x) for x in inputs]
    for x, expected, (outputs, ops) in zip(inputs, originals, served_runs, strict=True):
        assert {op for op in ops if "Xla" in op} == (
            {"_XlaCompile", "_XlaRun", "_XlaMerge"} if form == "lazy" else set()
        )
        assert_same(outputs, expected)
        assert_same(loaded.signatures["f"](x=tf.constant(x)), expected)


def test_the_host_compute_form_is_refused(command, tmp_path):
    result = command(tmp_path, "-o", tmp_path / "new", "--form", "host-compute")
    assert result.exit_code != 0
    assert "could not load a model in the host-compute form" in result.output
