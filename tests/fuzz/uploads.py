"""Blobs that a client could pass off as a cluster's function."""

from graphkiln.inspection.extraction import extract_function
from graphkiln.ir import protos
from graphkiln.ir.serde.exporter import content_name
from graphkiln.options import Options

GRAPH = Options(fetches=("y",), semantics="xla", policy="all")
FUNCTION = Options("function_library", args=("float32[2]",), semantics="xla", policy="all")


def like_a_cluster(graph_def):
    """The function from `x` to `y`, without all that would be refused whatever its ops."""
    library = extract_function(graph_def, GRAPH).library
    (function,) = protos.FunctionDefLibrary.FromString(library).function
    function.ClearField("arg_attr")
    for each in function.node_def:
        each.ClearField("device")
        for name in [name for name in each.attr if name[0] == "_"]:
            del each.attr[name]
    function.signature.name = content_name(function)
    return function


def blob(*functions):
    return protos.FunctionDefLibrary(function=functions).SerializeToString()
