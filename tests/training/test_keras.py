import types

import keras
import numpy as np
import pytest

import graphkiln_client as kiln
from tests.support.functions import assert_close
from tests.support.sampling import sample

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")

DATA = np.random.RandomState(0)
IDS, LABELS = DATA.randint(10, size=(22, 3)), DATA.randint(4, size=22)


def compiled_model():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [layers.Embedding(10, 4), layers.Flatten(), layers.Dropout(0.2), layers.Dense(4, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def use(model):
    """The last batch is a short one."""
    history = model.fit(IDS, LABELS, batch_size=8, epochs=2, shuffle=False, verbose=0).history
    scores = model.evaluate(IDS, LABELS, batch_size=8, verbose=0)
    return [*history.values(), scores, model.predict(IDS, batch_size=8, verbose=0)]


@pytest.mark.parametrize("runtime", sample(["artifact", "launch"]))
def test_fit_evaluate_and_predict_give_keras_own_results(server, runtime, tmp_path):
    model, plain = compiled_model(), compiled_model()
    steps = kiln.keras(model, server=server.grpc, runtime=runtime, fallback=False, policy="all")
    keras.utils.set_random_seed(1)
    actual = use(model)
    keras.utils.set_random_seed(1)
    for pair in zip(actual, use(plain), strict=True):
        assert_close(*pair)
    counted = [each.calls for each in (steps.train, steps.test, steps.predict)]
    assert counted == [{runtime: 6}, {runtime: 3}, {runtime: 3}]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict(IDS, verbose=0), actual[-1])


def test_compiling_the_model_again_takes_effect(server):
    model = compiled_model()
    steps = kiln.keras(model, server=server.grpc, fallback=False)
    model.fit(IDS, LABELS, verbose=0)
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    before = model.get_weights()
    model.fit(IDS, LABELS, verbose=0)
    assert steps.train.calls == {"artifact": 1}
    for pair in zip(model.get_weights(), before, strict=True):
        np.testing.assert_array_equal(*pair)


def test_a_step_that_is_set_on_the_model_itself_is_the_one_that_runs(server):
    def clipping_step(self, data):
        logs = keras.Sequential.train_step(self, data)
        self.layers[-1].kernel.assign(keras.ops.relu(self.layers[-1].kernel))
        return logs

    model = compiled_model()
    model.train_step = own = types.MethodType(clipping_step, model)
    model.predict_step = lambda data: -model(data)
    steps = kiln.keras(model, server=server.grpc, fallback=False)
    for _ in range(2):
        model.fit(IDS, LABELS, verbose=0)
        assert model.get_weights()[-2].min() == 0
        assert_close(model.predict(IDS, verbose=0), -model(IDS))
        assert (steps.train.calls, steps.predict.calls) == ({"artifact": 1},) * 2
        model.compile("adam", "sparse_categorical_crossentropy")
    assert model.train_step is own


def test_the_switch_leaves_the_model_its_own_jit_compile(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_DISABLE", "1")
    model = compiled_model()
    model.jit_compile = True
    steps = kiln.keras(model)
    model.predict(IDS + 10, verbose=0)  # Only XLA takes such indices.
    assert steps.predict.calls == {"disabled": 1}
