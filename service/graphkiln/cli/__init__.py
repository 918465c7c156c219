"""The `graphkiln` command."""

import importlib.util
import sys

_SERVER_MODULES = ("click", "fastapi", "jaxlib", "obstore", "pebble", "rich")
_WITHOUT_TENSORFLOW = (["worker"], ["scheduler"])


def main() -> None:
    needed = _SERVER_MODULES + (() if sys.argv[1:2] in _WITHOUT_TENSORFLOW else ("tensorflow",))
    # The base install has the command's entry point but none of what it needs.
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"The graphkiln command needs the `server` extra (missing: {', '.join(missing)}).\n"
            "Install the package again as 'graphkiln[server]'."
        )
    from graphkiln.cli.commands import graphkiln

    graphkiln(prog_name="graphkiln")
