"""Keeps XLA from joining two ops of a cluster in a way that changes NaN, overflow or a sign.

It follows what XLA can recognize each tensor as, and fences an input whose op would act on that.
"""

import functools
import operator
from collections.abc import Hashable, Iterable

from graphkiln import dtypes
from graphkiln.analysis.compilability import is_strict
from graphkiln.ir import kinds, ports
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Source
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops import algebra, registry
from graphkiln.ops.algebra import Algebra, Term
from graphkiln.passes.cluster.identities import Identities
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unit import Unit

_NARROW = (dtypes.FLOAT16, dtypes.BFLOAT16)
_NARROW_INTEGERS = (dtypes.INT8, dtypes.UINT8, dtypes.INT16, dtypes.UINT16)
_MOST_BROADCAST_AXES = 8
_OF_OVERFLOW = Term.NON_NEGATIVE | Term.POWER
_MOST_OPS_FUSED = 200
_SIGNED = (dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64)


def add_fences(subgraph: Subgraph, unit: Unit) -> dict[Node, Node]:
    """Returns the op that each new node stands before."""
    terms = {}
    if any(step.name == "host-compute" for step in unit.options.steps()):
        # That form joins clusters, so XLA will see what one hands to another.
        for arg, tensor in zip(subgraph.body.args, subgraph.inputs, strict=True):
            is_computed = tensor.node not in unit.refusals and tensor.node.op != "Const"
            if is_computed and tensor.dtype in dtypes.INEXACT:
                terms[Tensor(arg)] = Term.ANY
    fences = _Fences(unit, terms)
    fences.add_to(subgraph.body)
    return fences.added


class _Fences:
    def __init__(self, unit: Unit, terms: dict[Tensor, Term]) -> None:
        self.added: dict[Node, Node] = {}
        self._unit = unit
        self._table = unit.inference.table
        self._terms = terms
        self._constants: set[Node] = set()

    def add_to(self, graph: Graph) -> None:
        fenced = Identities(graph, self._table)
        last_use = {self._variable(t): node for node in graph.nodes for t in node.inputs}
        nodes: list[Node] = []
        for node in graph.nodes:
            if node.regions:
                self._enter(node)
            elif node.op == "Const" or (node.inputs and all(map(self._is_constant, node.inputs))):
                self._constants.add(node)
            elif node.op != kinds.ARG:
                rule = self._algebra(node)
                if node.op == "AssignVariableOp":
                    # XLA hands the value itself to whatever uses the variable next.
                    is_last = last_use[self._variable(node.inputs[0])] is node
                    rule = algebra.OPAQUE if is_last else algebra.COMPOSITE
                nodes += self._visit(graph, node, rule, fenced)
            nodes.append(node)
        graph.nodes = nodes

    def _enter(self, node: Node) -> None:
        """XLA inlines a loop that runs once, and turns a small branch into a select."""
        passed = ports.passed(node)
        for body in node.bodies:
            for arg, tensor in zip(body.args, passed, strict=True):
                self._terms[Tensor(arg)] = self._terms_of([tensor])
            self.add_to(body)
        returning = ports.returning(node)
        for port, output in enumerate(node.outputs):
            sources = [body.results[port] for body in returning]
            sources += passed[port : port + 1] if node.op in kinds.WHILES else ()
            self._terms[output] = self._terms_of(sources) & ~Term.OVERWRITTEN

    def _visit(self, graph: Graph, node: Node, rule: Algebra, fenced: Identities) -> list[Node]:
        constants = [each for each in node.inputs if rule.with_constant and self._is_constant(each)]
        extra = rule.with_constant if constants else Term.NONE
        numbers = [self._number(each) for each in constants]
        shared = functools.reduce(
            operator.and_, (self._terms_of([e]) for e in node.inputs), rule.in_all
        )
        build = Builder(self._unit.importer, self._unit.inference, graph, node, "fence")
        inputs = list(node.inputs)
        for position, tensor in enumerate(inputs if is_strict(node, self._unit.options) else ()):
            taken = rule.takes[min(position, len(rule.takes) - 1)] | extra | shared
            found = self._terms_of([tensor]) & taken
            if Term.BROADCAST in taken and self._is_spread(tensor, node):
                inputs[position] = fenced.spread(build, tensor, node.inputs[0])
            elif (
                not position and Term.OVERWRITTEN in rule.gives and _reads_what_it_overwrites(node)
            ):
                inputs[position] = fenced.of(build, tensor, is_firm=True)
            elif found & ~Term.BROADCAST and tensor.dtype != dtypes.VARIANT:
                # XLA moves a sum into a scatter, and hands it to its library with a reduction.
                is_firm = Term.OVERWRITTEN in found or rule in (algebra.REDUCED_SUM, algebra.MEAN)
                inputs[position] = fenced.of(build, tensor, is_firm)
                self._terms[inputs[position]] = self._terms_of([tensor]) & Term.BROADCAST
        node.inputs = inputs
        given = rule.gives | extra
        if rule is algebra.PRODUCT and 0 in numbers:
            given = Term.NONE  # There is nothing to round or to overflow.
        elif rule.passes or not {None, 0, 1}.isdisjoint(numbers):
            given |= self._terms_of(inputs)
        for output in node.outputs:
            self._terms[output] = self._narrowed(given, output, rule)
        self.added.update(dict.fromkeys(build.nodes, node))
        return build.nodes

    def _algebra(self, node: Node) -> Algebra:
        rule = registry.info(node).algebra
        inputs, outputs = self._table.inputs(node), self._table[node]
        if node.op == "Cast":
            return _cast(inputs[0].dtype)
        if algebra.ACCUMULATES in node.attrs:
            return algebra.OPAQUE
        if rule is algebra.CONTRACTION:
            work, is_sized = registry.flops(node, inputs, outputs)
            if is_sized and work <= 2 * outputs[0].element_count:
                return algebra.COMPOSITE
        return rule

    def _narrowed(self, terms: Term, tensor: Tensor, rule: Algebra) -> Term:
        facts = self._table.of(tensor)
        if facts.dtype in _NARROW:
            return (
                terms
                if rule in (algebra.FORWARDS, algebra.MOVES, algebra.EXTREMUM)
                else terms | Term.NARROW
            )
        if facts.dtype in dtypes.INEXACT or facts.dtype == dtypes.VARIANT:
            return terms & ~Term.NARROW
        # Integer algebra is exact, but for what XLA assumes of a value that has overflowed.
        may_wrap = facts.dtype in _SIGNED and facts.source != Source.SHAPES and not facts.bounds
        kept = Term.OVERWRITTEN | Term.WRAPPED | (_OF_OVERFLOW if may_wrap else Term.NONE)
        if facts.dtype in _NARROW_INTEGERS and rule not in (algebra.FORWARDS, algebra.MOVES):
            terms |= Term.WRAPPED
        # A mask may yet be cast to a float.
        return terms & (kept | Term.MASK if tensor.node.op == "Cast" else kept)

    def _is_spread(self, divisor: Tensor, node: Node) -> bool:
        """A constant is left alone: TensorFlow's optimizer multiplies by its reciprocal too."""
        facts = self._table.of(divisor)
        if facts.dtype not in dtypes.INEXACT or any(map(self._is_constant, node.inputs)):
            return False
        shape = self._table[node][0].shape
        if len(shape or ()) > _MOST_BROADCAST_AXES:
            return False
        is_whole = facts.is_certain and facts.shape == shape
        return not is_whole or Term.BROADCAST in self._terms_of([divisor])

    def _is_constant(self, tensor: Tensor) -> bool:
        if tensor.node.op == kinds.ARG:
            return False
        return tensor.node in self._constants or self._table.of(tensor).source == Source.SHAPES

    def _number(self, constant: Tensor) -> float | None:
        """The size of a scalar, if it is known."""
        value = self._table.of(constant).value
        return abs(value.array.item()) if value and value.array.size == 1 else None

    def _terms_of(self, tensors: Iterable[Tensor]) -> Term:
        found = (self._terms.get(each, Term.NONE) for each in tensors)
        return functools.reduce(operator.or_, found, Term.NONE)

    def _variable(self, tensor: Tensor) -> Hashable:
        variable = self._table.of(tensor).variable
        return variable and variable.identity


def _reads_what_it_overwrites(node: Node) -> bool:
    """Behind a change of shape, XLA does not see that, and updates in place."""
    target = node.inputs[0].node
    while target.op == "Identity":
        target = target.inputs[0].node
    is_unreshaped = (
        target.op == kinds.ARG or Term.OVERWRITTEN in registry.info(target).algebra.gives
    )
    if is_unreshaped or node.inputs[0].dtype not in dtypes.NUMERIC:
        return False
    views = {target}
    while target.inputs and registry.info(target).algebra.passes:
        target = target.inputs[0].node
        views.add(target)
    pending = [each.node for each in node.inputs[1:]]
    for _ in range(_MOST_OPS_FUSED):
        if not pending:
            return False
        if (source := pending.pop()) in views:
            return True
        if not registry.is_heavy(source) and not registry.info(source).reads_only_shapes:
            pending += (each.node for each in source.inputs)
    return True


def _cast(source: int) -> Algebra:
    if source == dtypes.BOOL:
        return Algebra(Term.MASK | Term.NON_NEGATIVE)
    return Algebra(takes=(Term.NARROW,), passes=True)
