"""Expected shapes of what TensorFlow 1's loops keep in TensorArrays and stacks.

These resources stay on the host. Knowing what comes out of them lets the math in a recurrent
network compile. The shapes are never proven, because only a convention orders reads after writes.
"""

from collections.abc import Hashable, Sequence

from graphkiln import dtypes
from graphkiln.ir.facts import Facts, Variable, either, feeds_of, unknown
from graphkiln.ir.graph import Node

_STORED_INPUT = {"StackPushV2": 1, "TensorArrayWriteV3": 2, "TensorArrayScatterV3": 2}
OPS = frozenset(
    {
        *_STORED_INPUT,
        *("StackV2", "StackPopV2", "TensorArrayV3", "TensorArrayGradV3"),
        *("TensorArrayReadV3", "TensorArrayGatherV3", "TensorArraySizeV3"),
    }
)


class TensorArrays:
    def __init__(self) -> None:
        self._elements: dict[Hashable, Facts] = {}
        self._sizes: dict[Hashable, Facts] = {}

    def refine(self, node: Node, inputs: Sequence[Facts], outputs: list[Facts]) -> list[Facts]:
        first = self._first_output(node, inputs) or outputs[0]
        return [first, *outputs[1:]]

    def _first_output(self, node: Node, inputs: Sequence[Facts]) -> Facts | None:
        if node.op in ("StackV2", "TensorArrayV3"):
            if not node.attr("dynamic_size", True):
                self._sizes[node] = inputs[0]._replace(proven=False)
            return unknown(dtypes.RESOURCE)._replace(variable=Variable(node))
        array = inputs[0].variable and inputs[0].variable.identity
        if array is None:
            return None
        if node.op == "TensorArrayGradV3":
            return inputs[0]
        if node.op == "TensorArraySizeV3":
            return self._sizes.get(array)
        if node.op in _STORED_INPUT:
            self._store(array, inputs[_STORED_INPUT[node.op]], "Scatter" in node.op)
            return None
        element = self._elements.get(array)
        if element is None or element.dtype != node.dtypes[0]:
            return None
        return _gathered(element, inputs[1]) if node.op == "TensorArrayGatherV3" else element

    def _store(self, array: Hashable, value: Facts, by_rows: bool) -> None:
        if by_rows:
            value = value.without_value()._replace(shape=value.shape[1:] if value.shape else None)
            value = value._replace(varies=value.varies and not value.is_static)
        value = value._replace(proven=False)
        earlier = self._elements.get(array, value)
        self._elements[array] = value if earlier == value else either(earlier, value, repeated=True)


def _gathered(element: Facts, indices: Facts) -> Facts:
    count = indices.shape[0] if indices.shape else -1
    return Facts(
        element.dtype,
        None if element.shape is None else (count, *element.shape),
        element.varies or indices.varies,
        feeds_of((element, indices)),
        proven=False,
    )
