"""`graphkiln verify`."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from graphkiln.cli.compiling import compiled
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import Request, request_parameters
from graphkiln.errors import InvalidInput
from graphkiln.saved_model.unpacking import unpacked_model
from graphkiln.verify.findings import UNCOMPARED, Verdict, Verification
from graphkiln.verify.npz import read_arrays
from graphkiln_client._shared.wording import printable

_MISMATCH, _INCOMPLETE = 1, 3
_LISTED_PER_VERDICT = 20


@click.command()
@request_parameters
@click.option(
    "--inputs",
    metavar="FILE.npz",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Real values for feeds, arguments or variables, by name. The rest are seeded.",
)
def verify(request: Request, inputs: Path | None) -> None:
    """Run a graph and its rewrite here, and compare them.

    The exit status is 0 if they agree, 1 on a mismatch or an error, and 3 if what was asked for
    could not be compared.
    """
    if not request.file.is_file():
        raise InvalidInput("verify reads FILE twice, so it has to be a regular file.")
    arrays = read_arrays(inputs) if inputs else {}
    with compiled(request) as result:
        report, rewritten = result.compilation.report, result.graph
    data = request.file.read_bytes()
    with unpacked_model(data) as unpacked, showing_progress() as progress, _interruptible():
        # Imported late: TensorFlow takes seconds to load, which help and bad input need not wait.
        from graphkiln.verify.verification import verify_rewrite

        verification = verify_rewrite(
            data,
            request.options,
            report,
            rewritten,
            model_directory=unpacked or request.file.parent,
            inputs=arrays,
            progress=progress,
        )
    _print_findings(verification)
    if verification.mismatches:
        click.echo("The rewrite does NOT agree with the original.")
        sys.exit(_MISMATCH)
    if not verification.is_complete:
        click.echo("Could not compare the graphs. Real values (--inputs) or shapes may help.")
        sys.exit(_INCOMPLETE)
    left_out = sum(finding.verdict in UNCOMPARED for finding in verification.findings)
    caveat = f", but for {left_out} not compared" if left_out else ""
    click.echo(
        f"The rewrite agrees with the original{caveat}. Clusters: {len(report.clusters)}; "
        f"compiled ops: {report.compiled_op_count}."
    )


def _print_findings(verification: Verification) -> None:
    for verdict in Verdict:
        findings = [each for each in verification.findings if each.verdict is verdict]
        for finding in findings[:_LISTED_PER_VERDICT]:
            detail = f": {finding.detail}" if finding.detail else ""
            click.echo(printable(f"{verdict.value:<13} {finding.name}{detail}"))
        if unlisted := len(findings[_LISTED_PER_VERDICT:]):
            click.echo(f"{verdict.value:<13} ... and {unlisted} more")
    for note in verification.notes:
        click.echo(printable(note))


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Python's own handler would wait for TensorFlow to return, and a graph may loop forever."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
