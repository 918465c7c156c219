"""`graphkiln extract`."""

import functools
from pathlib import Path

import click

from graphkiln.cli.backends import open_backend
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import Request, request_parameters
from graphkiln.options import EXTRACT, options_of
from graphkiln_client._shared.wording import printable


@click.command()
@functools.partial(request_parameters, options=options_of(EXTRACT))
@click.option("--name", default="", help="What to call a subgraph's function; by default subgraph.")
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Where to write function_def.pb and function_library.pb.",
)
def extract(request: Request, name: str, output: Path) -> None:
    """Write a library's function, or make one of a subgraph."""
    with open_backend(request.server) as backend:
        with showing_progress() as progress:
            progress("extracting")
            answer = backend.extract(request.file, request.options, name)
        output.mkdir(parents=True, exist_ok=True)
        (output / "function_def.pb").write_bytes(backend.read_blob(answer.function_digest))
        (output / "function_library.pb").write_bytes(backend.read_blob(answer.library_digest))
    made = answer.function
    if answer.feeds or answer.fetches:
        made += f"({', '.join(answer.feeds)}) -> ({', '.join(answer.fetches)})"
    click.echo(f"Wrote {click.format_filename(output)}: {printable(made)}.")
