"""Gives each branch, loop and call that holds host work a twin on the host, which follows it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, kinds
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node, Origin, Tensor
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.traversal import nested_nodes
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.transfers import (
    HAS_TRANSFER,
    ORDINAL_PLACEHOLDER,
    Transfers,
    annotate,
    chain_tokens,
    set_ordinal,
    types_of,
)
from graphkiln.passes.tf_compat.infer_shapes import INFERRED_SHAPES

_PER_PORT = ("_output_shapes", "_read_only_resource_inputs", INFERRED_SHAPES)


class Twins(NamedTuple):
    compiled: Node
    host: Node
    first: Node
    """The compiled node that makes the first transfer."""


class Holders:
    def __init__(
        self,
        call: Node,
        bound: set[Tensor],
        transfers: Transfers,
        split_body: Callable[[Graph, str, str], Graph],
    ) -> None:
        self._bound = bound
        self._transfers = transfers
        self._split_body = split_body
        self._acts: dict[Node, bool] = {}
        self._mixed: set[Graph] = set()
        self._survey(call)

    def __contains__(self, node: object) -> bool:
        return node in self._acts

    def acts(self, holder: Node) -> bool:
        """Whether its host work has effects."""
        return self._acts[holder]

    def _survey(self, holder: Node) -> None:
        for body in holder.bodies:
            for node in body.nodes:
                if node.regions and not host_assignment.group_of(node):
                    self._survey(node)
                if host_assignment.group_of(node):
                    acts = any(each.stateful for each in nested_nodes(node))
                elif node in self or (node.op == kinds.ARG and Tensor(node) in self._bound):
                    acts = self._acts.get(node, False)
                else:
                    continue
                self._mixed.add(body)
                self._acts[holder] = self._acts.get(holder, False) or acts

    def split(self, node: Node, body: Graph, host: Graph) -> Twins:
        """Adds the new nodes to the two halves of the body that holds `node`."""
        if node.op in kinds.WHILES:
            twins = self._loop(node, body, host)
        elif node.op in kinds.IFS or node.op in kinds.CASES:
            twins = self._choice(node, body, host)
        else:
            twins = self._call(node, body, host)
        set_ordinal(twins.host, ORDINAL_PLACEHOLDER)
        annotate(twins.host, {HAS_TRANSFER: attrs.encode("bool", True)})
        return twins

    def _call(self, node: Node, body: Graph, host: Graph) -> Twins:
        (callee,) = node.bodies
        half = self._host_half(callee, "oc_func_call_host_")
        private = {key: value for key, value in node.attrs.items() if key[0] == "_"}
        compiled = replace(node, op=callee.name, attrs=private, regions={DIRECT_CALL: [callee]})
        twin = Node(
            host.fresh_name(f"oc_call_{node.name}"),
            half.name,
            self._host_inputs(node, host),
            dtypes=tuple(types_of(half.results)),
            stateful=True,
            origin=Origin(added=True),
            regions={DIRECT_CALL: [half]},
        )
        host.nodes.append(twin)
        return Twins(self._add(compiled, node, body), twin, compiled)

    def _choice(self, node: Node, body: Graph, host: Graph) -> Twins:
        transfers, choice = self._transfers, node.inputs[0]
        self._check_choice(node, choice)
        op, word = ("If", "if_pred") if node.op in kinds.IFS else ("Case", "case_index")
        key = transfers.key(f"oc_{word}_{node.name}")
        send = transfers.send_to_host(body, f"send_oc_{word}_{node.name}", key, choice)
        send.wait_for(node.controls)
        receive = transfers.receive(host, f"recv_oc_{word}_{node.name}", key, [choice])
        halves = {
            attr: [self._host_half(each, f"oc_{attr}_host_{op.lower()}_") for each in bodies]
            for attr, bodies in node.regions.items()
        }
        inputs = self._host_inputs(node, host)
        names = {attr: [each.name for each in bodies] for attr, bodies in halves.items()}
        given = {attr: each[0] for attr, each in names.items()} | {"Tcond": types_of([choice])[0]}
        twin = transfers.node(
            host,
            f"oc_{op.lower()}_{node.name}",
            op,
            [Tensor(receive), *inputs],
            Tin=types_of(inputs),
            Tout=types_of(each for each in node.outputs if each in self._bound),
            **(given if op == "If" else names),
        )
        twin.regions = halves
        compiled = self._retyped(node, op, Tin=node.inputs[1:], Tout=node.outputs)
        chain_tokens(self._add(compiled, node, body), [send], first=False)
        return Twins(compiled, twin, send)

    def _loop(self, node: Node, body: Graph, host: Graph) -> Twins:
        transfers = self._transfers
        (cond,), (step,) = node.regions["cond"], node.regions["body"]
        self._check_choice(node, cond.results[0])
        key = transfers.key(f"oc_while_pred_{node.name}")
        host_cond = self._host_half(cond, "oc_cond_host_while_", "_send_pred_added_0")
        send = transfers.send_to_host(cond, f"send_oc_while_cond_{node.name}", key, cond.results[0])
        chain_tokens(send, [])
        receive = transfers.receive(host_cond, f"recv_oc_while_cond_{node.name}", key, cond.results)
        # The host begins the next step only when the condition's own host work is over.
        receive.wait_for(host_cond.effects.values())
        host_cond.effects[receive.name] = receive
        host_cond.results = [Tensor(receive)]
        host_cond.result_names = [f"recv_oc_while_cond_ret_{node.name}"]
        host_step = self._host_half(step, "oc_body_host_while_")
        host_step.results.insert(0, Tensor(host_step.args[0]))
        returned = host_step.result_names or []
        host_step.result_names = [f"recv_oc_while_body_ret_{node.name}", *returned]
        inputs = self._host_inputs(node, host)
        given = {"cond": host_cond.name, "body": host_step.name, "parallel_iterations": 1}
        twin = transfers.node(
            host, f"oc_while_{node.name}", "While", inputs, T=types_of(inputs), **given
        )
        twin.regions = {"cond": [host_cond], "body": [host_step]}
        compiled = self._add(self._retyped(node, "While", T=node.inputs), node, body)
        return Twins(compiled, twin, compiled)

    def _check_choice(self, node: Node, choice: Tensor) -> None:
        if host_assignment.is_opaque(choice) or choice in self._bound:
            raise InvalidInput(f"XLA cannot take the condition of {node}; mark the whole node.")

    def _host_half(self, body: Graph, prefix: str, plain_suffix: str = "") -> Graph:
        """A body without host work stays as it is, unless it gets a `plain_suffix`."""
        transfers = self._transfers
        name = body.name or (body.definition.signature.name if body.definition else "function")
        host_name = transfers.function_name(prefix + name)
        suffix = "_oc" if body in self._mixed else plain_suffix
        if not suffix:
            return transfers.host_function(host_name, [])
        return self._split_body(body, transfers.function_name(name + suffix), host_name)

    def _host_inputs(self, node: Node, host: Graph) -> list[Tensor]:
        return [Tensor(host.args[0]), *(each for each in node.inputs if each in self._bound)]

    def _retyped(self, node: Node, op: str, **lists: Sequence[Tensor]) -> Node:
        """The stateful kind of the node, without the ports that are now the host's."""
        given = dict(node.attrs)
        for key, tensors in lists.items():
            types = types_of(each for each in tensors if each not in self._bound)
            given[key] = attrs.encode("list(type)", types)
        if any(each in self._bound for each in node.outputs):
            given.pop("output_shapes", None)
        retyped = replace(node)
        retyped.become(self._transfers.importer.node(node.name, op, given))
        retyped.regions = node.regions
        return retyped

    def _add(self, compiled: Node, node: Node, body: Graph) -> Node:
        compiled.inputs = [each for each in node.inputs if each not in self._bound]
        compiled.dtypes = tuple(each.dtype for each in node.outputs if each not in self._bound)
        drop_attrs(compiled, *_PER_PORT)
        compiled.stateful = True
        body.nodes.append(compiled)
        body.effects[compiled.name] = compiled
        return compiled
