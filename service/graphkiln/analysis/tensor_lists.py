"""TensorLists: what they hold, and when XLA's fixed-size buffer behaves like TensorFlow's list."""

import functools
from collections.abc import Sequence

from graphkiln import dtypes, specs
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Facts, Items, Source, either, feeds_of, hull, unknown
from graphkiln.ir.graph import Node
from graphkiln.ir.values import Value
from graphkiln.ops.common import in_range, number
from graphkiln.ops.records import BAD_INDEX, Check, guard
from graphkiln.specs import Shape

_MAKERS = ("EmptyTensorList", "TensorListFromTensor", "TensorListReserve")
_INDEXED = ("TensorListGetItem", "TensorListSetItem")
_STACKED = ("TensorListPopBack", "TensorListPushBack")
_DESCRIBING = ("TensorListElementShape", "TensorListLength")
OPS = frozenset({*_MAKERS, *_INDEXED, *_STACKED, *_DESCRIBING, "TensorListStack"})


def outputs(node: Node, inputs: Sequence[Facts]) -> list[Facts] | None:
    """Returns None if the op does not work on a list that is understood."""
    dtype = node.attr("element_dtype")
    if node.op in _MAKERS:
        return None if dtype == dtypes.VARIANT else [_list(_made(node, inputs), inputs)]
    items = inputs[0].items if inputs else None
    if items is None:
        return None
    if node.op in ("AddN", "ZerosLike"):
        like = functools.reduce(either, inputs).items
        if like is None:
            return None
        elements = like.written and like.written.without_value()
        return [_list(like._replace(written=elements), inputs)]
    if node.op == "TensorListSetItem":
        items = _written(items, inputs[2])
        if node.attr("resize_if_index_out_of_bounds") and not _indexes(inputs[1], items):
            items = items._replace(length=None, capacity=None, varies=True)
        return [_list(items, inputs)]
    if node.op == "TensorListPushBack":
        return [_list(_resized(_written(items, inputs[1]), 1), inputs)]
    if node.op == "TensorListPopBack":
        return [_list(_resized(items, -1), inputs), _element(inputs[0], inputs[1], dtype)]
    if node.op == "TensorListGetItem":
        return [_element(inputs[0], inputs[2], dtype)]
    if node.op == "TensorListStack":
        return [_stacked(_element(inputs[0], inputs[1], dtype), inputs[0], items)]
    described = Facts(node.dtypes[0], (), proven=inputs[0].proven)
    if node.op == "TensorListLength":
        if items.length and items.length[0] == items.length[1]:
            return [described.with_value(Value.of(items.length[0], described.dtype))]
        return [described._replace(bounds=items.length)]
    if node.op == "TensorListElementShape" and specs.is_static(items.declared):
        return [described.with_value(Value.of(items.declared, described.dtype))]
    return None


def difference(
    node: Node,
    inputs: Sequence[Facts],
    made: Sequence[Facts],
    strict: bool,
    is_guarded: bool = False,
) -> str:
    """Says why XLA might treat a list otherwise than TensorFlow does, or nothing.

    Without `strict`, it only has to be able to compile the op.
    """
    if not all(is_fixed(each) for each in (*inputs, *made) if each.dtype == dtypes.VARIANT):
        return "XLA needs a tensor list's size and element shape when compiling"
    items = inputs[0].items if inputs else None
    if items is None:
        return ""
    writes = node.op in ("TensorListSetItem", "TensorListPushBack")
    if not writes and items.written is None and not specs.is_static(items.declared):
        return "XLA cannot read a tensor list whose element shape is not settled yet"
    if node.op in _STACKED:
        return _stack_difference(node.op, items) if strict else ""
    if strict and items.length != (items.capacity, items.capacity):
        return "XLA would pad the tensor list to its largest size"
    if strict and may_miss(node, inputs) and not is_guarded:
        return "the index is not proven to be inside the tensor list, and XLA would clamp it"
    return ""


def may_miss(node: Node, inputs: Sequence[Facts]) -> bool:
    """Whether it has an index that is not proven to be inside its list."""
    items = inputs[0].items if node.op in _INDEXED else None
    return items is not None and not _indexes(inputs[1], items)


def _check_index(build: Builder, node: Node) -> Check | None:
    items = build.facts(node.inputs[0]).items
    assert items is not None
    size = number(build, items.capacity or 0)
    return in_range(build, node.inputs[1], size, "An index is outside its tensor list")


INDEX_GUARD = guard(_check_index, BAD_INDEX)


def is_fixed(facts: Facts) -> bool:
    """Whether XLA can keep the list in a buffer of one size."""
    items = facts.items
    if items is None or items.capacity is None or not facts.proven:
        return False
    return items.written is None or items.written.is_certain


def _stack_difference(op: str, items: Items) -> str:
    if items.grows and items.length and items.capacity is not None:
        room = items.length[1] < items.capacity
        if room if op == "TensorListPushBack" else items.length[0] > 0:
            return ""
    return "the tensor list is not proven to stay within its size, which XLA does not check"


def _made(node: Node, inputs: Sequence[Facts]) -> Items:
    if node.op == "TensorListFromTensor":
        tensor = inputs[0]
        count = tensor.shape[0] if tensor.shape and tensor.shape[0] >= 0 else None
        element = tensor.without_value()._replace(
            shape=tensor.shape[1:] if tensor.shape else None, bounds=tensor.bounds
        )
        element = element._replace(varies=tensor.varies and not element.is_static)
        length = None if count is None else (count, count)
        return Items(_shape_in(inputs[1]), element, length, count, varies=tensor.varies)
    size = inputs[1]
    known = size.bounds[0] if size.value and size.bounds and size.bounds[0] >= 0 else None
    if node.op == "EmptyTensorList":
        return Items(_shape_in(inputs[0]), None, (0, 0), known, grows=True)
    length = None if known is None else (known, known)
    return Items(_shape_in(inputs[0]), None, length, known, varies=size.source == Source.DATA)


def _list(items: Items, inputs: Sequence[Facts]) -> Facts:
    proven = all(each.proven for each in inputs)
    return Facts(dtypes.VARIANT, feeds=feeds_of(inputs), proven=proven, items=items)


def _shape_in(tensor: Facts) -> Shape:
    if tensor.value and len(tensor.value.shape) == 1:
        return tuple(max(int(size), -1) for size in tensor.value.array)
    return tensor.sizes


def _written(items: Items, element: Facts) -> Items:
    stored = element if element.value else element.without_value()._replace(bounds=element.bounds)
    return items._replace(written=either(items.written, stored) if items.written else stored)


def _resized(items: Items, change: int) -> Items:
    length = items.length and (items.length[0] + change, items.length[1] + change)
    return items._replace(length=length, varies=items.varies or length is None)


def _indexes(index: Facts, items: Items) -> bool:
    return items.length is not None and index.within(0, items.length[0] - 1)


def _element(tensor_list: Facts, requested: Facts, dtype: int) -> Facts:
    """An element that was never written reads as zeros of the declared or requested shape."""
    items = tensor_list.items
    assert items is not None
    proven = tensor_list.proven and requested.proven
    written = items.written if items.written and items.written.dtype == dtype else None
    if written and written.value and items.grows:
        # A loop's gradient gets its sizes this way. A stack has no unwritten elements.
        return written._replace(proven=proven and written.proven)
    bounds = written and hull(written.bounds, (0, 0))
    if specs.is_static(items.declared):
        return Facts(dtype, items.declared, proven=proven, bounds=bounds)
    if written and specs.compatible(written.shape, _shape_in(requested)):
        return written.without_value()._replace(proven=proven and written.proven, bounds=bounds)
    return unknown(dtype)


def _stacked(element: Facts, tensor_list: Facts, items: Items) -> Facts:
    count = items.length[0] if items.length and items.length[0] == items.length[1] else -1
    # With no element to look at, TensorFlow takes the shape from elsewhere.
    settled = element.shape is not None and (count != 0 or specs.is_static(items.declared))
    shape = (count, *(element.shape or ())) if settled else None
    stacked = element.without_value()._replace(shape=shape, bounds=element.bounds)
    if stacked.is_static:
        return stacked
    return stacked._replace(
        varies=element.varies or items.varies, feeds=feeds_of((element, tensor_list))
    )
