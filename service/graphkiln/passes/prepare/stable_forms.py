"""Makes those of Grappler's rewrites that change a result.

Plain TensorFlow runs a graph after its optimizer, Grappler, which never sees inside a cluster. The
conditions and the lists of ops are those of its arithmetic optimizer and its constant folding.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from graphkiln import dtypes
from graphkiln.analysis.compilability import is_strict
from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.unit import Unit

_FORWARDING = ("Identity", "StopGradient", "PreventGradient", "Snapshot")
_RESHAPING = ("Reshape", "BroadcastTo")
_SUMS, _QUOTIENTS = ("Add", "AddV2"), ("RealDiv", "Div")
_POWERS = {0.5: "Sqrt", -0.5: "Rsqrt", -1: "Reciprocal"}
_NEGATED = {"Less": "GreaterEqual", "LessEqual": "Greater"}
_NEGATED |= {negated: op for op, negated in _NEGATED.items()}
_OPPOSITE = {"Max": "Min", "Min": "Max", "ArgMax": "ArgMin", "ArgMin": "ArgMax"}
_STRICTLY_MONOTONIC = {"Acosh", "Asin", "Asinh", "Log", "Log1p", "Sqrt", "Neg", "Rsqrt"}
_FALLING = {"Acos", "Erfc", "Neg", "Rsqrt"}
_MONOTONIC = {
    *_STRICTLY_MONOTONIC,
    *_FALLING,
    *("Atan", "Atanh", "Ceil", "Elu", "Erf", "Exp", "Expm1", "Floor", "Relu", "Relu6", "Rint"),
    *("Selu", "Sigmoid", "Sign", "Sinh", "Softplus", "Softsign", "Tanh"),
}
_FUSED_WITH_RELU = ("BiasAdd", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def use_stable_forms(unit: Unit) -> None:
    for graph in unit.graph.walk():
        _Rewriter(unit, graph).run()


class _Rewriter:
    def __init__(self, unit: Unit, graph: Graph) -> None:
        self._unit = unit
        self._graph = graph
        self._table = unit.inference.table
        self._fed = {tensor.node for tensor in graph.feeds}
        self._readers = Counter(tensor.node for node in graph.nodes for tensor in node.inputs)
        self._readers.update([*graph.kept, *(tensor.node for tensor in graph.results)])

    def run(self) -> None:
        nodes: list[Node] = []
        changed = False
        for node in self._graph.nodes:
            if node.op in _FORMS and self._is_free(node):
                unit = self._unit
                build = Builder(unit.importer, unit.inference, self._graph, node, "stable")
                before = list(node.inputs)
                if better := _FORMS[node.op](self, build, node):
                    changed = True
                    build.nodes.remove(better)
                    node.wait_for(self._controls_between(before, better))
                    node.become(better)
                    nodes += build.nodes
            nodes.append(node)
        if changed:
            self._graph.nodes = nodes
            self._graph.prune()

    def _controls_between(self, inputs: list[Tensor], better: Node) -> list[Node]:
        """What the ops that it no longer reads were waiting for. Those may put it in a branch."""
        found: list[Node] = []
        for tensor in inputs:
            source = self._source(tensor)
            for skipped in (source.node, *(each.node for each in source.node.inputs)):
                found += skipped.controls if tensor not in better.inputs else ()
        return found

    def _is_free(self, node: Node) -> bool:
        return node not in self._fed and is_strict(node, self._unit.options)

    def _forwards(self, node: Node) -> bool:
        if node in self._fed or node.controls or not node.inputs:
            return False
        if node.op in _RESHAPING:
            before, after = self._table.of(node.inputs[0]), self._table[node][0]
            return before.is_certain and before.shape == after.shape
        return node.op in _FORWARDING and node.inputs[0].node.op not in kinds.DATAFLOW_CONTROL

    def _source(self, tensor: Tensor) -> Tensor:
        while self._forwards(tensor.node):
            tensor = tensor.node.inputs[0]
        return tensor

    def _producer(self, tensor: Tensor, *ops: str, alone: bool = False) -> Node | None:
        """With `alone`, only if nothing else reads it."""
        while self._forwards(tensor.node) and not (alone and self._readers[tensor.node] > 1):
            tensor = tensor.node.inputs[0]
        node = tensor.node
        is_shared = alone and self._readers[node] > 1
        return node if node.op in ops and self._is_free(node) and not is_shared else None

    def _number(self, tensor: Tensor, beside: Tensor) -> complex | None:
        """What every element of a constant is, if it leaves the shape of `beside` as it is."""
        facts, other = self._table.of(tensor), self._table.of(beside)
        if facts.dtype not in dtypes.INEXACT or not facts.is_certain:
            return None
        own, others = facts.shape or (), (other.shape or ()) if other.proven else ()
        sizes = zip(reversed(own), reversed(others), strict=False)
        if len(own) > len(others) or any(size not in (1, theirs) for size, theirs in sizes):
            return None
        source = self._source(tensor).node
        if source.op == "Fill" and source not in self._fed:
            facts = self._table.of(source.inputs[1])
        elif source.op == "OnesLike" and source not in self._fed:
            return 1
        if not facts.value or not facts.proven:
            return None
        elements = np.unique(facts.value.array)
        return complex(elements[0]) if len(elements) == 1 else None

    def logarithm(self, build: Builder, node: Node) -> Node | None:
        if softmax := self._producer(node.inputs[0], "Softmax", alone=True):
            return build.node("LogSoftmax", softmax.inputs[0])
        if total := self._producer(node.inputs[0], *_SUMS):
            for value, one in (total.inputs, reversed(total.inputs)):
                if self._number(one, value) == 1:
                    return build.node("Log1p", value)
        return None

    def difference(self, build: Builder, node: Node) -> Node | None:
        power, one = node.inputs
        if (exp := self._producer(power, "Exp")) and self._number(one, power) == 1:
            return build.node("Expm1", exp.inputs[0])
        return self.constant_chain(build, node)

    def power(self, build: Builder, node: Node) -> Node | None:
        base, exponent = node.inputs
        number = self._number(exponent, base)
        op = number is not None and not number.imag and _POWERS.get(number.real)
        return build.node(op, base) if op else None

    def negation(self, build: Builder, node: Node) -> Node | None:
        """Where an operand is NaN, both comparisons are false."""
        comparison = self._producer(node.inputs[0], *_NEGATED, alone=True)
        return comparison and build.node(_NEGATED[comparison.op], *comparison.inputs)

    def extreme(self, build: Builder, node: Node) -> Node | None:
        """max(f(x)) is f(max(x)), so f never meets the other elements."""
        finds_position = node.op in ("ArgMax", "ArgMin")
        movable = _STRICTLY_MONOTONIC if finds_position else _MONOTONIC
        inner = self._producer(node.inputs[0], *movable, alone=True)
        if inner is None or (inner.op in _FALLING and node.op not in _OPPOSITE):
            return None
        if inner.op in ("Relu", "Relu6") and self._producer(inner.inputs[0], *_FUSED_WITH_RELU):
            return None
        op = _OPPOSITE[node.op] if inner.op in _FALLING else node.op
        given = {name: attrs.decode(value) for name, value in node.attrs.items() if name[0] != "_"}
        reduced = build.node(op, inner.inputs[0], *node.inputs[1:], **given)
        if deeper := self.extreme(build, reduced):
            reduced = deeper
        return reduced if finds_position else build.node(inner.op, Tensor(reduced))

    def constant_chain(self, build: Builder, node: Node) -> Node | None:
        """(x + a) - b is x + (a - b), and (x * a) / b is x * (a / b)."""
        is_sum = node.op in (*_SUMS, "Sub")
        family = (*_SUMS, "Sub") if is_sum else ("Mul", *_QUOTIENTS)
        if node.dtypes[0] not in (dtypes.FLOAT32, dtypes.FLOAT64):
            return None
        outer = self._with_constant(node)
        child = outer and self._producer(outer[0], *family, alone=True)
        inner = child and self._with_constant(child)
        if not outer or not inner:
            return None
        (_, outer_inverts, second), (value, inner_inverts, first) = outer, inner
        if not is_sum and (outer_inverts or inner_inverts):
            return None
        with np.errstate(all="ignore"):
            constant = second + (-first if outer_inverts else first) if is_sum else second * first
        op = "Sub" if outer_inverts != inner_inverts else "AddV2" if is_sum else "Mul"
        return build.node(op, build.const(constant, node.dtypes[0]), value)

    def _with_constant(self, node: Node) -> tuple[Tensor, bool, np.floating] | None:
        """The other operand, whether it is subtracted or divided by, and the constant."""
        number_type = np.dtype(dtypes.NAMES[node.dtypes[0]]).type
        for side, (value, constant) in enumerate((node.inputs, reversed(node.inputs))):
            if (number := self._number(constant, value)) is None:
                continue
            found = number_type(number.real)
            if node.op in (*_SUMS, "Mul") or side:
                return value, node.op not in (*_SUMS, "Mul"), found
            with np.errstate(all="ignore"):
                return value, False, -found if node.op == "Sub" else 1 / found
        return None


_FORMS: dict[str, Callable[[_Rewriter, Builder, Node], Node | None]] = {
    "Log": _Rewriter.logarithm,
    "Sub": _Rewriter.difference,
    "Pow": _Rewriter.power,
    "LogicalNot": _Rewriter.negation,
    **dict.fromkeys((*_OPPOSITE, "MaxPool"), _Rewriter.extreme),
    **dict.fromkeys((*_SUMS, "Mul", *_QUOTIENTS), _Rewriter.constant_chain),
}
