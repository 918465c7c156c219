"""Sends a Keras 3 model's `fit`, `evaluate` and `predict` through the service."""

import functools
from collections.abc import Callable
from typing import Any

from graphkiln_client._training import function
from graphkiln_client._training.service import Service
from graphkiln_client._training.settings import Settings

_PHASES = ("train", "test", "predict")


class Steps:
    """The model's present kiln functions, by phase. Each is None until that phase has run."""

    train: Any = None
    test: Any = None
    predict: Any = None


def keras(model: Any, **options: Any) -> Steps:
    """Call it before or after `model.compile`. It takes the service options of `kiln.function`."""
    service, steps = Service(Settings(**options)), Steps()
    for phase in _PHASES:
        make = functools.partial(_make, model, phase, service, steps)
        # Not by setattr, which Keras watches for things to save.
        vars(model).update({f"make_{phase}_function": make, f"{phase}_function": None})
    return steps


def _make(model: Any, phase: str, service: Service, steps: Steps, force: bool = False) -> Any:
    """Has Keras build its loop around a new kiln function, and add no tf.function of its own."""
    make: Callable[..., Any] = getattr(type(model), f"make_{phase}_function")
    if getattr(model, f"{phase}_function") is not None and not force:
        return make(model)
    vars(model).pop(f"{phase}_step", None)
    if model.run_eagerly:
        return make(model, force)
    step = function.wrap(getattr(model, f"{phase}_step"), service, reduce_retracing=True)
    setattr(steps, phase, step)
    vars(model)[f"{phase}_step"] = step
    model.run_eagerly = True
    try:
        return make(model, force)
    finally:
        model.run_eagerly = False
        del vars(model)[f"{phase}_step"]
        if phase == "predict":
            # Keras looks this one up on each call. A bare tf.function would be saved with it.
            vars(model)["predict_step"] = lambda data: step(data)
