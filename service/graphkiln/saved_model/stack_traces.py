"""The stack traces that TensorFlow saves beside a model."""

from pathlib import Path

from graphkiln.errors import quoted
from graphkiln.ir import protos
from graphkiln.ir.serde.members import TRACES_FILE
from graphkiln.ir.serde.uploads import add_traces, read_upload


def traces_file(model_file: Path) -> Path:
    return model_file.parent.joinpath(*TRACES_FILE)


def with_traces(model_file: Path) -> bytes:
    """Inside the model they are part of the cache key, so that no report has an older save's."""
    model = read_upload(model_file.read_bytes(), "saved_model").message
    traces = traces_file(model_file)
    add_traces(model, traces.read_bytes(), quoted(str(traces)))
    return protos.serialize(model)
