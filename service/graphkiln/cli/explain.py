"""`graphkiln explain`."""

import re
import shutil
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import click

from graphkiln.cli.compiling import Finished, compiled
from graphkiln.cli.request import Request, gpu_option, json_option, label_of, request_parameters
from graphkiln.cli.summary import warn_of_shortfall
from graphkiln_client import Explanation
from graphkiln_client._shared.sources import source_of
from graphkiln_client.v1.report_pb2 import Report

_TOO_LITTLE = 3
_PAGE_ARTIFACTS = ("hlo", "optimized_hlo")
_PERCENT = re.compile(r"(\d+\.?\d*|\.\d+) ?(%?)")


def _percent(text: str) -> Decimal:
    found = _PERCENT.fullmatch(text.strip())
    if not found or (number := Decimal(found[1])) > 100:
        raise click.BadParameter(f"{text!r} is not a percentage from 0 to 100, such as 90 or 90%.")
    # Taken as a percentage, a fraction would be a check that next to nothing fails.
    if 0 < number <= 1 and "." in text and not found[2]:
        raise click.BadParameter(
            f"{text!r} may be a fraction. Write {(number * 100).normalize():f}% or {number}%."
        )
    return number


@click.command()
@request_parameters
@gpu_option
@json_option
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the web page's view of it, as one file.",
)
@click.option(
    "--fail-under",
    metavar="PERCENT",
    type=_percent,
    help="Exit with 3 if less than this share of the ops is compiled.",
)
def explain(
    request: Request, gpu: str, in_json: bool, html: Path | None, fail_under: Decimal | None
) -> None:
    """Say which ops stay on the host, why, and what to change.

    FILE is a graph, a function, a MetaGraphDef, or a SavedModel or its directory. It may be
    gzipped, or in a zip or a tar.
    """
    if html:
        if html.exists() and html.samefile(request.file):
            raise click.UsageError("--html names the input, which it would overwrite.")
        extras = _PAGE_ARTIFACTS if request.options.targets else ()
        options = replace(request.options, dump_passes=True, artifacts=extras)
        request = replace(request, options=options)
    with compiled(request, gpu) as result:
        report = result.compilation.report
        if html:
            _write_page(result, label_of(request.file), html)
    warn_of_shortfall(result.compilation)
    explanation = Explanation(report)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    click.echo(explanation.to_json() if in_json else explanation.to_text(width))
    if fail_under and (shortfall := _shortfall(report, fail_under)):
        click.echo(shortfall, err=True)
        sys.exit(_TOO_LITTLE)


def _write_page(result: Finished, label: str, path: Path) -> None:
    from graphkiln.api.page import single_file

    for group in result.compilation.report.groups:
        if group.HasField("source"):
            group.source.code = source_of(group.source).code
    page = single_file.render(result.compilation, result.read_blob, label)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    click.echo(f"Wrote {click.format_filename(path)}.", err=True)


def _shortfall(report: Report, least: Decimal) -> str:
    total = report.compiled_op_count + len(report.host_ops)
    if total and 100 * report.compiled_op_count >= least * total:
        return ""
    return f"Failed: {report.compiled_op_count} of {total} ops are compiled, under {least}%."
