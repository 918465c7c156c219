"""The `graphkiln` command."""

import sys

from graphkiln.machine.installations import own_release
from graphkiln_client._shared import requirements

_WITHOUT_TENSORFLOW = (["worker"], ["scheduler"])


def main() -> None:
    # The base install has the command's entry point but none of what it needs.
    if missing := requirements.missing_modules():
        sys.exit(
            f"The graphkiln command needs the `server` extra (missing: {', '.join(missing)}).\n"
            "Install the package again as 'graphkiln[server]'."
        )
    release, wanted = own_release(), requirements.TENSORFLOW_RELEASE
    may_lack_it = not release and sys.argv[1:2] in _WITHOUT_TENSORFLOW
    if not may_lack_it and not requirements.is_the_services_release(release):
        sys.exit(
            f"The graphkiln command needs TensorFlow {wanted}, and found {release or 'none'}.\n"
            f"Give it an environment of its own, with 'tensorflow-cpu=={wanted}.*' or the "
            "`tensorflow` extra. Its jobs may have other releases."
        )
    from graphkiln.cli.commands import graphkiln

    graphkiln(prog_name="graphkiln")
