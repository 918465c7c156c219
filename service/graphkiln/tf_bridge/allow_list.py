"""What a library has to be before TensorFlow sees it.

TensorFlow runs whatever it can fold while it lowers a function, so this is what keeps a graph from
acting on the service. It trusts nothing that an earlier pass decided.
"""

import math
from collections.abc import Container, Iterator

from graphkiln import dtypes
from graphkiln.errors import quoted
from graphkiln.ir import attrs, limits
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.exporter import content_name
from graphkiln.ops.registry import LOWERED
from graphkiln.specs import is_static
from graphkiln.tf_bridge.definitions import op_registry

MAX_IMPLIED_ELEMENTS = 2**26
"""In all of a library's constants together: the elements that they declare and do not spell out."""

_FUNCTION_FIELDS = {"signature", "node_def", "ret", "control_ret"}
_NODE_FIELDS = {"name", "op", "input", "attr"}
_OPAQUE = (dtypes.RESOURCE, dtypes.VARIANT, dtypes.STRING)
"""A handle could be anyone's, a variant's bytes choose its decoder, and a string repeats itself."""
_LISTS = ("float_val", "double_val", "int_val", "int64_val", "half_val", "bool_val")


def objections(library: Message) -> Iterator[tuple[str, str]]:
    """Yields what is wrong, after the name of the last function's node to blame, if any.

    Each test may assume that those before it had nothing to say.
    """
    if not library.function or _fields(library) != {"function"}:
        yield "", "it is not a list of functions"
    earlier: set[str] = set()
    implied = 0
    for position, function in enumerate(library.function, 1):
        is_last = position == len(library.function)
        name = function.signature.name
        # All requests share TensorFlow's context, where a name has to mean one thing.
        if name in earlier or (not is_last and name != content_name(function)):
            yield "", f"the function {quoted(name)} is not named after its contents"
        if _fields(function) - _FUNCTION_FIELDS or function.signature.attr:
            yield "", f"the function {quoted(name)} has attributes"
        for node in function.node_def:
            blamed = node.name if is_last else ""
            for objection in _node_objections(node, earlier):
                yield blamed, objection
            tensors = [each.tensor for each in node.attr.values() if each.HasField("tensor")]
            implied += sum(map(_implied_elements, tensors))
            if implied > MAX_IMPLIED_ELEMENTS:
                yield blamed, "its constants declare over 2^26 elements more than they hold"
        earlier.add(name)


def _node_objections(node: Message, callable_names: Container[str]) -> Iterator[str]:
    if node.op not in LOWERED or node.op not in op_registry():
        yield f"the op {quoted(node.op)} is not one that the service lowers"
        return
    if _fields(node) - _NODE_FIELDS:
        yield f"{quoted(node.name)} has a device or debug information"
    if node.op == "Const" and not _holds_its_dtype(node):
        yield f"{quoted(node.name)} holds a constant of another dtype than it declares"
    for name, value in node.attr.items():
        # These choose other kernels, and carry programs of their own.
        if name.startswith("_"):
            yield f"{quoted(node.name)} has the private attribute {quoted(name)}"
        if value.list.tensor or dtypes.base(value.tensor.dtype) in _OPAQUE:
            yield f"{quoted(node.name)} holds a constant that is not a plain tensor"
        elif not _is_sound(value.tensor.tensor_shape):
            yield f"{quoted(node.name)} holds a constant of an impossible shape"
        for reference in attrs.functions_in(value):
            if reference.name not in callable_names or reference.attr:
                yield f"{quoted(node.name)} calls {quoted(reference.name)}, no earlier function"


def _fields(message: Message) -> set[str]:
    return {field.name for field, _ in message.ListFields()}


def _holds_its_dtype(constant: Message) -> bool:
    value, dtype = constant.attr.get("value"), constant.attr.get("dtype")
    return value is not None and dtype is not None and value.tensor.dtype == dtype.type


def _is_sound(proto: Message) -> bool:
    shape = attrs.shape_from_proto(proto)
    return is_static(shape) and not limits.oversize(shape)


def _implied_elements(tensor: Message) -> int:
    declared: int = math.prod(max(each.size, 0) for each in tensor.tensor_shape.dim)
    held = len(tensor.tensor_content) + sum(len(getattr(tensor, each)) for each in _LISTS)
    return max(0, declared - held)
