"""Turns a class of settings into a command's flags, and back."""

import atexit
import contextlib
import importlib.util
import multiprocessing.util
import os
import tempfile
from collections.abc import Mapping
from typing import TypeVar, get_origin

import click
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from graphkiln import logs
from graphkiln.settings import ProcessSettings, SlotSettings, flag_of
from graphkiln.store import scratch
from graphkiln.workers.process_main import LOG_FORMAT_VARIABLE

Flag = str | bool | tuple[str, ...] | None
_Settings = TypeVar("_Settings", bound=ProcessSettings)


def flags_of(settings: type[ProcessSettings]) -> list[click.Parameter]:
    return [_option(name, field) for name, field in settings.model_fields.items()]


def begin(kind: type[_Settings], flags: Mapping[str, Flag]) -> _Settings:
    """Reads the settings, and starts to log as they say."""
    settings = kind.load(**flags)
    logs.configure(settings.log_format)
    os.environ[LOG_FORMAT_VARIABLE] = settings.log_format or ""
    if isinstance(settings, SlotSettings):
        settings.place.warn_of_an_ignored_profile()
        _use_a_temporary_folder()
    return settings


def require_dask() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise click.ClickException("A fleet needs Dask: install 'graphkiln[cluster]'.")


def _use_a_temporary_folder() -> None:
    """For this process and its workers, so that the next to start can clear up after a kill."""
    # Its sockets stay outside, as the path of one has to be short.
    multiprocessing.util.get_temp_dir()
    until_exit = contextlib.ExitStack()
    atexit.register(until_exit.close)
    tempfile.tempdir = os.environ["TMPDIR"] = until_exit.enter_context(scratch.temporary_folder())


def _option(name: str, field: FieldInfo) -> click.Option:
    if field.annotation is bool:
        return click.Option([flag_of(name)], is_flag=True, default=None, help=field.description)
    return click.Option(
        [flag_of(name)],
        metavar=name.rpartition("_")[2].upper(),
        multiple=get_origin(field.annotation) is tuple,
        help=_help(field),
    )


def _help(field: FieldInfo) -> str:
    if field.default_factory or field.default in (None, ""):
        return f"{field.description}"
    default = field.default
    shown = default.human_readable() if isinstance(default, ByteSize) else default
    return f"{field.description}  [default: {shown}]"
