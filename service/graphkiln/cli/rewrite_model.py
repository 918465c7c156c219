"""`graphkiln rewrite-model`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphkiln.cli.backends import open_backend
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import flag, label_of
from graphkiln.cli.server_flags import Server, server_option
from graphkiln.cli.summary import placement
from graphkiln.errors import JobError
from graphkiln.options import Options
from graphkiln.service.plans import LONGEST_LABEL
from graphkiln_client._shared.wording import printable
from graphkiln_client.v1.report_pb2 import Report

if TYPE_CHECKING:
    from graphkiln.saved_model.requests import Part


@click.command("rewrite-model")
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(path_type=Path),
    help="Where to write the new model: a new or empty directory.",
)
@flag("form")
@flag("policy")
@flag("semantics")
@server_option
def rewrite_model(
    model: Path, output: Path, form: str, policy: str, semantics: str, server: Server | None
) -> None:
    """Rewrite a SavedModel into one that runs XLA clusters.

    MODEL is its directory. Stock TensorFlow loads the result, which is for inference.
    """
    # It reads graphs, which would add a second to the start of every command.
    from graphkiln.saved_model.rewrite import rewrite_saved_model

    with open_backend(server) as backend, showing_progress() as progress:

        def send(name: str, content: bytes, options: Options) -> tuple[bytes, Report]:
            label = f"{label_of(model)}: {name}"[:LONGEST_LABEL]
            try:
                result = backend.compile(
                    content, options, label, lambda stage: progress(stage and f"{name}: {stage}")
                )
            except JobError as error:
                raise JobError(error.code, f"Cannot rewrite {printable(name)}. {error}") from error
            return backend.read_blob(result.graph_digest), result.report

        parts = rewrite_saved_model(
            model, output, send, form=form, policy=policy, semantics=semantics
        )
    for part in parts:
        click.echo(printable(f"{part.name}: {_outcome(part)}."))
    click.echo(f"Wrote {click.format_filename(output)}.")
    if not any(part.report and part.report.clusters for part in parts):
        click.echo("Warning: nothing was clustered, so the model is only a copy.", err=True)


def _outcome(part: "Part") -> str:
    return f"unchanged, since {part.refusal}" if part.report is None else placement(part.report)
