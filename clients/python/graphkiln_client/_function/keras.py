"""Sends a Keras model's `fit`, `evaluate`, `predict` and `generate` through the service."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from graphkiln_client._errors import invalid
from graphkiln_client._function import function
from graphkiln_client._function.fallback import Fallback
from graphkiln_client._function.settings import Settings, is_disabled
from graphkiln_client._function.types import KilnFunction

_PHASES = ("train", "test", "predict")
_METHODS = {"fit": ("train", "test"), "evaluate": ("test",), "predict": ("predict",)}
"""With the phases that each may run."""


class KerasSteps:
    """The model's present kiln functions, by phase. Each is None until that phase has run."""

    train: KilnFunction | None = None
    test: KilnFunction | None = None
    predict: KilnFunction | None = None
    generate: KilnFunction | None = None

    def __init__(self, model: Any) -> None:
        self._model = model

    def precompile(
        self, *args: Any, method: str = "fit", machine: Any = None, **kwargs: Any
    ) -> None:
        """Compiles what the model's `method` would on these arguments, and runs no step.

        It goes through the data once, so that it meets every shape.
        """
        if method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}.")
        if is_disabled():
            return
        from graphkiln_client._function import rehearsal

        model = self._model
        for phase in _METHODS[method]:
            getattr(model, f"make_{phase}_function")()
            if model.run_eagerly or not hasattr(getattr(self, phase), "_router"):
                raise invalid("This model's steps do not go through graphkiln.")
        args, kwargs = rehearsal.examples_of((args, kwargs | {"callbacks": None, "verbose": 0}))
        if method == "fit":
            kwargs |= {"epochs": 1, "initial_epoch": 0, "validation_freq": 1}
        with _keeping_metrics(model), rehearsal.rehearsing(machine, goes_on=True):
            getattr(model, method)(*args, **kwargs)


@contextlib.contextmanager
def _keeping_metrics(model: Any) -> Iterator[None]:
    """Keras resets them before an epoch."""
    variables = [each for metric in model.metrics for each in metric.variables]
    values, history = [each.numpy() for each in variables], getattr(model, "history", None)
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        model.history = history


@dataclass(frozen=True)
class _StandIn:
    """Takes a step's place on the model. A bare tf.function there would be saved with it."""

    step: Callable[..., Any]
    replaced: Callable[..., Any] | None
    """What the user had set on the model itself."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.step(*args, **kwargs)


def keras(model: Any, **options: Any) -> KerasSteps:
    """Call it before or after `model.compile`. It takes the service options of `kiln.function`."""
    settings, steps = Settings(**options), KerasSteps(model)
    function.import_ahead()
    for phase in _PHASES:
        own = getattr(type(model), f"make_{phase}_function")
        make = functools.partial(make_function, model, phase, settings, steps, own)
        # Not by setattr, which Keras watches for things to save.
        vars(model).update({f"make_{phase}_function": make, f"{phase}_function": None})
    if hasattr(type(model), "make_generate_function"):
        make = functools.partial(_make_generate, model, settings, steps)
        vars(model).update(make_generate_function=make, generate_function=None)
    return steps


def _make_generate(model: Any, settings: Settings, steps: KerasSteps) -> Any:
    """For the tasks of keras-hub."""
    if model.generate_function is None:
        made = type(model).make_generate_function(model)
        if isinstance(made, tf.types.experimental.PolymorphicFunction):
            steps.generate = _wrap_traced(made, settings)
            vars(model)["generate_function"] = _StandIn(steps.generate, None)
    return model.generate_function


def _wrap_traced(made: Any, settings: Settings) -> Any:
    """The model's own `jit_compile` holds only where nobody has asked for graphkiln on it."""
    holds = is_disabled() or settings.is_installed
    return function.wrap(made, settings, jit_compile=None if holds else False)


def make_function(
    model: Any,
    phase: str,
    settings: Settings,
    steps: KerasSteps,
    make: Callable[..., Any],
    force: bool = False,
) -> Any:
    """In place of `make`, which is Keras's own for the phase."""
    if getattr(model, f"{phase}_function") is not None and not force:
        return make(model)
    if isinstance(stand_in := vars(model).get(f"{phase}_step"), _StandIn):
        _set_own(model, f"{phase}_step", stand_in.replaced)
    if not model.run_eagerly:
        with Fallback(f"{phase}_step", settings).guard():
            around = _around_keras_3 if hasattr(model, "stateless_call") else _around_keras_2
            setattr(steps, phase, around(model, phase, settings, make))
            return getattr(model, f"{phase}_function")
    return make(model, True)


def _around_keras_3(model: Any, phase: str, settings: Settings, make: Callable[..., Any]) -> Any:
    """Gives the model a function that calls a new kiln function, which it returns."""
    name = f"{phase}_step"
    jit_compile = bool((is_disabled() or settings.is_installed) and model.jit_compile) or None
    wrap = functools.partial(
        function.wrap, settings=settings, jit_compile=jit_compile, reduce_retracing=True
    )
    if model.steps_per_execution == 1 and make.__module__.startswith("keras."):
        _make_with(model, make, {"_run_eagerly": True})
        on_batches = getattr(model, f"{phase}_function")
        holding: Any = list if phase == "predict" else iter
        # As in Keras, the distribution strategy's work is traced too, and AutoGraph is off.
        step = wrap(_named(model, name, lambda data: on_batches(holding([data]))), autograph=False)
        vars(model)[f"{phase}_function"] = lambda batches: step(_first_of(batches))
        return step
    step, own = wrap(getattr(model, name)), vars(model).get(name)
    # Keras traces its loop around the step, and that function changes over as a whole.
    _make_with(model, make, {name: step, "_jit_compile": False})
    function.take_over_enclosing(step)
    if phase == "predict":  # Keras looks this one up on each call.
        vars(model)[name] = _StandIn(step, own)
    return step


def _first_of(batches: Any) -> Any:
    """In a dataset, Keras has an empty Optional stand for None."""
    data = next(iter(batches))
    if not any(isinstance(each, tf.experimental.Optional) for each in tf.nest.flatten(data)):
        return data
    return tf.nest.map_structure(
        lambda each: None if isinstance(each, tf.experimental.Optional) else each, data
    )


def _named(model: Any, name: str, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Both go into its hint."""
    vars(step)["model"] = model
    step.__name__ = step.__qualname__ = name
    return step


def _around_keras_2(model: Any, phase: str, settings: Settings, make: Callable[..., Any]) -> Any:
    """Keras 2 calls the step from a closure, so the kiln function holds all of one step's work."""
    if model._cluster_coordinator is not None:
        raise invalid("Keras 2 schedules this model's steps on other machines.")
    if model._steps_per_execution is not None and int(model._steps_per_execution) > 1:
        loop = _wrap_traced(make(model, True), settings)
        vars(model)[f"{phase}_function"] = _StandIn(loop, None)
        return loop
    one_step = _make_with(model, make, {"_steps_per_execution": None, "_run_eagerly": True})

    on_batch = _named(model, f"{phase}_step", lambda data: one_step(iter([data])))
    step = function.wrap(on_batch, settings, reduce_retracing=True)
    vars(model)[f"{phase}_function"] = lambda iterator: step(next(iterator))
    return step


def _make_with(model: Any, make: Callable[..., Any], attributes: dict[str, Any]) -> Any:
    """Keras sees them changed while it makes its function. An eager one has no tf.function."""
    own = {name: vars(model)[name] for name in attributes if name in vars(model)}
    vars(model).update(attributes)
    try:
        return make(model, True)
    finally:
        for name in attributes:
            del vars(model)[name]
        vars(model).update(own)


def _set_own(model: Any, name: str, value: Any) -> None:
    """With None, the model has its class's again."""
    if value is None:
        del vars(model)[name]
    else:
        vars(model)[name] = value
