"""Turns a function into a graph that calls it, so that it is verified like any other."""

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.node_lists import add_node
from graphkiln.ir.serde.signatures import traced_specs
from graphkiln.options import Options

# No argument can have this name, because theirs hold no slash.
CALL = "function/result"


def calling_graph(holder: Message, function: Message, options: Options) -> Message:
    """A placeholder or a variable for each argument, and a call into `holder`'s library."""
    signature = function.signature
    if any(not arg.type for arg in (*signature.input_arg, *signature.output_arg)):
        raise InvalidInput(f"Cannot call {quoted(signature.name)}: its types are not fixed.")
    specs = options.arg_specs() or traced_specs(function)
    names = [arg.name for arg in signature.input_arg]
    for group in options.alias_groups():
        for position in group:
            names[position] = names[group[0]]

    graph = protos.GraphDef(library=holder.library, versions=holder.versions)
    for name, spec in dict(zip(names, specs, strict=True)).items():
        fields = {"dtype": ("type", spec.dtype), "shape": ("shape", spec.shape)}
        if spec.is_variable:
            add_node(
                graph.node, name, "VarHandleOp", [], {**fields, "shared_name": ("string", name)}
            )
        else:
            add_node(graph.node, name, "Placeholder", [], fields)
    call = {
        "f": ("func", signature.name),
        "Tin": ("list(type)", [arg.type for arg in signature.input_arg]),
        "Tout": ("list(type)", [arg.type for arg in signature.output_arg]),
    }
    add_node(graph.node, CALL, "StatefulPartitionedCall", names, call)
    return graph
