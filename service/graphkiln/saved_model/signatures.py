"""Rewrites a TensorFlow 1 model, one signature at a time.

Its collections and its saver name nodes all over the graph, so the graph stays whole. Each
rewritten signature is added beside it, on the same inputs, variables, tables and constants.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.importer import split_tensor_name
from graphkiln.ir.serde.meta_graphs import offered_signatures
from graphkiln.options import Options
from graphkiln.saved_model import library
from graphkiln.saved_model.executables import Executables
from graphkiln.saved_model.requests import Part, Send, rewritten

_NAMED_BY_THEIR_NODE = kinds.REF_VARIABLES | kinds.PLACEHOLDERS | {"VarHandleOp"}
_SPARSE_FIELDS = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")


def rewrite_signatures(
    meta_graph: Message, send: Send, options: Options, executables: Executables | None
) -> list[Part]:
    if executables is not None and executables.batch_sizes:
        raise InvalidInput("A TensorFlow 1 model is compiled only for the shapes that it states.")
    original = protos.MetaGraphDef(graph_def=meta_graph.graph_def)
    for key in offered_signatures(meta_graph):
        original.signature_def[key].CopyFrom(meta_graph.signature_def[key])
    parts = []
    for key in offered_signatures(meta_graph):
        signature, path = meta_graph.signature_def[key], f"signatures.{key}"
        if not signature.outputs:
            parts.append(Part(path, refusal="it has no outputs"))
            continue
        asked = replace(options, input_format="meta_graph", signature=key)
        if executables is None:
            result, report = rewritten(send, path, original, asked)
            parts.append(Part(path, report))
        else:
            result, report, _ = compiled = executables.compile(path, original, asked)
            parts.append(Part(path, report, executables=compiled.outcome))
        if report.clusters:
            graft = _Graft(meta_graph.graph_def, result, report.feeds)
            for info, field in _tensor_fields(signature.outputs.values()):
                setattr(info, field, graft.tensor(getattr(info, field)))
            graft.add_nodes()
    return parts


class _Graft:
    """Adds to a graph the nodes of its rewrite, under a scope of their own."""

    def __init__(self, graph_def: Message, rewrite: Message, feeds: Iterable[str]) -> None:
        self._graph_def = graph_def
        self._rewrite = rewrite
        self._feeds = set(map(_node_and_port, feeds))
        originals = {node.name: node for node in graph_def.node}
        self._scope = _free_scope(originals)
        self._copied = {node.name: node for node in rewrite.node if not _is_shared(node, originals)}
        self._pending: list[Message] = []
        self._wanted: set[str] = set()

    def tensor(self, reference: str) -> str:
        """What an input or a fetch is called in the joined graph. Its node will be added."""
        control = "^" if reference.startswith("^") else ""
        name, port = _node_and_port(reference.removeprefix("^"))
        node = self._copied.get(name)
        is_fed = node is not None and (name, port) in self._feeds
        if node is None or (is_fed and (not control or node.op in kinds.PLACEHOLDERS)):
            return reference
        if name not in self._wanted:
            self._wanted.add(name)
            self._pending.append(node)
        return control + self._scope + reference.removeprefix("^")

    def add_nodes(self) -> None:
        while self._pending:
            node = self._graph_def.node.add()
            node.CopyFrom(self._pending.pop())
            node.name = self._scope + node.name
            node.input[:] = map(self.tensor, list(node.input))
            if node.op in kinds.ENTERS:
                node.attr["frame_name"].s = self._scope.encode() + node.attr["frame_name"].s
            if "_class" in node.attr:
                del node.attr["_class"]  # It may name a node that only the rewrite has.
        library.add_missing(self._graph_def.library, self._rewrite.library)


def _is_shared(node: Message, originals: dict[str, Message]) -> bool:
    """Only sources are: any other would make the old nodes before it run beside their copies."""
    original = originals.get(node.name)
    if original is None or node.op != original.op:
        return False
    if node.op == "PlaceholderWithDefault":
        default, _ = split_tensor_name(original.input[0])
        return len(original.input) == 1 and not originals[default].input
    if node.op == "Const":
        return not (node.input or original.input) and node.attr["value"] == original.attr["value"]
    # A second copy of one of these would be a second, empty resource or a feed that nobody knows.
    is_unique = node.op in _NAMED_BY_THEIR_NODE or "HashTable" in node.op
    return is_unique or not (node.input or original.input)


def _free_scope(names: Iterable[str]) -> str:
    taken = {name.partition("/")[0] for name in names}
    number = 1
    while f"graphkiln_{number}" in taken:
        number += 1
    return f"graphkiln_{number}/"


def _node_and_port(tensor: str) -> tuple[str, int]:
    name, port = split_tensor_name(tensor)
    return name, port or 0


def _tensor_fields(infos: Iterable[Message]) -> Iterator[tuple[Message, str]]:
    """Yields each message and field that holds a tensor's name, in the same order every time."""
    for info in sorted(infos, key=protos.serialize):
        if info.HasField("coo_sparse"):
            yield from ((info.coo_sparse, field) for field in _SPARSE_FIELDS)
        elif info.name:
            yield info, "name"
        yield from _tensor_fields(info.composite_tensor.components)
