"""From one SavedModel's directory to another."""

from pathlib import Path

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.serde.formats import parse
from graphkiln.options import Options
from graphkiln.saved_model import library
from graphkiln.saved_model.directories import check_output, model_file, write_model
from graphkiln.saved_model.executables import Executables
from graphkiln.saved_model.functions import rewrite_functions
from graphkiln.saved_model.requests import Part, Send
from graphkiln.saved_model.signatures import rewrite_signatures


def rewrite_saved_model(
    source: Path, output: Path, send: Send, options: Options, executables: Executables | None = None
) -> list[Part]:
    if options.form == "host-compute":
        raise InvalidInput("Stock TensorFlow could not load a model in the host-compute form.")
    if executables is not None and options.form != "launch":
        raise InvalidInput("Only the form `launch` takes a target or batch sizes.")
    check_output(source, output)
    file = model_file(source)
    model = parse(file.read_bytes(), "saved_model").message
    parts = []
    for meta_graph in model.meta_graphs:
        has_objects = meta_graph.HasField("object_graph_def")
        rewrite = rewrite_functions if has_objects else rewrite_signatures
        parts += rewrite(meta_graph, send, options, executables)
        if meta_graph.meta_info_def.stripped_default_attrs:
            # Imported late: TensorFlow takes seconds to load, which bad input need not wait.
            from graphkiln.tf_bridge.definitions import op_registry

            library.strip_defaults(meta_graph.graph_def, op_registry())
    added = executables.files() if executables else {}
    write_model(file.parent, output, protos.serialize(model), added)
    return parts
