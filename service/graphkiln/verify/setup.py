"""Brings variables and tables to the state that both graphs start from.

A rewrite prunes the initializers that nobody asked for, so each graph gets a copy of the
original's, wired to its own variables and tables.
"""

import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphkiln.ir import kinds
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.meta_graphs import init_nodes
from graphkiln.ir.serde.node_lists import node_name
from graphkiln.verify.graphs import GraphIndex, tensor_name
from graphkiln.verify.reference_runtime.runner import Array

VARIABLES = kinds.REF_VARIABLES | {"VarHandleOp"}
RESTORES = ("Restore", "RestoreSlice", "RestoreV2")

_COPY = "graphkiln_setup/"
_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_DRAWS = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")


@dataclass(frozen=True)
class Setup:
    """Lists of the original's nodes, in the order that they run."""

    variable_initializers: list[str]
    restore: list[str]
    """The node that reads the checkpoint, if there is one to read."""
    loader: list[str]
    """What a SavedModel's loader runs after restoring."""
    table_initializers: list[str]
    paths: dict[str, Array] = field(default_factory=dict)
    """Feeds that give the place of the checkpoint and of the assets."""

    @property
    def nodes(self) -> list[str]:
        return [*self.variable_initializers, *self.restore, *self.loader, *self.table_initializers]


def find_setup(graph: GraphIndex, meta_graph: Message | None, directory: Path | None) -> Setup:
    """`directory` is that of a SavedModel."""
    restore: list[str] = []
    paths: dict[str, Path] = {}
    if meta_graph is not None and directory is not None:
        paths = _asset_paths(meta_graph, directory)
        saver = meta_graph.saver_def
        if saver.restore_op_name and (directory / "variables/variables.index").exists():
            restore = [node_name(saver.restore_op_name)]
            paths[tensor_name(saver.filename_tensor_name)] = directory / "variables/variables"

    def runnable(names: Iterable[str], allowed: Collection[str] = ()) -> list[str]:
        reaches = {name: graph.reach([f"^{name}"], paths) for name in names if name in graph.nodes}
        return [
            name
            for name, reach in reaches.items()
            if set(reach.feeds) <= set(paths) and not reach.refusal(allowed)
        ]

    restore = runnable(restore, RESTORES)
    nodes = graph.nodes.values()
    return Setup(
        [] if restore else runnable(node.name for node in nodes if _initializes_variable(node)),
        restore,
        [] if meta_graph is None else runnable(map(node_name, init_nodes(meta_graph))),
        runnable(node.name for node in nodes if node.op.startswith(_TABLE_INITIALIZERS)),
        {name: np.array(bytes(path.resolve()), object) for name, path in paths.items()},
    )


def is_initializer(graph: GraphIndex, name: str) -> bool:
    """Whether the node initializes a variable or a table, or is a group of nodes that do."""
    seen, pending = {name}, [name]
    while pending:
        node = graph.nodes[pending.pop()]
        if node.op == "NoOp":
            pending += set(map(node_name, node.input)) - seen
            seen.update(pending)
        elif not (_initializes_variable(node) or node.op.startswith(_TABLE_INITIALIZERS)):
            return False
    return True


def graft(graph_def: Message, original: GraphIndex, roots: Iterable[str]) -> dict[str, str]:
    """Adds copies of the original's nodes to `graph_def`, and returns what each is called there."""
    part = original.extract(f"^{name}" for name in roots)
    present = {node.name: node.op for node in graph_def.node}
    names = {}
    for node in part.node:
        is_state = node.op in VARIABLES or "HashTable" in node.op
        is_shared = is_state and present.get(node.name) == node.op
        names[node.name] = node.name if is_shared else _COPY + node.name
    for node in part.node:
        if names[node.name] == node.name:
            continue
        if node.op in _DRAWS and not (node.attr["seed"].i or node.attr["seed2"].i):
            node.attr["seed"].i, node.attr["seed2"].i = 1, zlib.crc32(node.name.encode())
        node.input[:] = [renamed(reference, names) for reference in node.input]
        node.name = names[node.name]
        graph_def.node.append(node)
    known = {function.signature.name for function in graph_def.library.function}
    graph_def.library.function.extend(
        function for function in part.library.function if function.signature.name not in known
    )
    return names


def renamed(reference: str, names: dict[str, str]) -> str:
    node = node_name(reference)
    return reference.replace(node, names[node], 1)


def _initializes_variable(node: Message) -> bool:
    # tf.Variable names its initializer so, and a bare GraphDef has no other record of it.
    is_assign = node.op in ("Assign", "AssignVariableOp") and bool(node.input)
    return is_assign and node.name == f"{node_name(node.input[0])}/Assign"


def _asset_paths(meta_graph: Message, directory: Path) -> dict[str, Path]:
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            assets.append(type(meta_graph)().asset_file_def.add())
            assets[-1].ParseFromString(packed.value)
    return {tensor_name(a.tensor_info.name): directory / "assets" / a.filename for a in assets}
