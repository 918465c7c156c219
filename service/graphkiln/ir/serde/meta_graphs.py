"""The names that a MetaGraphDef gives to parts of its graph."""

from graphkiln.ir.protos import Message

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def offered_signatures(meta_graph: Message) -> list[str]:
    """Those that a user may call; the others are the loader's."""
    return sorted(key for key in meta_graph.signature_def if not key.startswith("__"))


def init_nodes(meta_graph: Message) -> list[str]:
    """What a SavedModel's loader runs after restoring."""
    names = []
    if _INIT_SIGNATURE in meta_graph.signature_def:
        outputs = meta_graph.signature_def[_INIT_SIGNATURE].outputs
        names += [outputs[key].name for key in sorted(outputs)]
    for key in _INIT_COLLECTIONS:
        names += collected_nodes(meta_graph, key)
    return names


def collected_nodes(meta_graph: Message, key: str) -> list[str]:
    collections = meta_graph.collection_def
    return list(collections[key].node_list.value) if key in collections else []
