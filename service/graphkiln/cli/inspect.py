"""`graphkiln inspect`."""

import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from graphkiln.cli.backends import open_backend
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import Request, json_option, request_parameters
from graphkiln.inspection.stages import STAGES
from graphkiln.options import INSPECT, options_of
from graphkiln.service.messages import as_json
from graphkiln_client._shared.wording import count, printable
from graphkiln_client.v1 import kiln_pb2

_FILE_NAMES = {
    "tf_mlir": "tf.mlir",
    "tf_mlir_serialized": "tf.mlirbc",
    "stablehlo": "stablehlo.mlir",
    "stablehlo_serialized": "stablehlo.mlirbc",
    "hlo": "hlo.txt",
    "hlo_serialized": "hlo.pb",
    "optimized_hlo": "optimized_hlo.txt",
    "optimized_hlo_serialized": "optimized_hlo.pb",
}


@click.command()
@functools.partial(request_parameters, options=options_of(INSPECT))
@click.option(
    "--constant",
    "constants",
    metavar="I=VALUE",
    multiple=True,
    help="An argument's position and its value in JSON, such as '1=[4,-1]'. Repeatable.",
)
@click.option(
    "--stage",
    "stages",
    type=click.Choice(STAGES),
    multiple=True,
    help="IR to make. Repeatable with -o; without it, printed in place of the signature.",
)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Where to write each stage.",
)
@click.option("--check", is_flag=True, help="Exit with 1 unless the function compiles whole.")
@json_option
def inspect(
    request: Request,
    constants: tuple[str, ...],
    stages: tuple[str, ...],
    output: Path | None,
    check: bool,
    in_json: bool,
) -> None:
    """Show one function's signature, whether it compiles whole, and its IR."""
    if output is None and len(stages) + in_json > 1:
        raise click.UsageError("Several stages, or one beside --json, need -o.")
    with open_backend(request.server) as backend:
        with showing_progress() as progress:
            progress("inspecting")
            answer = backend.inspect(request.file, request.options, constants, stages)
        ir = {each.kind: backend.read_blob(each.digest) for each in answer.artifacts}
    if output is not None:
        _write(ir, output)
    if stages and output is None:
        click.echo(ir[stages[0]], nl=False)
    elif in_json:
        click.echo(as_json(answer, indent=2), nl=False)
    else:
        click.echo("\n".join(map(printable, _lines(answer))))
    if check and not answer.compilable:
        sys.exit(1)


def _write(ir: dict[str, bytes], output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for stage, name in _FILE_NAMES.items():
        if stage in ir:
            (output / name).write_bytes(ir[stage])
        else:
            (output / name).unlink(missing_ok=True)


def _lines(answer: kiln_pb2.InspectFunctionResponse) -> Iterator[str]:
    kinds = dict.fromkeys(answer.constant_indices, "constant")
    kinds |= dict.fromkeys(answer.resource_indices, "resource")
    yield f"{answer.function} takes {count(len(answer.arguments), 'argument')}."
    for position, each in enumerate(answer.arguments):
        yield f"  {position} {each.name}: {each.spec}, {kinds.get(position, 'plain')}"
        if each.reason:
            yield f"    {each.reason}"
            yield from _frame_lines(each.required_by)
    if answer.compilable:
        yield "It compiles whole." if answer.HasField("binding") else "Nothing in it is refused."
        return
    yield f"It cannot compile whole: {count(len(answer.refusals), 'refusal')}."
    for refusal in answer.refusals:
        yield f"  {refusal.code}: {refusal.reason}"
        yield from _frame_lines(refusal.frames)


def _frame_lines(frames: Sequence[kiln_pb2.CallFrame]) -> Iterator[str]:
    for frame in frames:
        inside = f" in {frame.function}" if frame.function else ""
        yield f"    {frame.node} ({frame.op}){inside}"
        for line in frame.stack:
            yield f"      {line.file}:{line.line} in {line.function}"
