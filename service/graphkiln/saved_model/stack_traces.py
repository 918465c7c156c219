"""The stack traces that TensorFlow saves beside a model."""

from pathlib import Path

from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import protos
from graphkiln.ir.serde.files import parse


def traces_file(model_file: Path) -> Path:
    return model_file.parent / "debug" / "saved_model_debug_info.pb"


def with_traces(model_file: Path) -> bytes:
    """Inside the model they are part of the cache key, so that no report has an older save's."""
    model = parse(model_file.read_bytes(), "saved_model")
    traces = traces_file(model_file)
    try:
        for meta_graph in model.meta_graphs:
            meta_graph.graph_def.debug_info.MergeFromString(traces.read_bytes())
    except DecodeError:
        raise InvalidInput(f"{quoted(str(traces))} is not a GraphDebugInfo.") from None
    return protos.serialize(model)
