"""Takes a command's request to a finished compilation."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from graphkiln.cli.backends import open_backend
from graphkiln.cli.progress import showing_progress
from graphkiln.cli.request import Request, label_of
from graphkiln_client.v1 import kiln_pb2


@dataclass(frozen=True)
class Finished:
    compilation: kiln_pb2.Compilation
    graph: bytes
    """The rewritten GraphDef."""
    read_blob: Callable[[str], bytes]
    """Returns an artifact by its digest, inside the `with` block only."""


@contextlib.contextmanager
def compiled(request: Request, gpu: str = "") -> Iterator[Finished]:
    """Compiles here or on the request's server, showing progress. Raises a KilnError on failure."""
    source = _source(request)
    with open_backend(request.server) as backend:
        with showing_progress() as progress:
            compilation = backend.compile(
                source, request.options, label_of(request.file), progress, kiln_pb2.Job(gpu=gpu)
            )
        yield Finished(compilation, backend.read_blob(compilation.graph_digest), backend.read_blob)


def _source(request: Request) -> Path | bytes:
    if request.options.input_format != "saved_model":
        return request.file
    # It reads graphs, which would add a second to the start of every command.
    from graphkiln.saved_model.stack_traces import traces_file, with_traces

    return with_traces(request.file) if traces_file(request.file).is_file() else request.file
