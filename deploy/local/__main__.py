"""`python -m deploy.local`: a whole fleet and its Prometheus as plain processes on loopback."""

import contextlib
import shutil
import signal
import tempfile
from pathlib import Path

import click

from deploy.local.parts import Part
from deploy.local.prometheus import running_prometheus
from deploy.local.s3 import running_s3


def start_fleet(stack: contextlib.ExitStack, folder: Path, front_ends: int, workers: int) -> None:
    """Prints each part's addresses. Closing `stack` stops them, the last started first."""

    def start(name: str, command: str, flags: list[object], variables: dict[str, str]) -> Part:
        part = Part(command, flags, variables, folder / f"{name}.log").start()
        stack.callback(part.stop)
        return part

    scheduler = start("scheduler", "scheduler", [], {})
    store = stack.enter_context(running_s3(folder / "store"))
    fleet = ["--scheduler", scheduler.listening().address, "--store", store.url]
    jobs = {
        "scheduler": [scheduler],
        "worker": [
            start(f"worker-{number}", "worker", [*fleet, "--workers", 1], store.environment)
            for number in range(workers)
        ],
        "front": [
            start(f"front-{number}", "serve", [*fleet], store.front_environment)
            for number in range(front_ends)
        ],
    }
    click.echo(f"store       {store.endpoint}  {store.url}")
    click.echo(f"scheduler   {scheduler.http}  {scheduler.address}")
    for part in jobs["worker"]:
        click.echo(f"worker      {part.listening().http}")
    for part in jobs["front"]:
        click.echo(f"front       {part.listening().http}  gRPC on {part.address}")
    targets = {
        f"graphkiln-{job}": [part.http.removeprefix("http://") for part in parts]
        for job, parts in jobs.items()
    }
    prometheus = stack.enter_context(running_prometheus(folder / "prometheus", targets))
    click.echo(f"prometheus  {prometheus}")


@click.command()
@click.option("--front-ends", type=click.IntRange(1), default=2, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=2, show_default=True)
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where data and logs stay; by default they are deleted at the end.",
)
def main(front_ends: int, workers: int, folder: Path | None) -> None:
    """Run a store, a scheduler, workers, front ends and Prometheus until interrupted."""
    if missing := [name for name in ("weed", "prometheus") if not shutil.which(name)]:
        raise click.ClickException(f"Not on the PATH: {', '.join(missing)}. See docs/operating.md.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        try:
            start_fleet(stack, folder, front_ends, workers)
        except RuntimeError as error:
            raise click.ClickException(str(error)) from error
        click.echo(f"Logs are in {folder}. Ctrl-C stops everything.")
        signal.pause()


main()
