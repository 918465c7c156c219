"""Loads a compiled SavedModel, with those of its executables that suit this process."""

import contextlib
import dataclasses
import hashlib
import json
import os
import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphkiln_client import _background, _compat
from graphkiln_client._errors import KilnWarning
from graphkiln_client._runtime import cache_directory, devices, entries, function_defs, loader
from graphkiln_client._shared import model_executables
from graphkiln_client._shared.environments import ON_DEMAND, Environment
from graphkiln_client.v1 import kiln_pb2


def load_model(export_dir: str | os.PathLike[str], tags: Any = None, options: Any = None) -> Any:
    """As `tf.saved_model.load`. Where no executable suits, it warns and the model compiles."""
    try:
        _offer_executables(Path(export_dir))
    except Exception as cause:
        message = (
            f"graphkiln: {os.fspath(export_dir)} compiles at its first calls, because {cause}."
        )
        warnings.warn(message, KilnWarning, stacklevel=2)
    return tf.saved_model.load(os.fspath(export_dir), tags, options)


def _offer_executables(model: Path) -> None:
    if not (model / model_executables.INDEX).exists():
        raise entries.Unloadable("its folder has no executables")
    index: list[model_executables.Listed] = json.loads(
        (model / model_executables.INDEX).read_text()
    )
    here = {each.target: each for each in (devices.ONLY_CPU, *devices.gpus())}
    suited = [each for each in index if Environment.parse(each["fingerprint"]).target in here]
    if not suited:
        raise entries.Unloadable("it has no executables for this machine's devices")
    warm_ups = []
    for each in suited:
        built = Environment.parse(each["fingerprint"])
        if obstacle := cache_directory.obstacle(built.target):
            raise entries.Unloadable(obstacle)
        job = here[built.target].environment()
        job = dataclasses.replace(job, settings={**job.settings, ON_DEMAND: "true"})
        entries.check_origin(each["fingerprint"], each["tensorflow_revision"], job)
        content = (model / model_executables.FOLDER / each["file"]).read_bytes()
        if hashlib.sha256(content).hexdigest() != each["digest"]:
            raise entries.Unloadable(f"its file {each['file']} is damaged")
        cache_directory.write(kiln_pb2.CacheFile.FromString(content))

        if each["warm_up"]:
            device = devices.local_name(here[built.target], ())
            warm_ups.append((model / model_executables.FOLDER / each["warm_up"], device))

    def warm_up_all() -> None:
        for path, device in warm_ups:
            _warm_up(path, device)

    _background.start(warm_up_all)


def _warm_up(path: Path, device: str) -> None:
    """Loads an executable while TensorFlow reads the model. Failing that, a call loads it."""
    with contextlib.suppress(Exception), _background.inside_tensorflow():
        entry = kiln_pb2.Entry.FromString(path.read_bytes())
        (function,) = _compat.FunctionDefLibrary.FromString(entry.library).function
        function_defs.set_attrs(function, _noinline=True)
        function_defs.add({}, function, "warm_up")
        _registered = _compat.Registered(function)
        loader.call_on_blanks(function, entry, device)
