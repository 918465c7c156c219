"""The group of subcommands."""

import importlib
import os
from typing import Any

import click

from graphkiln.errors import KilnError

_COMMANDS = (
    *("serve", "compile", "explain", "verify", "rewrite-model", "passes", "inspect", "extract"),
    *("scheduler", "worker"),
)


class _Commands(click.Group):
    """Imports a command, from the module of its name, only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"graphkiln.cli.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # gRPC reads this when it is imported; its own log would repeat the errors reported here.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        try:
            return super().invoke(ctx)
        except (KilnError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphkiln")
def graphkiln() -> None:
    """Rewrites TensorFlow graphs and compiles their clusters with XLA."""
