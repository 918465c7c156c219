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
from graphkiln.options import INPUT_FORMATS, POLICIES, SEMANTICS, Options
from graphkiln.pass_list import FORMS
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


def _repeated(flag: str, name: str, metavar: str, meaning: str) -> Any:
    return click.option(flag, name, metavar=metavar, multiple=True, help=f"{meaning} Repeatable.")


def _choice(
    name: str, choices: tuple[str, ...], meaning: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        f"--{name}",
        type=click.Choice(choices),
        default=getattr(Options, name),
        show_default=True,
        help=meaning,
    )


form_option = _choice("form", FORMS, "How the rewritten graph calls its clusters.")
policy_option = _choice("policy", POLICIES, "Compile what pays, or all that is safe.")
semantics_option = _choice(
    "semantics", SEMANTICS, "Keep TensorFlow's checks and seeds, or act as jit_compile."
)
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
_OPTIONS = {
    "fetches": _repeated(
        "--fetch", "fetches", "TENSOR", "A tensor to compute; by default every sink."
    ),
    "feeds": _repeated(
        "--feed", "feeds", "NAME[=SPEC]", "An input, such as x or 'x=float32[8,32]'."
    ),
    "keep": _repeated("--keep", "keep", "NODE", "A node to keep for its effects."),
    "targets": _repeated(
        "--target", "targets", "TARGET", "cpu (the default), cuda:sm_NN, or none."
    ),
    "form": form_option,
    "passes": _repeated(
        "--pass", "passes", "NAME[:KEY=VALUE,...]", "The next pass, in place of the form's own."
    ),
    "policy": policy_option,
    "semantics": semantics_option,
    "input_format": click.option(
        "--input-format",
        type=click.Choice(INPUT_FORMATS),
        help="By default, what the file's name tells, or else graph_def.",
    ),
    "signature": click.option(
        "--signature", metavar="NAME", default="", help="A SavedModel's signature."
    ),
    "function": click.option(
        "--function", metavar="NAME", default="", help="A function of the library."
    ),
    "args": _repeated(
        "--arg", "args", "SPEC", "The function's next argument, such as 'float32[8,32]'."
    ),
    "aliases": _repeated("--alias", "aliases", "I,J", "Argument positions that hold one variable."),
}


def request_parameters(
    command: Callable[..., None], options: Collection[str] = tuple(_OPTIONS)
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
    for parameter in reversed((_FILE, *(_OPTIONS[name] for name in options), server_option)):
        decorated = parameter(decorated)
    return decorated


def input_format_of(file: Path) -> str:
    """Reads names such as saved_model.pb, model.meta and step.function_def.pbtxt."""
    name = file.name.lower()
    if file.suffix.lower() in _ENCODING_SUFFIXES:
        name = file.stem.lower()
    return _FORMAT_BY_SUFFIX.get(name.rpartition(".")[2], Options.input_format)


def label_of(path: Path) -> str:
    """What people call an input. Every SavedModel's file has the same name."""
    named = path.parent if path.stem == "saved_model" and not path.is_dir() else path
    return click.format_filename(os.path.abspath(named), shorten=True)
