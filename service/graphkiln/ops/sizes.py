"""Tests the shapes of an op's inputs, where TensorFlow's kernel does and XLA's does not.

Known sizes are compared at once. For the others the cluster gets a test that XLA works out when it
compiles for a shape, so it costs a step nothing.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Node, Tensor

Size = int | Tensor | None
"""None if it is unknown, and no test is being built."""
Holds = bool | Tensor


class _UnknownRank(Exception):
    pass


class Sizes:
    def __init__(self, node: Node, inputs: Sequence[Facts], build: Builder | None) -> None:
        self.node = node
        self._inputs = inputs
        self._build = build

    def of(self, position: int) -> list[Size]:
        facts, tensor, build = self._inputs[position], self.node.inputs[position], self._build
        if facts.shape is None or not facts.proven:
            raise _UnknownRank
        if facts.is_static or build is None:
            return [size if size >= 0 else None for size in facts.shape]
        op = "VariableShape" if facts.variable else "Shape"
        shape = build.op(op, tensor, out_type=dtypes.INT64)
        found = build.node("Unpack", shape, num=len(facts.shape)).outputs
        return [size if size >= 0 else each for size, each in zip(facts.shape, found, strict=True)]

    def listed(self, position: int) -> list[Size]:
        """The elements of an input that holds sizes."""
        facts, build = self._inputs[position], self._build
        if facts.value and facts.proven:
            return list(facts.value.array.reshape(-1).tolist())
        if not facts.is_certain or len(facts.shape or ()) != 1 or build is None:
            raise _UnknownRank
        wide = build.op("Cast", self.node.inputs[position], DstT=dtypes.INT64)
        return list(build.node("Unpack", wide, num=int(facts.element_count)).outputs)

    def same(self, left: Sequence[Size], right: Sequence[Size]) -> list[Holds]:
        pairs = zip(left, right, strict=False)
        return [len(left) == len(right), *(self._test("Equal", *pair) for pair in pairs)]

    def broadcast(self, left: Sequence[Size], right: Sequence[Size], both: bool) -> list[Holds]:
        """Unless `both`, only the left may be stretched."""
        found: list[Holds] = [both or len(left) <= len(right)]
        for ours, theirs in zip(reversed(left), reversed(right), strict=False):
            pairs = [(ours, theirs), (ours, 1), *([(theirs, 1)] if both else [])]
            tests = [self._test("Equal", *pair) for pair in pairs]
            found.append(any(each is True for each in tests) or self.joined("LogicalOr", tests))
        return found

    def less(self, left: Size, right: Size, by: int = 1) -> Holds:
        return self._test("LessEqual", left + by if isinstance(left, int) else None, right)

    def joined(self, op: str, tests: Iterable[Holds]) -> Holds:
        """Of those that are tensors; with none, it is False."""
        tensors, build = [each for each in tests if isinstance(each, Tensor)], self._build
        if not tensors or build is None:
            return False
        return functools.reduce(lambda left, right: build.op(op, left, right), tensors)

    def _test(self, op: str, left: Size, right: Size) -> Holds:
        if isinstance(left, int) and isinstance(right, int):
            return left == right if op == "Equal" else left <= right
        if left is None or right is None or self._build is None:
            return True
        build = self._build
        sides = (build.const(e, dtypes.INT64) if isinstance(e, int) else e for e in (left, right))
        return build.op(op, *sides)


ShapeCheck = Callable[[Sizes], Iterable[Holds]]


def may_hold(check: ShapeCheck, node: Node, inputs: Sequence[Facts]) -> bool:
    return all(each is not False for each in _conditions(check, Sizes(node, inputs, None)))


def enforce(check: ShapeCheck, build: Builder, node: Node) -> None:
    """Has the node wait for an op that raises InvalidArgumentError unless its shapes pass."""
    sizes = Sizes(node, [build.facts(each) for each in node.inputs], build)
    holds = sizes.joined("LogicalAnd", _conditions(check, sizes))
    if isinstance(holds, Tensor):
        size = build.op("SelectV2", holds, *(build.const([e], dtypes.INT32) for e in (0, -1)))
        node.wait_for([build.node("Fill", size, holds)])


def same_shapes(sizes: Sizes) -> list[Holds]:
    """For the first two inputs, which XLA would broadcast."""
    return sizes.same(sizes.of(0), sizes.of(1))


def _conditions(check: ShapeCheck, sizes: Sizes) -> list[Holds]:
    found: list[Holds] = []
    with contextlib.suppress(_UnknownRank):
        found.extend(check(sizes))
    return found
