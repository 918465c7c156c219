"""`graphkiln rewrite-model`."""

import contextlib
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphkiln.cli.backends import Backend, open_backend
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import flag, label_of
from graphkiln.cli.server_flags import Server, server_option
from graphkiln.cli.summary import placement
from graphkiln.compiler.targets import CPU, NO_TARGET
from graphkiln.errors import InvalidInput, JobError
from graphkiln.machine.installations import own_release
from graphkiln.options import NO_EXECUTABLES, Options
from graphkiln.saved_model.unpacking import unpacked_model
from graphkiln.service.plans import LONGEST_LABEL
from graphkiln.service.request_checks import check_size
from graphkiln.settings import MAX_INPUT_BYTES
from graphkiln.tasks.task import Progress
from graphkiln_client import KilnError as ClientError
from graphkiln_client._shared import machines, processor, xla_flags
from graphkiln_client._shared.environments import ON_DEMAND
from graphkiln_client._shared.wording import printable
from graphkiln_client.v1 import kiln_pb2 as pb
from graphkiln_client.v1.report_pb2 import Report

if TYPE_CHECKING:
    from graphkiln.saved_model.executables import Built
    from graphkiln.saved_model.requests import Part

_CACHE_FLAG = "tf_xla_persistent_cache_directory"
_READ_ONLY_FLAG = "tf_xla_persistent_cache_read_only"
_SERVING_FLAGS = (
    "--xla_cpu_compilation_enabled=true, or --xla_gpu_compilation_enabled=true on a GPU"
)


@click.command("rewrite-model")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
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
@click.option(
    "--target",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="Put executables for cpu or cuda:sm_NN into the model. Repeatable.",
)
@click.option(
    "--batch-size",
    "batch_sizes",
    metavar="N",
    multiple=True,
    type=click.IntRange(1, 2**31 - 1),
    help="A size of the inputs' unknown first dimension to compile for. Repeatable.",
)
@click.option(
    "--machine",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="What `python -m graphkiln_client --describe-machine` printed; by default this one.",
)
@server_option
def rewrite_model(
    model: Path,
    output: Path,
    targets: tuple[str, ...],
    batch_sizes: tuple[int, ...],
    machine: Path | None,
    server: Server | None,
    **chosen: Any,
) -> None:
    """Rewrite a SavedModel into one that runs XLA clusters.

    MODEL is its directory, or a zip or a tar of that. Stock TensorFlow loads the result, which is
    for inference.
    """
    # They read graphs, which would add a second to the start of every command.
    from graphkiln.saved_model.executables import Executables
    from graphkiln.saved_model.rewrite import rewrite_saved_model

    target, job = _machine(machine)
    if NO_TARGET in targets:
        raise click.UsageError("For no executables, leave --target out.")
    targets = targets or ((target,) if batch_sizes or machine else ())
    options = Options(targets=targets, executables=NO_EXECUTABLES, **chosen)
    with (
        _directory(model) as source,
        open_backend(server) as backend,
        showing_progress() as progress,
    ):
        sender = _Sender(backend, progress, label_of(model), job)
        executables = Executables(sender.build, batch_sizes) if targets else None
        parts = rewrite_saved_model(source, output, sender.send, options, executables)
    for part in parts:
        click.echo(printable(f"{part.name}: {_outcome(part)}."))
    click.echo(f"Wrote {click.format_filename(output)}.")
    if not any(part.report and part.report.clusters for part in parts):
        click.echo("Warning: nothing was clustered, so the model is only a copy.", err=True)
        return
    for folder in executables.folders() if executables else ():
        flags = {_CACHE_FLAG: str(output.absolute() / folder), _READ_ONLY_FLAG: "true"}
        setting = shlex.quote(xla_flags.as_text(flags))
        click.echo(f"Load it with kiln.load_model, or with TF_XLA_FLAGS={setting}")
    click.echo(f"TensorFlow Serving needs {_SERVING_FLAGS}.")


@contextlib.contextmanager
def _directory(model: Path) -> Iterator[Path]:
    if model.is_dir():
        yield model
        return
    from graphkiln.ir.serde.uploads import read_upload

    check_size(model.stat().st_size, MAX_INPUT_BYTES)
    data = model.read_bytes()
    with unpacked_model(data) as directory:
        if directory is None:
            raise InvalidInput(
                f"MODEL is a lone {read_upload(data).input_format} file. Give a SavedModel's "
                "directory, or a zip or a tar of it, so that its variables come too."
            )
        yield directory


class _Sender:
    def __init__(self, backend: Backend, progress: Progress, label: str, job: pb.Job) -> None:
        self._backend = backend
        self._progress = progress
        self._label = label
        self._job = job

    def send(self, name: str, content: bytes, options: Options) -> tuple[bytes, Report]:
        result = self._compile(name, content, options, None)
        return self._backend.read_blob(result.graph_digest), result.report

    def build(self, name: str, content: bytes, options: Options) -> "Built":
        from graphkiln.saved_model.executables import Built

        result = self._compile(name, content, options, self._job)
        causes = [result.mismatch, *(each.error.message for each in result.failures)]
        if cause := next(filter(None, causes), ""):
            raise JobError("FAILED_PRECONDITION", f"Cannot compile {printable(name)}: {cause}")
        entries = defaultdict(list)
        for each in (each for each in result.artifacts if each.kind == "entry"):
            entries[each.cluster].append(pb.Entry.FromString(self._backend.read_blob(each.digest)))
        return Built(self._backend.read_blob(result.graph_digest), result.report, entries)

    def _compile(
        self, name: str, content: bytes, options: Options, job: pb.Job | None
    ) -> pb.Compilation:
        def progress(stage: str) -> None:
            self._progress(stage and f"{name}: {stage}")

        try:
            label = f"{self._label}: {name}"[:LONGEST_LABEL]
            return self._backend.compile(content, options, label, progress, job)
        except JobError as error:
            raise JobError(error.code, f"Cannot rewrite {printable(name)}. {error}") from error


def _machine(path: Path | None) -> machines.Machine:
    cpu = processor.as_lines(processor.this_processor())
    here = pb.Job(tensorflow=own_release(), cpu=cpu, settings=xla_flags.effective())
    try:
        machine = machines.read(path) if path else machines.Machine(CPU, here)
    except ClientError as error:
        raise JobError(error.code, str(error)) from error
    machine.job.settings[ON_DEMAND] = "true"
    return machine


def _outcome(part: "Part") -> str:
    if part.report is None:
        return f"unchanged, since {part.refusal}"
    return "; ".join(filter(None, [placement(part.report), part.executables]))
