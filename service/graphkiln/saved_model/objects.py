"""Reads a TensorFlow 2 model's object graph, and points it at other functions."""

from collections import deque
from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.signatures import traced_specs
from graphkiln.specs import Spec

_RESOURCE_LIFECYCLE = ("_create_resource", "_initialize", "_destroy_resource")


def callable_functions(objects: Message) -> dict[str, str]:
    """The path by which a user reaches each concrete function, such as `signatures.serve`.

    What only the loader calls, to make resources and to restore them, is left out.
    """
    for_the_loader = {
        function
        for node in objects.nodes
        for saveable in node.saveable_objects.values()
        for function in (saveable.save_function, saveable.restore_function)
    }
    paths: dict[str, str] = {}
    for path, node_id in _walk(objects):
        if node_id in for_the_loader:
            continue
        node = objects.nodes[node_id]
        if node.HasField("bare_concrete_function"):
            paths.setdefault(node.bare_concrete_function.concrete_function_name, path)
        traces = node.function.concrete_functions
        for index, name in enumerate(traces):
            paths.setdefault(name, path if len(traces) == 1 else f"{path}[{index}]")
    return paths


def arguments(objects: Message, function: Message) -> tuple[list[Spec], list[str]] | None:
    """The specs and the alias groups of a function's arguments.

    None if its caller passes a resource, which could be the same as any other.
    """
    name = function.signature.name
    bound = list(objects.concrete_functions[name].bound_inputs)
    args = function.signature.input_arg
    passed = len(args) - len(bound)
    if passed < 0:
        raise InvalidInput(f"The function {quoted(name)} captures more arguments than it has.")
    if any(arg.type == dtypes.RESOURCE for arg in args[:passed]):
        return None
    specs = traced_specs(function)
    holders: dict[int, list[str]] = {}
    for position, node_id in enumerate(bound, passed):
        if args[position].type == dtypes.RESOURCE:
            specs[position] = _resource_spec(_node(objects, node_id))
            holders.setdefault(node_id, []).append(str(position))
    return specs, [",".join(group) for group in holders.values() if len(group) > 1]


def replace_functions(objects: Message, new_names: dict[str, str]) -> None:
    for old, new in new_names.items():
        objects.concrete_functions[new].CopyFrom(objects.concrete_functions[old])
        del objects.concrete_functions[old]
    for node in objects.nodes:
        bare, traces = node.bare_concrete_function, node.function.concrete_functions
        if bare.concrete_function_name in new_names:
            bare.concrete_function_name = new_names[bare.concrete_function_name]
            _clear_jit_compile(bare)
        if any(name in new_names for name in traces):
            traces[:] = [new_names.get(name, name) for name in traces]
            _clear_jit_compile(node.function)


def _clear_jit_compile(saved_function: Message) -> None:
    """XLA cannot compile an XlaLaunch, nor the host ops around it."""
    if saved_function.function_spec.jit_compile:
        saved_function.function_spec.ClearField("jit_compile")


def _walk(objects: Message) -> Iterator[tuple[str, int]]:
    """Yields each object once, by its shortest path."""
    pending, seen = deque([("", 0)]), {0}
    while pending:
        path, node_id = pending.popleft()
        children = _node(objects, node_id).children
        yield path, node_id
        for child in children:
            if child.node_id not in seen and child.local_name not in _RESOURCE_LIFECYCLE:
                seen.add(child.node_id)
                name = f"{path}.{child.local_name}" if path else child.local_name
                pending.append((name, child.node_id))


def _node(objects: Message, node_id: int) -> Message:
    if not 0 <= node_id < len(objects.nodes):
        raise InvalidInput(f"The model's object graph names the object {node_id}, which it lacks.")
    return objects.nodes[node_id]


def _resource_spec(node: Message) -> Spec:
    if not node.HasField("variable"):
        return Spec(dtypes.RESOURCE)
    return Spec(node.variable.dtype, attrs.shape_from_proto(node.variable.shape), is_variable=True)
