"""Swaps the transfer ops of a GraphDef, and the calls of their clusters, for the runtime's."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from graphkiln import dtypes
from graphkiln.errors import quoted
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.calls import by_name
from graphkiln.ir.serde.node_lists import Scope, node_name, scopes_of, split_inputs
from graphkiln.ir.traversal import reached
from graphkiln.tf_bridge import definitions
from graphkiln.verify.reference_runtime import sites
from graphkiln.verify.reference_runtime.rendezvous import Array, HostCall, Site, TransferError, Work
from graphkiln.verify.reference_runtime.runtime import PREFIX, Runtime
from graphkiln.verify.reference_runtime.variables import called, copying_functions, variable_dtype

_SEQUENCER = "_xla_host_transfer_sequencer"
_TOKENS = "_xla_token_input_nodes"
_ARGUMENT_TOKEN = b"_xla_token_arg_node"
_CALLS = {"XlaLaunch": "results", "PartitionedCall": "output", "StatefulPartitionedCall": "output"}
"""With the name of their results."""


def link(graph_def: Message) -> Runtime | None:
    """Changes the graph in place. None if it has no need of a runtime."""
    scopes = scopes_of(graph_def)
    nodes = (node for scope in scopes for node in scope.nodes)
    if not any(node.op in sites.TRANSFERS or _SEQUENCER in node.attr for node in nodes):
        return None
    return _Linker(graph_def).link(scopes)


class _Linker:
    def __init__(self, graph_def: Message) -> None:
        self._library = graph_def.library.function
        self._functions = by_name(graph_def.library)
        self._runtime = Runtime()
        self._numbers = itertools.count()
        self._added: dict[str, Message] = {}
        self._reached = functools.cache(self._reached_from)

    def link(self, scopes: Sequence[Scope]) -> Runtime:
        # Everything is read before anything is changed.
        launches = [(scope, *each) for scope in scopes for each in self._clusters(scope)]
        compiled = {name for _, call, _, _ in launches for name in self._reached_by(call)}
        on_device = [s for s in scopes if s.function and s.function.signature.name in compiled]
        ordered = [(scope, self._device_ops_in_order(scope)) for scope in on_device]
        for scope, nodes in ordered:
            _order_by_tokens(scope, nodes)
        for launch in launches:
            self._swap_call(*launch)
        for scope in scopes:
            for position, node in enumerate(list(scope.nodes)):
                if node.op in sites.TRANSFERS:
                    self._swap_transfer(scope, node, sites.site_of(node, position, self._functions))
                elif sites.is_key(node):
                    self._swap_key(scope, node)
            scope.reconnect()
        self._library.extend([*self._added.values(), *self._runtime.functions()])
        return self._runtime

    def _reached_from(self, name: str) -> frozenset[str]:
        def callees(name: str) -> list[str]:
            nodes = self._functions[name].node_def
            return [each for node in nodes for each in called(self._functions, node)]

        return frozenset(reached([name], callees))

    def _reached_by(self, node: Message) -> set[str]:
        return {each for name in called(self._functions, node) for each in self._reached(name)}

    def _transfers_on_device(self, node: Message) -> bool:
        bodies = (self._functions[name].node_def for name in self._reached_by(node))
        return any(each.op in sites.DEVICE_TRANSFERS for each in itertools.chain([node], *bodies))

    def _clusters(self, scope: Scope) -> Iterable[tuple[Message, str | None, list[str]]]:
        """Each call of a cluster with a host side, its key node, and its edges from sequencers."""
        keys = {n.attr[sites.KEY].s.decode(): n.name for n in scope.nodes if sites.is_key(n)}
        sequencers = {
            f"^{n.name}": n.attr[_SEQUENCER].s.decode() for n in scope.nodes if _SEQUENCER in n.attr
        }
        for node in scope.nodes:
            if node.op in _CALLS or node.op in self._functions:
                after = [each for each in node.input if each in sequencers]
                clusters = (node.name, *map(sequencers.__getitem__, after))
                key = next((keys[each] for each in clusters if each in keys), None)
                is_compiled = node.op == "XlaLaunch" or "_XlaCompiledKernel" in node.attr
                if key or after or (is_compiled and self._transfers_on_device(node)):
                    yield node, key, after

    def _device_ops_in_order(self, scope: Scope) -> list[Message]:
        """Checks a compiled function, and gives those of its nodes that take tokens."""
        for node in scope.nodes:
            known = (definitions.xla_kernels(), self._functions, sites.DEVICE_TRANSFERS)
            if not any(node.op in each for each in known):
                raise TransferError(f"XLA has no kernel for the {node.op} op {quoted(node.name)}.")
        return [node for node in scope.nodes if self._transfers_on_device(node)]

    def _swap_key(self, scope: Scope, node: Message) -> None:
        cluster = node.attr[sites.KEY].s.decode()

        def open_call() -> Array:
            calls = self._runtime.rendezvous.calls
            calls.append(HostCall(cluster))
            return np.array([PREFIX.encode(), b"%d" % (len(calls) - 1)], object)

        fields = self._runtime.callback(open_call, [], [dtypes.STRING])
        scope.replace(node, "PyFunc", list(node.input), fields, [])

    def _call_of(self, site: Site, key: Array) -> HostCall:
        calls = self._runtime.rendezvous.calls
        if key.shape != (2,) or key[0] != PREFIX.encode():
            raise TransferError(f"The last input of {site} is not the key of a cluster.")
        return calls[int(key[1])]

    def _swap_transfer(self, scope: Scope, node: Message, site: Site) -> None:
        runtime = self._runtime

        def on_device(*values: Array) -> Work:
            return runtime.rendezvous.device_transfer(site, values)

        def on_host(*values: Array) -> Work:
            call = self._call_of(site, values[-1])
            return (yield from runtime.rendezvous.transfer(site, call, values[:-1]))

        takes = [each.dtype for each in site.sends] + ([] if site.on_device else [dtypes.STRING])
        data, controls = split_inputs(node)
        work = on_device if site.on_device else on_host
        waited = runtime.waiting_op(scope, site, work, [*data[: len(takes)], *controls], takes)
        scope.replace(node, "PyFunc", *waited, (f"outputs:{i}" for i in range(len(site.receives))))

    def _swap_call(self, scope: Scope, node: Message, key: str | None, after: list[str]) -> None:
        """The device starts without the sequencer, and whatever follows the call waits for both."""
        function = self._functions[called(self._functions, node)[0]]
        data, controls = split_inputs(node)
        if key is None:
            key = scope.add(
                f"{node.name}/key", "Placeholder", [], {sites.KEY: ("string", node.name)}
            )
            scope.nodes[-1].input.extend(f"^{node_name(each)}" for each in node.input[:1])
        inputs = [*data, scope.output(key), *(each for each in controls if each not in after)]
        launch = scope.add(f"{node.name}/launch", self._launcher(node.name, function), inputs, {})
        results = function.signature.output_arg
        values = [
            scope.output(launch, *((0, each.name) if scope.function else (index,)))
            for index, each in enumerate(results)
        ]
        old = [
            f"{_CALLS[node.op]}:{index}" if node.op in _CALLS else f"{each.name}:0"
            for index, each in enumerate(results)
        ]
        fields = {"T": ("list(type)", [each.type for each in results])} if results else {}
        op = "IdentityN" if results else "NoOp"
        scope.replace(node, op, [*values, f"^{launch}", *after], fields, old)

    def _launcher(self, cluster: str, function: Message) -> str:
        """Adds a function that takes the device, calls `function`, and frees the device."""
        runtime, site = self._runtime, Site(cluster, on_device=True)
        launcher = type(function)()
        signature = launcher.signature
        signature.name, signature.is_stateful = f"{PREFIX}_launch_{next(self._numbers)}", True
        for index, each in enumerate(function.signature.input_arg):
            signature.input_arg.add(name=f"{PREFIX}_{index}", type=each.type)
        arguments = [each.name for each in signature.input_arg]
        key = signature.input_arg.add(name=f"{PREFIX}_key", type=dtypes.STRING).name
        for each in (function, launcher):
            each.attr["_noinline"].b = True  # Inlined, it would start before its inputs are ready.
        if "_XlaMustCompile" in function.attr:
            del function.attr["_XlaMustCompile"]

        def launch(key: Array) -> Work:
            return (yield from runtime.rendezvous.launch(self._call_of(site, key)))

        scope = Scope(launcher.node_def, launcher)
        waited = runtime.waiting_op(scope, site, launch, [key], [dtypes.STRING])
        started = "^" + scope.add("Start", "PyFunc", *waited)
        ends = ["^Body"]
        for index, (borrow, give_back) in self._variable_copiers(function).items():
            variable = arguments[index]
            borrowed = scope.add(f"Borrow{index}", borrow.name, [variable, started], {})
            copies = [scope.output(borrowed, 0, each.name) for each in borrow.output_arg]
            arguments[index] = copies[0]
            written = scope.add(f"Write{index}", give_back.name, [variable, *copies, "^Body"], {})
            ends.append(f"^{written}")
        scope.add("Body", function.signature.name, [*arguments, started], {})
        end = runtime.callback(lambda: runtime.rendezvous.end_launch(), [], [])
        scope.always_run(scope.add("End", "PyFunc", ends, end))
        for each in function.signature.output_arg:
            signature.output_arg.add(name=each.name, type=each.type)
            launcher.ret[each.name] = scope.output("Body", 0, each.name)
        self._added[signature.name] = launcher
        return str(signature.name)

    def _variable_copiers(self, function: Message) -> dict[int, tuple[Message, Message]]:
        """The signatures of `copying_functions`, by the position of a variable."""
        signature, found = function.signature, {}
        if any(each.type == dtypes.RESOURCE for each in signature.output_arg):
            return {}  # A copy's handle would escape.
        for index, each in enumerate(signature.input_arg):
            is_handle = each.type == dtypes.RESOURCE
            if is_handle and (dtype := variable_dtype(self._functions, signature.name, index)):
                borrow, give_back = copying_functions(dtype)
                self._added |= {one.signature.name: one for one in (*borrow, *give_back)}
                found[index] = borrow[0].signature, give_back[0].signature
        return found


def _order_by_tokens(scope: Scope, nodes: Sequence[Message]) -> None:
    """XLA orders transfers by their data and their tokens. A control edge does not wait for one."""
    by_token = {}
    for node in nodes:
        if _TOKENS not in node.attr:
            raise TransferError(f"{quoted(node.name)} holds a transfer, but has no {_TOKENS}.")
        original = node.attr.get("_xla_original_oc_node_name")
        by_token[original.s if original else node.name.encode()] = node.name
    reached = {}
    for node in (each for each in nodes if each.op in sites.DEVICE_TRANSFERS):
        before = dict.fromkeys(f"^{node_name(each)}" for each in node.input)
        reached[f"^{node.name}"] = "^" + scope.add(f"{node.name}/reached", "NoOp", before, {})
    for node in scope.nodes:
        node.input[:] = [reached.get(each, each) for each in node.input]
    for node in nodes:
        for token in node.attr[_TOKENS].list.s:
            if token in by_token:
                node.input.append(f"^{by_token[token]}")
            elif token != _ARGUMENT_TOKEN:
                name = quoted(token.decode(errors="replace"))
                raise TransferError(
                    f"{quoted(node.name)} takes a token from {name}, which has none."
                )
        # As Switch and Merge, a loop's iterations would overlap.
        if "_lower_using_switch_merge" in node.attr:
            del node.attr["_lower_using_switch_merge"]
        scope.always_run(node.name)
