"""`graphkiln compile`."""

import functools
import json
import re
from pathlib import Path

import click

from graphkiln.cli.compiling import Finished, compiled
from graphkiln.cli.request import COMPILE_FLAGS, Request, gpu_option, request_parameters
from graphkiln.cli.summary import placement, warn, warn_of_shortfall
from graphkiln.service.messages import as_json
from graphkiln.store.digests import digest_of
from graphkiln_client._shared.wording import count
from graphkiln_client.v1 import kiln_pb2

_SUFFIXES = {
    "function": ".function.pb",
    "stablehlo": ".stablehlo.mlir",
    "executable": ".executable",
    "hlo": ".hlo.txt",
    "optimized_hlo": ".optimized_hlo.txt",
    "ptx": ".ptx",
    "costs": ".costs.json",
}
_LONGEST_STEM = 150
_TIMES = "passes.json"


@click.command()
@functools.partial(request_parameters, options=COMPILE_FLAGS)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Where to write graph.pb, report.json, artifacts/ and passes/.",
)
@gpu_option
def compile(request: Request, output: Path, gpu: str) -> None:
    """Rewrite a graph and compile its clusters.

    FILE is a graph, a function, a MetaGraphDef, or a SavedModel or its directory. It may be
    gzipped, or in a zip or a tar.
    """
    with compiled(request, gpu) as result:
        _spare_input(request.file, output)
        _write(result, output)
    warn_of_shortfall(result.compilation)
    _summarize(result.compilation, output)


def _spare_input(file: Path, output: Path) -> None:
    """The copy is named after its content, so a second run cannot overwrite the first one's."""
    written = output / "graph.pb"
    if written.exists() and written.samefile(file):
        content = file.read_bytes()
        copy = output / f"graph.input-{digest_of(content)[:8]}.pb"
        copy.write_bytes(content)
        warn(f"the result replaces the input, which is kept as {click.format_filename(copy)}.")


def _write(result: Finished, output: Path) -> None:
    directory = output / "artifacts"
    directory.mkdir(parents=True, exist_ok=True)
    # An earlier run's executable must not pass for this one's.
    for path in directory.iterdir():
        if path.name.endswith(tuple(_SUFFIXES.values())):
            path.unlink()
    for artifact in result.compilation.artifacts:
        (directory / artifact_file_name(artifact)).write_bytes(result.read_blob(artifact.digest))
    _write_dumps(result, output / "passes")
    (output / "graph.pb").write_bytes(result.graph)
    (output / "report.json").write_text(as_json(result.compilation.report, indent=2))


def _write_dumps(result: Finished, directory: Path) -> None:
    """The graph before a pass is the one after the pass before it."""
    for path in [*directory.glob("[0-9][0-9]-*.graph.pb"), *directory.glob(_TIMES)]:
        path.unlink()
    times = []
    for index, run in enumerate(result.compilation.passes):
        if run.after_digest:
            name = f"{index:02}-{_file_safe(run.name)}.graph.pb"
            directory.mkdir(exist_ok=True)
            (directory / name).write_bytes(result.read_blob(run.after_digest))
            times.append({"name": run.name, "seconds": run.seconds, "file": name})
    if times:
        (directory / _TIMES).write_text(json.dumps(times, indent=2) + "\n")


def artifact_file_name(artifact: kiln_pb2.Artifact) -> str:
    """A cluster's name may hold a user's text; one that has to change gains a hash of itself."""
    stem = _file_safe(artifact.cluster)[:_LONGEST_STEM]
    if stem != artifact.cluster:
        stem += "-" + digest_of(artifact.cluster.encode())[:8]
    target = f".{_file_safe(artifact.target)}" if artifact.target else ""
    return stem + target + _SUFFIXES.get(artifact.kind, f".{_file_safe(artifact.kind)}")


def _file_safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def _summarize(compilation: kiln_pb2.Compilation, output: Path) -> None:
    report = compilation.report
    executables = sum(artifact.kind == "executable" for artifact in compilation.artifacts)
    click.echo(
        f"Wrote {click.format_filename(output)}{' from the cache' if compilation.cached else ''}: "
        f"{placement(report)}, {count(executables, 'executable')}."
    )
    for cluster in report.clusters:
        for proof in (each for each in cluster.proofs if each.outcome == "recompiled"):
            warn(f"{cluster.name} was compiled again for {proof.target}, because {proof.detail}.")
    for failure in compilation.failures:
        warn(f"{failure.cluster} did not compile for {failure.target}: {failure.error.message}")
