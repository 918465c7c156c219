"""`python -m graphkiln_client`: runs an unchanged job through graphkiln."""

import argparse
import atexit
import os
import runpy
import sys

import graphkiln_client as kiln
from graphkiln_client._shared.choices import POLICIES


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m graphkiln_client",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a TensorFlow job with its functions and Keras models compiled.",
        allow_abbrev=False,
    )
    parser.add_argument("--server", help="a gRPC address; by default GRAPHKILN_SERVER")
    parser.add_argument("--wait", action="store_true", help="wait for each compile")
    parser.add_argument("--policy", choices=POLICIES, default="fast")
    parser.add_argument(
        "--describe-machine", action="store_true", help="print what precompile needs, and end"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the job is a module")
    parser.add_argument("job", nargs=argparse.REMAINDER, help="the job and its own arguments")
    given = parser.parse_args()
    if given.describe_machine:
        from graphkiln_client._runtime import devices
        from graphkiln_client._shared import machines

        device = devices.choose("")
        return print(machines.as_json(machines.Machine(device.target, device.job())))
    if not given.job:
        parser.error("name a script, or a module after -m")
    if not given.is_module and not os.path.exists(given.job[0]):
        parser.error(f"there is no script {given.job[0]!r}")
    atexit.register(_print_summary, os.getpid())
    kiln.install(server=given.server, wait=given.wait, policy=given.policy)
    return _run(given.job, given.is_module)


def _run(job: list[str], is_module: bool) -> None:
    """As Python itself would."""
    sys.argv = list(job)
    if is_module:
        runpy.run_module(job[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(job[0]))
    runpy.run_path(os.path.abspath(job[0]), run_name="__main__")


def _print_summary(owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits its parent's exit handlers.
        print(kiln.summary(), file=sys.stderr)


if __name__ == "__main__":
    main()
