"""Makes the nodes and functions that join a cluster to its host, as TensorFlow writes them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphkiln import dtypes
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.graph import Graph, Node, Origin, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.serde.signatures import SignatureNames

HAS_TRANSFER = "_xla_has_host_transfer"
ORDINAL = "_device_ordinal"
ORDINAL_PLACEHOLDER = protos.serialize(protos.AttrValue(placeholder=ORDINAL))
FIRST_ORDINAL = attrs.encode("int", 0)

_ON_FIRST_DEVICE = b"\x08\x01\x1a\x01\x01\x22\x01\x00"
"""A serialized xla.OpSharding: maximal, on device 0."""
_ADDED = Origin(added=True)


def types_of(tensors: Iterable[Tensor]) -> list[int]:
    return [dtypes.base(each.dtype) for each in tensors]


def annotate(node: Node, given: attrs.Attrs) -> Node:
    node.attrs = {**node.attrs, **given}
    return node


def chain_tokens(node: Node, earlier: Sequence[Node], first: bool = True) -> None:
    """XLA cannot see the host's edges, so tokens tell it the order of the transfers."""
    names = ["_xla_token_arg_node"] * first + sorted(each.name for each in earlier)
    given = {
        "_xla_token_input_nodes": attrs.encode("list(string)", map(str.encode, names)),
        "_xla_original_oc_node_name": attrs.encode("string", node.name),
    }
    annotate(node, given).wait_for(earlier)


class Transfers:
    """Serves a whole graph, so that no two keys or functions in it share a name."""

    def __init__(self, importer: Importer, top: Graph) -> None:
        self.importer = importer
        self._keys = SignatureNames()
        self._functions = SignatureNames()
        self._uses = Counter([*importer.library, *(each.written_name for each in top.walk())])
        for name in self._uses:
            self._functions.unique(name)

    def function_name(self, wanted: str) -> str:
        return self._functions.unique(re.sub("[^A-Za-z0-9_]", "_", wanted))

    def cluster_function_name(self, body: Graph, call: Node) -> str:
        """A cluster's function keeps its name, unless something else goes by it."""
        name = body.written_name
        if name and self._uses[name] == 1:
            return name
        return self.function_name(f"{name}_oc" if name else call.name)

    def key(self, wanted: str) -> str:
        return self._keys.unique(wanted)

    def node(
        self, graph: Graph, name: str, op: str, inputs: Iterable[Tensor] = (), **given: Any
    ) -> Node:
        """Adds a node to the graph. Attributes are given as Python values."""
        declared = {each.name: each.type for each in self.importer.library.registry[op].attr}
        encoded = {key: attrs.encode(declared[key], value) for key, value in given.items()}
        name = graph.fresh_name(re.sub("[^A-Za-z0-9_./>-]", "_", name))
        node = self.importer.node(name, op, encoded, inputs)
        node.origin = _ADDED
        graph.nodes.append(node)
        return node

    def host_function(self, name: str, args: Sequence[Node]) -> Graph:
        """Its first argument is the key."""
        host = Graph(list(args), is_function=True, name=name, result_names=[])
        key = Node(host.fresh_name("key_arg"), kinds.ARG, dtypes=(dtypes.STRING,))
        host.nodes.insert(0, key)
        host.args = [key, *args]
        return host

    def key_placeholder(self, graph: Graph, call: str) -> Node:
        name = f"{call}_key_placeholder"
        node = self.node(graph, name, "Placeholder", dtype=dtypes.STRING, shape=(2,))
        return annotate(node, {"_host_compute_call_node": attrs.encode("string", call)})

    def receive(self, host: Graph, name: str, key: str, like: Sequence[Tensor]) -> Node:
        return self._transfer(host, name, "_XlaRecvAtHost", [], key=key, Toutputs=types_of(like))

    def send(self, host: Graph, name: str, key: str, values: Sequence[Tensor]) -> Node:
        return self._transfer(
            host, name, "_XlaSendFromHost", values, key=key, Tinputs=types_of(values)
        )

    def _transfer(
        self, host: Graph, name: str, op: str, values: Sequence[Tensor], **given: Any
    ) -> Node:
        inputs = [*values, Tensor(host.args[0])]
        node = self.node(host, name, op, inputs, device_ordinal=0, **given)
        return annotate(
            node, {HAS_TRANSFER: attrs.encode("bool", True), "device_ordinal": ORDINAL_PLACEHOLDER}
        )

    def send_to_host(self, body: Graph, name: str, key: str, value: Tensor) -> Node:
        given = {"Tinput": dtypes.base(value.dtype), "key": f"{key}_dtoh_0"}
        node = self.node(body, name, "XlaSendToHost", [value], **given)
        body.effects[node.name] = node
        return annotate(node, {"_XlaSharding": attrs.encode("string", _ON_FIRST_DEVICE)})


def set_ordinal(node: Node, ordinal: bytes) -> None:
    """Tells a transfer its device, or has a host branch, loop or call hand the number on."""
    if not node.regions:
        annotate(node, {"device_ordinal": ordinal})
        return
    given: dict[str, bytes] = {}
    for key in node.regions:
        if key not in node.attrs:
            given[ORDINAL] = ordinal
            continue
        value = protos.AttrValue.FromString(node.attrs[key])
        for reference in list(attrs.functions_in(value)):
            reference.attr[ORDINAL].ParseFromString(ordinal)
        given[key] = protos.serialize(value)
    annotate(node, given)


def renamed_results(body: Graph) -> list[str]:
    """TensorFlow appends a suffix each time that it rebuilds a function."""
    names: Iterable[str] = (f"result{index}" for index in range(len(body.results)))
    if body.result_names is not None:
        names = body.result_names
    elif body.definition and len(body.definition.signature.output_arg) == len(body.results):
        names = (each.name for each in body.definition.signature.output_arg)
    return [f"{name}_retval" for name in names]


def function_attrs(body: Graph) -> Mapping[str, bytes]:
    """Without the shapes of the arguments, of which some may go to the host."""
    submitted = attrs.from_proto(body.definition.attr) if body.definition else {}
    submitted.pop("_input_shapes", None)
    return {**submitted, **body.attrs}
