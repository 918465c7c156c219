"""Turns the checks in a cluster's body into one more result: the number of the first that failed.

After a failure, loops end and updates change nothing. The other ops still run, on whatever XLA
made of the bad values, and the host raises before anyone reads their results.
"""

from dataclasses import dataclass

from graphkiln import dtypes
from graphkiln.analysis import checks, effects
from graphkiln.ir import kinds, ports
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.traversal import all_nodes, reached
from graphkiln.ops import registry
from graphkiln.ops.common import compare, like, number, shape_of, zeros
from graphkiln.passes.unit import Unit

_ONE_NAN = 2**32
"""In a tally, where each infinity counts as 1."""


@dataclass
class FlaggedCheck:
    node: Node
    """As it was, with its inputs."""
    evidence: dict[Tensor, Tensor]
    """For each number that its error shows, where the cluster has it after a failure."""


class Flags:
    def __init__(self, unit: Unit) -> None:
        self.checks: list[FlaggedCheck] = []
        """The first has the number 1, since 0 says that none failed."""
        self._unit = unit
        self._table = unit.inference.table

    def add_to(self, body: Graph) -> Tensor | None:
        """Returns the number. The evidence of a numeric check is what that would fail on."""
        failure = self._visit(body, None)
        for position, check in enumerate(self.checks, 1):
            if failure and check.node.op == "CheckNumerics":
                build = self._builder(body, check.node)
                ((checked, tally),) = check.evidence.items()
                is_first = compare(build, "Equal", failure, position)
                check.evidence[checked] = _sample(build, tally, is_first, checked.dtype)
                body.nodes += build.nodes
        return failure

    def _builder(self, graph: Graph, node: Node) -> Builder:
        return Builder(self._unit.importer, self._unit.inference, graph, node, "flag")

    def _visit(self, graph: Graph, failure: Tensor | None) -> Tensor | None:
        """`failure` is None while nothing can have failed."""
        graph.nodes = [each for node in graph.nodes for each in self._opened(graph, node)]
        nodes: list[Node] = []
        later: dict[Node, Node] = {}
        for node in graph.nodes:
            node.controls = [later.get(each, each) for each in node.controls]
            before, after = self._builder(graph, node), self._builder(graph, node)
            if node.op in kinds.CHECKS:
                failure = self._flag(before, node, failure)
            elif node.regions and (effects.is_check(node) or (failure and self._must_stop(node))):
                enter = self._enter_loop if node.op in kinds.WHILES else self._enter_branches
                failure = enter(before, node, failure)
                ports.retype(node, self._unit.importer)
            elif failure and registry.writes_variable(node):
                _undo_unless(before, after, node, compare(before, "Equal", failure, 0))
                later[node] = after.nodes[-1] if after.nodes else node
            nodes += [*before.nodes, node, *after.nodes]
        graph.nodes = nodes
        graph.effects = {name: later.get(node, node) for name, node in graph.effects.items()}
        return failure

    def _must_stop(self, holder: Node) -> bool:
        """On bad values, a loop with no bound may never end."""
        inside = (holder, *(node for body in holder.bodies for node in all_nodes(body)))
        return effects.is_update(holder) or any(
            node.op in kinds.WHILES and not self._is_counted(node) for node in inside
        )

    def _is_counted(self, loop: Node) -> bool:
        trips = self._table.trips.get(loop)
        return trips is not None and trips[0] == trips[1]

    def _opened(self, graph: Graph, node: Node) -> list[Node]:
        """In place of an assertion's branch, its nodes: a flag is cheaper than a branch."""
        if not checks.is_lazy_assert(node):
            return [node]
        nodes: list[Node] = []
        build, condition = self._builder(graph, node), node.inputs[0]
        spared = {"then_branch": build.op("LogicalNot", condition), "else_branch": condition}
        nodes += build.nodes
        for key, (body,) in node.regions.items():
            given = dict(zip(map(Tensor, body.args), ports.passed(node), strict=True))
            body.rewire(given, {arg: source.node for (arg, _), source in given.items()})
            for inner in (each for each in body.nodes if each.op != kinds.ARG):
                inner.name, build = graph.fresh_name(inner.name), self._builder(graph, inner)
                if inner.op == "Assert":
                    holds = build.op("LogicalOr", inner.inputs[0], spared[key])
                    inner.inputs = [holds, *inner.inputs[1:]]
                nodes += [*build.nodes, inner]
        build = self._builder(graph, node)
        sides = (node.regions[key][0].results for key in spared)
        chosen = [build.op("SelectV2", condition, *pair) for pair in zip(*sides, strict=True)]
        become_stand_in(node, chosen, self._unit.importer)
        return [*nodes, *build.nodes, node]

    def _flag(self, build: Builder, node: Node, failure: Tensor | None) -> Tensor:
        original = self._unit.importer.node(node.name, node.op, node.attrs, node.inputs)
        original.origin = node.origin
        if node.op == "Assert":
            holds, evidence = node.inputs[0], _shown_by(build, node)
            node.become(self._unit.importer.node(node.name, "NoOp", {}))
        else:
            evidence = {node.inputs[0]: (tally := _tally(build, node.inputs[0]))}
            holds, typed = compare(build, "Equal", tally, 0), {"T": node.attrs["T"]}
            node.become(self._unit.importer.node(node.name, "Identity", typed, node.inputs))
            self._unit.inference.visit(node)
        self.checks.append(FlaggedCheck(original, evidence))
        own = build.op("SelectV2", holds, *(_code(build, e) for e in (0, len(self.checks))))
        if failure is None:
            return own
        return build.op("SelectV2", compare(build, "Equal", failure, 0), own, failure)

    def _enter_loop(self, build: Builder, loop: Node, failure: Tensor | None) -> Tensor:
        """No iteration begins after a failure, so the last one leaves its evidence behind."""
        (cond,), (body,) = loop.regions["cond"], loop.regions["body"]
        inside = ports.add_input(loop, failure or _code(build, 0), self._table)
        test = self._builder(cond, loop)
        cond.results = [
            test.op("LogicalAnd", cond.results[0], compare(test, "Equal", inside[cond], 0))
        ]
        cond.nodes += test.nodes
        first = len(self.checks)
        result = self._visit(body, None) or inside[body]
        failure = ports.add_output(loop, {body: result}, self._table)
        for check in self.checks[first:]:
            for shown, tensor in check.evidence.items():
                ports.add_input(loop, zeros(build, self._table.of(tensor)), self._table)
                check.evidence[shown] = ports.add_output(loop, {body: tensor}, self._table)
        return failure

    def _enter_branches(self, build: Builder, node: Node, failure: Tensor | None) -> Tensor:
        inside = ports.add_input(node, failure or _code(build, 0), self._table)
        results: dict[Graph, Tensor] = {}
        for body in node.bodies:
            first = len(self.checks)
            results[body] = self._visit(body, failure and inside[body]) or inside[body]
            for check in self.checks[first:]:
                for shown, tensor in check.evidence.items():
                    returned = {
                        e: self._blank(e, node, tensor) for e in node.bodies if e is not body
                    }
                    returned[body] = tensor
                    check.evidence[shown] = ports.add_output(node, returned, self._table)
        return ports.add_output(node, results, self._table)

    def _blank(self, body: Graph, holder: Node, tensor: Tensor) -> Tensor:
        build = self._builder(body, holder)
        blank = zeros(build, self._table.of(tensor))
        body.nodes += build.nodes
        return blank


def _code(build: Builder, position: int) -> Tensor:
    return build.const(position, dtypes.INT32)


def _is_rebuilt_on_the_host(tensor: Tensor) -> bool:
    return tensor.dtype == dtypes.STRING or tensor.node.op == "Const"


def _shown_by(build: Builder, assertion: Node) -> dict[Tensor, Tensor]:
    shown = assertion.inputs[1:]
    count = assertion.attr("summarize")
    found = {e: _corner(build, e, count) for e in shown if not _is_rebuilt_on_the_host(e)}

    def parts(tensor: Tensor) -> list[Tensor]:
        return tensor.node.inputs if _is_rebuilt_on_the_host(tensor) else []

    formatted = (part for each in reached(shown, parts) for part in parts(each))
    return found | {each: each for each in formatted if not _is_rebuilt_on_the_host(each)}


def _corner(build: Builder, tensor: Tensor, count: int) -> Tensor:
    """A part that prints as the whole does, when only so many elements are printed."""
    facts = build.facts(tensor)
    if count < 0 or (facts.is_certain and max(facts.shape or (0,)) <= count + 1):
        return tensor
    shape = shape_of(build, tensor)
    sizes = compare(build, "Minimum", shape, count + 1)
    return build.op("Slice", tensor, compare(build, "Mul", shape, 0), sizes)


def _tally(build: Builder, values: Tensor) -> Tensor:
    infinities = build.op("Cast", build.op("IsInf", values), DstT=dtypes.INT64)
    each = build.op("SelectV2", build.op("IsNan", values), number(build, _ONE_NAN), infinities)
    return build.op("Sum", build.op("Reshape", each, number(build, [-1])), number(build, 0))


def _sample(build: Builder, tally: Tensor, is_first: Tensor, dtype: int) -> Tensor:
    """NaN and infinity, each if the tally has it and is of the first check that failed."""
    counts = build.op("BitwiseAnd", tally, number(build, [-_ONE_NAN, _ONE_NAN - 1]))
    found = build.op("LogicalAnd", compare(build, "NotEqual", counts, 0), is_first)
    odd = build.const([float("nan"), float("inf")], dtype)
    return build.op("SelectV2", found, odd, like(build, odd, 0))


def _undo_unless(before: Builder, after: Builder, update: Node, passed: Tensor) -> None:
    """Where it can, it changes the operand, which spares a copy of the variable."""
    before.after(update.controls)
    if idle := registry.info(update).idle_operand:
        operand = before.op("SelectV2", passed, update.inputs[-1], idle(before, update))
        update.inputs = [*update.inputs[:-1], operand]
        return
    after.after([update])
    stores = []
    for handle in dict.fromkeys(e for e in update.inputs if e.dtype == dtypes.RESOURCE):
        dtype = before.facts(handle).spec.dtype
        old, new = (each.op("ReadVariableOp", handle, dtype=dtype) for each in (before, after))
        update.wait_for([old.node])
        stores.append(
            after.node("AssignVariableOp", handle, after.op("SelectV2", passed, new, old))
        )
    after.node("NoOp").wait_for(stores)
