"""What each node of a clustered graph could be inside a whole cluster, if anything."""

import re
from collections.abc import Callable, Container, Iterable
from enum import Enum, auto

from graphkiln import dtypes
from graphkiln.analysis import constants, effects, loops
from graphkiln.ir import kinds
from graphkiln.ir.facts import Facts, FactTable, Source
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops import registry
from graphkiln.ops.records import Action
from graphkiln.passes.cluster.policy import BYSTANDERS
from graphkiln.passes.compiled_calls import COMPILED, argument_counts
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.unit import Unit
from graphkiln.specs import Spec
from graphkiln.tf_bridge import definitions

_FIXED = ("feed", "reference", "initializer", "unknown_op")
_NEVER_FAILS = kinds.PLUMBING | {"AsString", "PrintV2", "StringFormat", "Timestamp"}
_LOCAL_HOST = re.compile(r"(/job:localhost|/replica:0|/task:0|/(device:)?cpu:[0*])*", re.IGNORECASE)


class Role(Enum):
    CALL = auto()
    """A cluster's call."""
    SMALL = auto()
    """An op that compiles as it is, and was only not worth a cluster."""
    HOLDER = auto()
    """A branch or a loop that compiles around the host ops in it."""
    HOST = auto()


class Eligibility(dict[Node, Role]):
    """A node without a role stays outside, so that it splits the clusters around it.

    A compiled function reads its variables on entry and writes them on exit. So a host op gets no
    role if it may touch one, or if it may raise after an update, which would then be lost.
    """

    def __init__(self, unit: Unit, device_of: Callable[[list[Node]], str]) -> None:
        super().__init__()
        self._unit = unit
        self._table = unit.inference.table
        self._device_of = device_of
        self._has_variables = any(
            node.op in registry.VARIABLE_ACCESS for each in unit.graph.walk() for node in each.nodes
        )
        self._assign(unit.graph)

    def _assign(self, graph: Graph) -> None:
        leaving = (tensor for node in graph.kept for tensor in node.outputs)
        read = {*(t for node in graph.nodes for t in node.inputs), *graph.results, *leaving}
        updated: set[Node] = set()
        unshaped: set[Tensor] = set()
        for node in graph.nodes:
            is_late = not updated.isdisjoint(node.predecessors())
            if is_late or effects.is_update(node):
                updated.add(node)
            role = self._role(node, read, unshaped) if node in self._table else None
            if role and not (is_late and self._may_raise(node, role)):
                self[node] = role
                if role is Role.HOST:
                    unshaped.update(_unshaped_outputs(node, unshaped, self._table))
        for node in graph.nodes:
            for tensor in node.inputs if self.get(node) is Role.CALL else ():
                if tensor in unshaped:
                    self.pop(tensor.node, None)
        for source in self._constant_sources(graph):
            self.pop(source, None)

    def _role(self, node: Node, read: Container[Tensor], unshaped: set[Tensor]) -> Role | None:
        refusal = self._unit.refusals.get(node)
        if node.op == kinds.ARG or (refusal and refusal.code in _FIXED):
            return None
        if node.attr(COMPILED) is True:
            return None if any(map(_is_other_resource, self._table.inputs(node))) else Role.CALL
        if node.regions and not host_assignment.group_of(node):
            inner = [each for body in node.bodies for g in body.walk() for each in g.nodes]
            has_calls = any(COMPILED in each.attrs for each in inner)
            if (has_calls or any(map(host_assignment.group_of, inner))) and self._can_hold(
                node, read
            ):
                return Role.HOLDER
            if has_calls:
                return None
        elif self._is_small(node) and unshaped.isdisjoint(node.inputs):
            return Role.SMALL
        return Role.HOST if self._can_leave(node) else None

    def _is_small(self, node: Node) -> bool:
        refusal = self._unit.refusals.get(node)
        tensors = (*self._table.inputs(node), *self._table[node])
        return (
            (not refusal or refusal.code in BYSTANDERS)
            and not node.regions
            and not host_assignment.group_of(node)
            and all(each.dtype in dtypes.NUMERIC or each.spec.is_variable for each in tensors)
            and not self._is_treated(node, Action.GUARD, Action.REPAIR)
        )

    def _is_treated(self, node: Node, *actions: Action) -> bool:
        return any(self._unit.checker.rules.of(node, action) for action in actions)

    def _can_leave(self, node: Node) -> bool:
        """Whether the node may run on the host while the cluster around it holds the variables."""
        if not _LOCAL_HOST.fullmatch(node.device) or node.op in kinds.DATAFLOW_CONTROL:
            return False
        if any(each.spec.is_variable for each in (*self._table.inputs(node), *self._table[node])):
            return False
        if node.regions:
            inner = (each for body in node.bodies for each in body.nodes if each.op != kinds.ARG)
            return all(map(self._can_leave, inner))
        if registry.info(node).calls_python:
            return not self._has_variables
        if not node.registered or node.op in self._unit.importer.library.registry.take_functions:
            return False
        if registry.info(node).random:
            return all(each.dtype != dtypes.RESOURCE for each in node.inputs)
        return not node.stateful or registry.info(node).spares_variables

    def _may_raise(self, node: Node, role: Role | None) -> bool:
        """Whether it has host work that may."""
        if node.regions and role in (Role.HOST, Role.HOLDER):
            return any(
                self._may_raise(each, Role.HOST if role is Role.HOST else self.get(each))
                for body in node.bodies
                for each in body.nodes
            )
        if role is not Role.HOST or node.op in _NEVER_FAILS:
            return False
        tensors = (*self._table.inputs(node), *self._table[node])
        return (
            node.op in kinds.CHECKS
            or node.op not in definitions.xla_kernels("cpu")
            or not all(each.is_certain and each.dtype in dtypes.NUMERIC for each in tensors)
            or node in self._unit.inference.errors
            or self._is_treated(node, Action.GUARD, Action.HOST)
        )

    def _can_hold(self, node: Node, read: Container[Tensor]) -> bool:
        if not self._has_fit_ports(node, read):
            return False
        devices = ("", self._device_of([node]))
        for body in node.bodies:
            self._assign(body)
            for each in body.nodes:
                is_handle = each.op == "Identity" and self._table[each][0].spec.is_variable
                if is_handle and not host_assignment.group_of(each):
                    self[each] = Role.SMALL
                role = self.get(each)
                if role is None and each.op != kinds.ARG:
                    return False
                tensors = (*self._table.inputs(each), *self._table[each])
                if role is not Role.HOST and not all(map(_is_settled, tensors)):
                    return False
                if role not in (None, Role.HOST) and self._device_of([each]) not in devices:
                    return False
            if any(each.op == kinds.ARG for each in self._constant_sources(body)):
                return False
        if node.op in kinds.WHILES and any(map(effects.is_update, node.regions["cond"][0].nodes)):
            return False
        return not (effects.is_update(node) and self._may_raise(node, Role.HOLDER))

    def _has_fit_ports(self, node: Node, read: Container[Tensor]) -> bool:
        if node.op not in kinds.IFS | kinds.CASES | kinds.WHILES:
            return False
        table, is_loop = self._table, node.op in kinds.WHILES
        test = node.regions["cond"][0].results[0] if is_loop else node.inputs[0]
        wanted = Spec(dtypes.INT32 if node.op in kinds.CASES else dtypes.BOOL, ())
        results = (table.of(each) for body in node.bodies for each in body.results)
        variables = [each.variable for each in table.inputs(node) if each.spec.is_variable]
        return (
            table.of(test).spec == wanted
            and all(map(_is_settled, (*table.inputs(node), *table[node], *results)))
            and len({each.identity for each in variables if each and each.identity})
            == len(variables)
            and all(
                is_loop and loops.is_invariant(node, each.port) and each not in read
                for each in node.outputs
                if each.dtype == dtypes.RESOURCE
            )
        )

    def _constant_sources(self, graph: Graph) -> list[Node]:
        """Where the values come from that XLA has to know, other than from compiled ops."""
        demanded: set[Node] = set()
        sources = []
        for node in reversed(graph.nodes):
            role, asked = self.get(node), []
            if role is Role.CALL:
                asked = node.inputs[: argument_counts(node)[0]]
            elif role is Role.SMALL:
                asked = [node.inputs[i] for i in constants.demanded_inputs(node, self._table)]
            if (
                node in demanded
                and node.op != "Const"
                and not registry.info(node).reads_only_shapes
            ):
                if role in (Role.CALL, Role.SMALL):
                    asked += [t for t in node.inputs if self._table.of(t).source != Source.DATA]
                else:
                    sources.append(node)
            elif node in demanded and node.op != "Const" and role is Role.HOST:
                sources.append(node)
            demanded.update(each.node for each in asked)
        return sources


def unshaped_tensors(host_nodes: Iterable[Node], table: FactTable) -> set[Tensor]:
    """The outputs of these nodes, in dependency order, whose shapes XLA could not work out."""
    nodes = list(host_nodes)
    inside = set(nodes)
    lifted = {
        t for n in nodes for t in n.inputs if t.node not in inside and host_assignment.is_opaque(t)
    }
    unshaped = {tensor for tensor in lifted if not table.of(tensor).is_certain}
    for node in nodes:
        unshaped.update(_unshaped_outputs(node, unshaped, table))
    return {tensor for tensor in unshaped if tensor.node in inside}


def _unshaped_outputs(node: Node, unshaped: Container[Tensor], table: FactTable) -> list[Tensor]:
    """A shape graph knows the shapes of what the host receives, but none of the values."""
    follows = not node.regions and all(
        tensor not in unshaped
        and not facts.varies
        and (facts.source == Source.DATA or tensor.node.op == "Const" or _is_weight(facts))
        for tensor, facts in zip(node.inputs, table.inputs(node), strict=True)
    )
    return [
        tensor
        for tensor, facts in zip(node.outputs, table[node], strict=True)
        if not facts.is_certain and (not follows or facts.varies or not facts.proven)
    ]


def _is_weight(facts: Facts) -> bool:
    return facts.dtype in dtypes.FLOATS and bool(facts.shape)


def _is_other_resource(facts: Facts) -> bool:
    return facts.dtype == dtypes.RESOURCE and not facts.spec.is_variable


def _is_settled(facts: Facts) -> bool:
    """A string, a list or a table's handle stays on the host, so XLA needs no shape for it."""
    stays = facts.dtype in (dtypes.STRING, dtypes.VARIANT) or _is_other_resource(facts)
    return stays or (facts.is_certain and facts.spec.dtype in dtypes.NUMERIC)
