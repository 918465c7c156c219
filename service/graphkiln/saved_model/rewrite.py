"""From one SavedModel's directory to another."""

from pathlib import Path

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.serde.files import parse
from graphkiln.options import Options
from graphkiln.saved_model.directories import check_output, model_file, write_model
from graphkiln.saved_model.functions import rewrite_functions
from graphkiln.saved_model.requests import Part, Send
from graphkiln.saved_model.signatures import rewrite_signatures


def rewrite_saved_model(
    source: Path, output: Path, send: Send, *, policy: str, semantics: str, form: str
) -> list[Part]:
    if form == "host-compute":
        raise InvalidInput("Stock TensorFlow could not load a model in the host-compute form.")
    check_output(source, output)
    model = parse(model_file(source).read_bytes(), "saved_model")
    options = Options(targets=(), policy=policy, semantics=semantics, form=form)
    parts = []
    for meta_graph in model.meta_graphs:
        has_objects = meta_graph.HasField("object_graph_def")
        rewrite = rewrite_functions if has_objects else rewrite_signatures
        parts += rewrite(meta_graph, send, options)
    write_model(source, output, protos.serialize(model))
    return parts
