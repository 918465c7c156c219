"""Turns a function into a graph that calls it, so that it is verified like any other."""

from collections.abc import Mapping, Sequence

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, protos
from graphkiln.ir.protos import Message
from graphkiln.options import Options
from graphkiln.specs import Spec

# No argument can have this name, because theirs hold no slash.
CALL = "function/result"


def calling_graph(holder: Message, function: Message, options: Options) -> Message:
    """A placeholder or a variable for each argument, and a call into `holder`'s library."""
    signature = function.signature
    if any(not arg.type for arg in (*signature.input_arg, *signature.output_arg)):
        raise InvalidInput(f"Cannot call {quoted(signature.name)}: its types are not fixed.")
    specs = options.arg_specs() or _declared_specs(function)
    names = [arg.name for arg in signature.input_arg]
    for group in options.alias_groups():
        for position in group:
            names[position] = names[group[0]]

    graph = protos.GraphDef(library=holder.library, versions=holder.versions)
    for name, spec in dict(zip(names, specs, strict=True)).items():
        fields = {"dtype": ("type", spec.dtype), "shape": ("shape", spec.shape)}
        if spec.is_variable:
            _add_node(graph, name, "VarHandleOp", [], {**fields, "shared_name": ("string", name)})
        else:
            _add_node(graph, name, "Placeholder", [], fields)
    call = {
        "f": ("func", signature.name),
        "Tin": ("list(type)", [arg.type for arg in signature.input_arg]),
        "Tout": ("list(type)", [arg.type for arg in signature.output_arg]),
    }
    _add_node(graph, CALL, "StatefulPartitionedCall", names, call)
    return graph


def _declared_specs(function: Message) -> list[Spec]:
    specs = []
    for position, arg in enumerate(function.signature.input_arg):
        if arg.type == dtypes.RESOURCE and len(arg.handle_data) == 1:
            (held,) = arg.handle_data
            specs.append(Spec(held.dtype, attrs.shape_from_proto(held.shape), is_variable=True))
            continue
        declared = function.arg_attr[position].attr if position in function.arg_attr else {}
        shapes = declared["_output_shapes"].list.shape if "_output_shapes" in declared else []
        specs.append(Spec(arg.type, attrs.shape_from_proto(shapes[0]) if shapes else None))
    return specs


def _add_node(
    graph: Message,
    name: str,
    op: str,
    inputs: Sequence[str],
    fields: Mapping[str, tuple[str, object]],
) -> None:
    node = graph.node.add(name=name, op=op, input=inputs)
    attrs.to_proto({key: attrs.encode(*value) for key, value in fields.items()}, node.attr)
