"""`graphkiln passes`."""

import click

from graphkiln.cli.backends import open_backend
from graphkiln.cli.request import json_option
from graphkiln.cli.server_flags import Server, server_option
from graphkiln.service.messages import as_json
from graphkiln_client._shared.wording import printable
from graphkiln_client.v1 import kiln_pb2


@click.command()
@server_option
@json_option
def passes(server: Server | None, in_json: bool) -> None:
    """List the passes that --pass may name, and those of each form."""
    with open_backend(server) as backend:
        listed = backend.passes()
    if in_json:
        click.echo(as_json(listed, indent=2), nl=False)
        return
    formatter = click.HelpFormatter()
    with formatter.section("Passes"):
        formatter.write_dl([(printable(each.name), _described(each)) for each in listed.passes])
    with formatter.section("Forms"):
        formatter.write_dl(
            [(printable(each.name), printable(", ".join(each.passes))) for each in listed.forms]
        )
    click.echo(formatter.getvalue(), nl=False)


def _described(listed: kiln_pb2.Pass) -> str:
    parameters = ",".join(f"{key}={value}" for key, value in sorted(listed.parameters.items()))
    takes = f" Takes {parameters}." if parameters else ""
    needs = f" Needs {', '.join(listed.needs)}." if listed.needs else ""
    return printable(listed.summary + takes + needs)
