"""Parts of a GraphDef, as text."""

from tests.service.graphs import node


def attr(name, value):
    return f"attr {{ key: '{name}' value {{ {value} }} }}"


def constant(name, *shape, dtype="DT_FLOAT", elements=""):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = attr("value", f"tensor {{ dtype: {dtype} {elements} tensor_shape {{ {sizes} }} }}")
    return node(name, "Const", attrs=attr("dtype", f"type: {dtype}") + tensor)
