"""Shows on standard error what long work is doing."""

import contextlib
import threading
import time
from collections.abc import Iterator

import click
from rich.console import Console
from rich.progress import Progress as LiveDisplay
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from graphkiln.tasks.task import Progress
from graphkiln_client._shared.wording import printable

_SECONDS_BETWEEN_LINES = 2


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """A spinner on a terminal; elsewhere a line now and then, and none for quick work."""
    console = Console(stderr=True)
    if not console.is_terminal:
        with _printing_lines() as progress:
            yield progress
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with LiveDisplay(*columns, console=console, transient=True) as display:
        line = display.add_task("reading")
        yield lambda stage: display.update(line, description=printable(stage))


@contextlib.contextmanager
def _printing_lines() -> Iterator[Progress]:
    started = time.monotonic()
    finished = threading.Event()
    current = "reading"

    def report(stage: str) -> None:
        nonlocal current
        current = stage or current

    def print_changes() -> None:
        printed = None
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            if printed != current:
                printed = current
                click.echo(f"[{time.monotonic() - started:.0f} s] {printable(printed)}", err=True)

    printer = threading.Thread(target=print_changes, daemon=True)
    printer.start()
    try:
        yield report
    finally:
        finished.set()
        printer.join()
