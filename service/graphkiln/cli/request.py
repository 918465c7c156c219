"""The file and options that every command which compiles takes."""

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from graphkiln.cli.server_flags import Server, server_option
from graphkiln.compiler.targets import NO_TARGET
from graphkiln.ir.serde.members import MODEL_FILES
from graphkiln.options import INPUT_FORMATS, OPTIONS, Options
from graphkiln.saved_model.directories import model_file

_ENCODING_SUFFIXES = (".pb", ".pbtxt", ".json", ".txt")
_FORMAT_BY_SUFFIX = {"meta": "meta_graph"} | {name: name for name in INPUT_FORMATS}


@dataclass(frozen=True)
class Request:
    file: Path
    """For a SavedModel's directory, the saved_model.pb inside it."""
    options: Options
    server: Server | None
    """None to do the work here."""


def flag(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The flag of one option."""
    option, default = OPTIONS[name], getattr(Options, name)
    settings: dict[str, Any] = {"help": option.meaning, "metavar": option.metavar or None}
    if option.choices:
        settings["type"] = click.Choice(option.choices)
    if option.singular:
        settings |= {"multiple": True, "help": f"{option.meaning} Repeatable."}
    elif name == "input_format":
        settings["help"] += " A name such as saved_model.pb or x.meta sets it too."
    else:
        settings |= {"default": default, "show_default": bool(default), "is_flag": default is False}
    return click.option(f"--{option.singular or name.replace('_', '-')}", name, **settings)


json_option = click.option("--json", "in_json", is_flag=True, help="Print JSON, for a program.")
gpu_option = click.option(
    "--gpu-description",
    "gpu",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=lambda _, __, path: path.read_text("utf-8-sig", "replace") if path else "",
    help="XLA's GpuTargetConfigProto as text: the very card to compile its target for.",
)

_FILE = click.argument("file", type=click.Path(exists=True, path_type=Path))
_FOR_PROGRAMS = ("layout", "executables", "device")
COMPILE_FLAGS = tuple(name for name in OPTIONS if name not in _FOR_PROGRAMS)
_REWRITE_FLAGS = tuple(name for name in COMPILE_FLAGS if name not in ("artifacts", "dump_passes"))


def request_parameters(
    command: Callable[..., None], options: Collection[str] = _REWRITE_FLAGS
) -> Callable[..., None]:
    """Gives a command FILE and these options of a compile, as its first argument, a Request."""

    @functools.wraps(command)
    def with_request(file: Path, server: Server | None, **given: Any) -> None:
        values = {each.name: given.pop(each.name) for each in fields(Options) if each.name in given}
        file = model_file(file) if file.is_dir() else file
        values["input_format"] = values["input_format"] or input_format_of(file)
        # The service checks the targets, since it may have compilers that this machine lacks.
        targets = values.get("targets") or Options.targets
        values["targets"] = () if set(targets) == {NO_TARGET} else targets
        command(Request(file, Options(**values), server), **given)

    decorated: Callable[..., None] = with_request
    for parameter in reversed((_FILE, *map(flag, options), server_option)):
        decorated = parameter(decorated)
    return decorated


def input_format_of(file: Path) -> str:
    """Reads names such as saved_model.pb, model.meta and step.function_def.pbtxt.gz."""
    name = file.name.lower().removesuffix(".gz")
    if name.endswith(_ENCODING_SUFFIXES):
        name = name.rpartition(".")[0]
    return _FORMAT_BY_SUFFIX.get(name.rpartition(".")[2], Options.input_format)


def label_of(path: Path) -> str:
    """What people call an input. Every SavedModel's file has the same name."""
    named = path.parent if path.name in MODEL_FILES and not path.is_dir() else path
    return click.format_filename(os.path.abspath(named), shorten=True)
