"""The identities that XLA cannot see through, of which fences are made.

They are ordinary ops, because a flag would not reach a graph that stock TensorFlow compiles, and
XlaOptimizationBarrier has no CPU kernel.
"""

from collections.abc import Hashable

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import FactTable, Source
from graphkiln.ir.graph import Graph, Tensor

_WIDE = (dtypes.FLOAT32, dtypes.FLOAT64)


class Identities:
    """Those of one graph, each made once."""

    def __init__(self, graph: Graph, table: FactTable) -> None:
        self._graph = graph
        self._table = table
        self._made: dict[Hashable, Tensor] = {}

    def of(self, build: Builder, tensor: Tensor, is_firm: bool) -> Tensor:
        """Adding a hidden zero is several times cheaper to compile than the firm kind, a select."""
        dtype = dtypes.base(tensor.dtype)
        # A size must not come to depend on data, since XLA may need its value.
        is_firm |= dtype not in _WIDE or self._table.of(tensor).source != Source.DATA
        if (tensor, is_firm) not in self._made:
            self._made[tensor, is_firm] = (
                _firm(build, tensor)
                if is_firm
                else build.op("AddV2", tensor, self._hidden_zero(build, tensor))
            )
        return self._made[tensor, is_firm]

    def spread(self, build: Builder, divisor: Tensor, dividend: Tensor) -> Tensor:
        """The divisor in the shape of both. It is negated only where the dividend is NaN."""
        is_nan = build.op("NotEqual", dividend, dividend)
        return build.op("SelectV2", is_nan, build.op("Neg", divisor), divisor)

    def _hidden_zero(self, build: Builder, like: Tensor) -> Tensor:
        """It is -0, which leaves every sum as it is, worked out from an element of some data."""
        dtype = dtypes.base(like.dtype)
        if dtype not in self._made:
            zero, one, last = (build.const([each], dtypes.INT32) for each in (0, 1, -1))
            flat = build.op("Reshape", self._earliest_data(like), last)
            first = build.op("Cast", build.op("StridedSlice", flat, zero, one, one), DstT=dtype)
            size = build.op("Abs", build.op("Sum", first, zero))
            half = build.const(0.5, dtype)
            fraction = build.op("SelectV2", build.op("Less", size, half), size, half)
            self._made[dtype] = build.op("Neg", build.op("Floor", fraction))
        return self._made[dtype]

    def _earliest_data(self, latest: Tensor) -> Tensor:
        for node in self._graph.nodes:
            for tensor, facts in zip(node.outputs, self._table[node], strict=True):
                is_real = facts.dtype in dtypes.FLOATS or facts.dtype in dtypes.INTEGERS
                is_given = node.op in ("_Arg", "ReadVariableOp") and facts.source == Source.DATA
                if tensor == latest or (is_real and is_given and facts.byte_count):
                    return tensor
        return latest


def _firm(build: Builder, tensor: Tensor) -> Tensor:
    dtype = dtypes.base(tensor.dtype)
    if dtype == dtypes.BOOL:
        number = _firm(build, build.op("Cast", tensor, DstT=dtypes.INT32))
        return build.op("Cast", number, DstT=dtype)
    if dtype in dtypes.INTEGERS:
        one = build.const(1, dtype)
        return build.op("BitwiseXor", build.op("BitwiseXor", tensor, one), one)
    # Unlike SelectV2, Select has a kernel for every rank, should the cluster run uncompiled.
    return build.op("Select", build.op("NotEqual", tensor, tensor), build.op("Neg", tensor), tensor)
