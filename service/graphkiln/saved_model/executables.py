"""Has a model's clusters call the executables that go into its folder.

TensorFlow files an XlaLaunch's executable under its function's name, which `tf.saved_model.load`
changes. It files that of a lone XlaCallModule under the op's contents, so a cluster becomes one.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphkiln.ir import attrs, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.calls import by_name
from graphkiln.options import TENSORFLOW, Options
from graphkiln.saved_model import dispatch, library
from graphkiln.specs import Spec, is_static
from graphkiln_client._shared import model_executables
from graphkiln_client._shared.environments import Environment
from graphkiln_client._shared.wording import count
from graphkiln_client.v1.kiln_pb2 import Entry
from graphkiln_client.v1.report_pb2 import Cluster, Report

_LOOP = b"while_v"
"""In a portable module's table of op names."""


class Built(NamedTuple):
    graph: bytes
    report: Report
    entries: dict[str, list[Entry]]
    """By the cluster's name, one for each target."""


class Compiled(NamedTuple):
    graph: Message
    report: Report
    executable_count: int
    """How many of its clusters have one."""

    @property
    def outcome(self) -> str:
        return f"{self.executable_count} of {count(len(self.report.clusters), 'cluster')} compiled"


class Executables:
    def __init__(
        self, build: Callable[[str, bytes, Options], Built], batch_sizes: Sequence[int]
    ) -> None:
        self.batch_sizes = sorted(set(batch_sizes))
        self._build = build
        self._entries: dict[Path, Entry] = {}

    def compile(self, name: str, message: Message, options: Options) -> Compiled:
        """For inputs of known shapes."""
        built = self._build(
            name, protos.serialize(message), replace(options, executables=TENSORFLOW)
        )
        graph = protos.GraphDef.FromString(built.graph)
        usable = [each for each in built.report.clusters if _is_usable(each, built)]
        for cluster in usable:
            entries = built.entries[cluster.name]
            self._entries |= {_path_of(each): each for each in entries}
            _call_module(graph, cluster, entries[0])
        if any(each.caller not in ("", options.function) for each in usable):
            # Another batch size has loops and branches of the same names, with other executables.
            mark = hashlib.sha256(protos.serialize(graph)).hexdigest()[:8]
            library.add_suffix(graph, f"_{mark}", spared=options.function)
        return Compiled(graph, built.report, len(usable))

    def files(self) -> dict[Path, bytes]:
        """By their paths in the model."""
        files = {path: each.on_demand.SerializeToString() for path, each in self._entries.items()}
        warm_ups = {path: _warm_up(each) for path, each in self._entries.items()}
        index = [
            model_executables.Listed(
                file=path.as_posix(),
                digest=hashlib.sha256(files[path]).hexdigest(),
                warm_up=_warm_up_path(path).as_posix() if warm_ups[path] else "",
                fingerprint=entry.fingerprint,
                tensorflow_revision=entry.tensorflow_revision,
            )
            for path, entry in sorted(self._entries.items())
        ]
        files |= {_warm_up_path(path): each for path, each in warm_ups.items() if each}
        placed = {model_executables.FOLDER / path: content for path, content in files.items()}
        return placed and placed | {model_executables.INDEX: json.dumps(index, indent=2).encode()}

    def folders(self) -> list[Path]:
        return sorted({model_executables.FOLDER / path.parent for path in self._entries})


def _path_of(entry: Entry) -> Path:
    """TensorFlow would load another release's file, so the folder's name says whose it is."""
    built = Environment.parse(entry.fingerprint)
    folder = f"{built.target.replace(':', '_')}-tensorflow-{built.tensorflow}"
    return Path(folder, model_executables.file_name(entry.on_demand))


def _warm_up_path(path: Path) -> Path:
    return path.with_suffix(".entry")


def _warm_up(entry: Entry) -> bytes:
    """TensorFlow loads such an executable only by running it, and a loop on blanks may not end."""
    if _LOOP in entry.library:
        return b""
    return Entry(
        library=entry.library, specs=entry.specs, constants=entry.constants
    ).SerializeToString()


def _is_usable(cluster: Cluster, built: Built) -> bool:
    entries = built.entries.get(cluster.name, [])
    # XlaLaunch locks the variables that it updates, which separate reads and writes would not.
    updates = any(each.kind == "variable" for each in cluster.binding.outputs)
    can_be_checked = cluster.fixed_inputs or not cluster.binding.constants
    is_built = bool(entries) and all(each.HasField("on_demand") for each in entries)
    return is_built and can_be_checked and not updates


def _call_module(graph: Message, cluster: Cluster, entry: Entry) -> None:
    functions = by_name(graph.library)
    caller = functions.get(cluster.caller)
    nodes = graph.node if caller is None else caller.node_def
    (launch,) = (each for each in nodes if each.name == cluster.name)
    (callee,) = protos.FunctionDefLibrary.FromString(entry.library).function
    callee.signature.name += "_module"
    callee.attr[
        "_noinline"
    ].b = True  # The op's name is part of what its executable is filed under.
    added = [callee]
    if not cluster.fixed_inputs:
        specs = enumerate(Spec.parse(each.spec) for each in cluster.arguments)
        shapes = {i: e.shape or () for i, e in specs if not e.is_variable and is_static(e.shape)}
        added.append(otherwise := _launching(callee, launch))
        choices = {callee.signature.name: shapes}
        added.append(dispatch.by_shapes(f"{callee.signature.name}_checked", choices, otherwise))
    library.add_missing(graph.library, protos.FunctionDefLibrary(function=added))
    _become_call(launch, added[-1])
    if caller is not None:
        for node in nodes:
            node.input[:] = [_as_call_result(each, launch.name) for each in node.input]
        for key in list(caller.ret):
            caller.ret[key] = _as_call_result(caller.ret[key], launch.name)


def _launching(like: Message, launch: Message) -> Message:
    function = protos.FunctionDef(signature=like.signature)
    function.signature.name += "_launch"
    function.node_def.append(launch)
    (node,) = function.node_def
    node.name, node.input[:] = "cluster", [each.name for each in like.signature.input_arg]
    for port, result in enumerate(like.signature.output_arg):
        function.ret[result.name] = f"cluster:results:{port}"
    return function


def _become_call(node: Message, callee: Message) -> None:
    node.op = "StatefulPartitionedCall"
    node.ClearField("attr")
    node.attr["f"].func.name = callee.signature.name
    for key, args in (("Tin", callee.signature.input_arg), ("Tout", callee.signature.output_arg)):
        node.attr[key].ParseFromString(attrs.encode("list(type)", [each.type for each in args]))


def _as_call_result(reference: str, node: str) -> str:
    is_its_result = reference.startswith(f"{node}:results:")
    return reference.replace(":results:", ":output:") if is_its_result else reference
