"""A model's signatures, and their keys as other names for its tensors."""

from dataclasses import dataclass, field
from typing import Self

from graphkiln.errors import InvalidInput, listed, quoted, suggestion
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.meta_graphs import offered_signatures

_DEFAULT = "serving_default"

_Meanings = dict[str, list[tuple[str, ...]]]
"""By key, its tensors in each signature that gives it other ones."""


def chosen_signatures(meta_graph: Message, name: str) -> list[str]:
    """The one named, or else the default one, or else all."""
    offered = offered_signatures(meta_graph)
    if not name:
        return [_DEFAULT] if _DEFAULT in offered else offered
    if not offered:
        raise InvalidInput(
            f"The model has no signature {quoted(name)}, nor any other. Leave the signature out, "
            "and name fetches if you want only a part of the graph."
        )
    if name not in offered:
        raise InvalidInput(
            f"The model has no signature {quoted(name)}.{suggestion(name, offered)} "
            f"It has {listed(map(quoted, offered))}."
        )
    return [name]


def tensors_of(infos: Message) -> list[tuple[str, Message]]:
    """The key and TensorInfo of each dense tensor. A sparse or composite one has several."""
    dense = []
    pending = [(key, infos[key]) for key in sorted(infos)]
    for key, info in pending:
        if info.HasField("coo_sparse"):
            sparse = info.coo_sparse
            parts = (sparse.indices_tensor_name, sparse.values_tensor_name)
            dense += [(key, type(info)(name=n)) for n in (*parts, sparse.dense_shape_tensor_name)]
        elif info.name:
            dense.append((key, info))
        pending += [(key, each) for each in info.composite_tensor.components]
    return dense


@dataclass(frozen=True)
class SignatureKeys:
    """A node's name goes before a key, and a chosen signature's key before another's."""

    inputs: _Meanings = field(default_factory=dict)
    outputs: _Meanings = field(default_factory=dict)
    nodes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, meta_graph: Message, chosen: list[str]) -> Self:
        inputs: _Meanings = {}
        outputs: _Meanings = {}
        for names in (chosen, offered_signatures(meta_graph)):
            signatures = [meta_graph.signature_def[name] for name in names]
            for known, side in ((inputs, "inputs"), (outputs, "outputs")):
                for key, meanings in _meanings([getattr(s, side) for s in signatures]).items():
                    known.setdefault(key, meanings)
        return cls(inputs, outputs, frozenset(node.name for node in meta_graph.graph_def.node))

    def feed(self, name: str) -> str:
        tensors = self._resolve(name, "feed", self.inputs)
        if len(tensors) > 1:
            raise InvalidInput(
                f"The feed {quoted(name)} is a sparse or composite tensor. "
                f"Feed its parts: {listed(map(quoted, tensors))}."
            )
        return tensors[0]

    def fetches(self, name: str) -> tuple[str, ...]:
        return self._resolve(name, "fetch", self.outputs)

    def _resolve(self, name: str, role: str, known: _Meanings) -> tuple[str, ...]:
        if name not in known or name in self.nodes or name.rpartition(":")[0] in self.nodes:
            return (name,)
        if len(known[name]) > 1:
            raise InvalidInput(
                f"The {role} {quoted(name)} is a key of several signatures, for the tensors "
                f"{listed(quoted(each[0]) for each in known[name])}. Name a signature or a tensor."
            )
        return known[name][0]


def key_by_tensor(known: _Meanings) -> dict[str, str]:
    """The first key of each tensor, whose name has its port."""
    found: dict[str, str] = {}
    for key, meanings in known.items():
        for name in (name for tensors in meanings for name in tensors):
            found.setdefault(with_port(name), key)
    return found


def with_port(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _meanings(sides: list[Message]) -> _Meanings:
    found: dict[str, dict[tuple[str, ...], None]] = {}
    for infos in sides:
        tensors: dict[str, list[str]] = {}
        for key, info in tensors_of(infos):
            tensors.setdefault(key, []).append(info.name)
        for key, names in tensors.items():
            found.setdefault(key, {})[tuple(names)] = None
    return {key: list(meanings) for key, meanings in found.items()}
