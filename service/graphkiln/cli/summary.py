"""A report in a few words."""

import shlex

import click

from graphkiln.service.shortfall import wanted_specs
from graphkiln_client._shared.wording import count, printable
from graphkiln_client.v1.kiln_pb2 import Compilation
from graphkiln_client.v1.report_pb2 import Report


def placement(report: Report) -> str:
    return (
        f"{count(report.compiled_op_count, 'op')} in {count(len(report.clusters), 'cluster')}, "
        f"{len(report.host_ops)} on the host"
    )


def warn_of_shortfall(compilation: Compilation) -> None:
    if not compilation.warning:
        return
    warn(compilation.warning)
    flag = "--arg" if compilation.report.function else "--feed"
    if flags := [f"{flag} {shlex.quote(each)}" for each in wanted_specs(compilation.report)]:
        click.echo(printable(f"As flags: {' '.join(flags)}"), err=True)


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)
