"""Sends a whole process's tf.functions and Keras models through graphkiln. It imports neither."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from graphkiln_client._function.settings import Settings, is_disabled

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "tensorboard", "graphkiln_client")
"""Their own functions serve tf.data, saving and the steps that are taken over as a whole."""

_settings: Settings | None = None


def install(**options: Any) -> None:
    """From now on `tf.function` is `kiln.function`, and each Keras model has `kiln.keras`.

    It takes the service options of `kiln.function`. A later call replaces them.
    """
    global _settings
    is_first, _settings = _settings is None, Settings(**options, is_installed=True)
    if is_first and not is_disabled() and importlib.util.find_spec("tensorflow") is not None:
        import wrapt  # It comes with TensorFlow.

        # A job may set variables that TensorFlow reads, before it imports that itself.
        wrapt.register_post_import_hook(_replace_function, "tensorflow")
        for package in ("keras", "tf_keras"):
            wrapt.register_post_import_hook(_replace_makers, package)


def _replace_function(tf: Any) -> None:
    from graphkiln_client._function import function

    original = tf.function
    function.import_ahead()

    @functools.wraps(original)
    def replacement(func: Any = None, *args: Any, **kwargs: Any) -> Any:
        made = original(func, *args, **kwargs)
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] in _FRAMEWORKS:
            return made
        assert _settings is not None
        wrap = functools.partial(function.wrap, settings=_settings)
        return (lambda target: wrap(made(target))) if func is None else wrap(made)

    for namespace in (tf, tf.compat.v1, tf.compat.v2):
        namespace.function = replacement


def _replace_makers(keras: Any) -> None:
    if keras.backend.backend() == "tensorflow":
        for phase in ("train", "test", "predict"):
            name = f"make_{phase}_function"
            setattr(keras.Model, name, _maker(phase, getattr(keras.Model, name)))


def _maker(phase: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def make(model: Any, force: bool = False) -> Any:
        from graphkiln_client._function import keras

        if f"make_{phase}_function" in vars(model):  # It has a `kiln.keras` of its own.
            return original(model, force)
        assert _settings is not None
        return keras.make_function(
            model, phase, _settings, keras.KerasSteps(model), original, force
        )

    return make
