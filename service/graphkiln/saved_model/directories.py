"""Finds a model's file, and writes its directory whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from graphkiln.errors import InvalidInput, listed, quoted
from graphkiln.ir.serde.members import MODEL_FILES

_FINGERPRINT = "fingerprint.pb"


def model_file(directory: Path) -> Path:
    """Of the model in it, or else of the only one in its folders, such as a version's."""
    if own := _own_file(directory):
        return own
    inner = sorted(filter(None, map(_own_file, directory.iterdir())))
    if len(inner) > 1:
        raise InvalidInput(
            f"The directory {quoted(str(directory))} holds {len(inner)} SavedModels: "
            f"{listed(quoted(each.parent.name) for each in inner)}. Name one of them."
        )
    if not inner:
        raise InvalidInput(f"The directory {quoted(str(directory))} has no saved_model.pb.")
    return inner[0]


def _own_file(directory: Path) -> Path | None:
    files = (directory / name for name in MODEL_FILES)
    return next(filter(os.path.isfile, files), None)


def check_output(source: Path, output: Path) -> None:
    if output.resolve().is_relative_to(source.resolve()):
        raise InvalidInput(
            f"The output {quoted(str(output))} has to lie outside the model, which never changes."
        )
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InvalidInput(f"The output {quoted(str(output))} exists, and is not an empty folder.")


def write_model(source: Path, output: Path, model: bytes, added: Mapping[Path, bytes]) -> None:
    """Copies all else that `source` holds: variables, assets and any extra files."""
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".graphkiln-") as scratch:
        staged = Path(scratch, "model")
        staged.mkdir()
        for path in source.iterdir():
            if path.is_dir():
                shutil.copytree(path, staged / path.name)
            elif path.name not in (*MODEL_FILES, _FINGERPRINT):
                shutil.copy2(path, staged)
        for path, content in added.items():
            (staged / path).parent.mkdir(parents=True, exist_ok=True)
            (staged / path).write_bytes(content)
        (staged / MODEL_FILES[0]).write_bytes(model)
        if (source / _FINGERPRINT).exists():
            # Imported late: TensorFlow takes seconds to load, which bad input need not wait.
            from graphkiln.tf_bridge.fingerprints import fingerprint_of

            (staged / _FINGERPRINT).write_bytes(fingerprint_of(staged))
        staged.rename(output)
