"""Shows on standard error what long work is doing."""

import contextlib
import time
from collections.abc import Iterator

import click
from rich.console import Console
from rich.progress import Progress as LiveDisplay
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from graphkiln.jobs.engine import Progress

_SECONDS_BETWEEN_LINES = 1


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """A spinner on a terminal; elsewhere a line now and then, and none for quick work."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _line_printer()
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with LiveDisplay(*columns, console=console, transient=True) as display:
        line = display.add_task("reading")
        yield lambda stage: display.update(line, description=printable(stage))


def printable(text: str) -> str:
    """Escapes control characters, since names in a graph could otherwise drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _line_printer() -> Progress:
    started = last_line = time.monotonic()

    def print_line(stage: str) -> None:
        nonlocal last_line
        now = time.monotonic()
        if stage and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            click.echo(f"[{now - started:.0f} s] {printable(stage)}", err=True)

    return print_line
