"""A graph as the web page draws it: JSON with each op's edges, shapes, cluster and stack."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from graphkiln import dtypes
from graphkiln.analysis import effects
from graphkiln.ir import kinds
from graphkiln.ir.debug_info import Frame, Stack
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.traversal import all_nodes
from graphkiln.pass_list import FORMS, PASSES, Step
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import TAGS
from graphkiln.report.describe import submitted_nodes
from graphkiln.report.drawn_attributes import AttributeSets
from graphkiln.report.source_lines import is_own, user_frame
from graphkiln.specs import Spec
from graphkiln_client.v1 import report_pb2

_VERSION = 1
_HIDING_EDGES = (*FORMS, "extract-outside")
"""Passes that may put transfers or fallbacks between a cluster and its neighbours."""

_Entry = dict[str, Any]


def steps_before_drawing(steps: Sequence[Step]) -> int:
    """A compilation is drawn with all of its clusters chosen, and before a form hides them."""
    clustering = [index for index, step in enumerate(steps) if PASSES[step.name].stage == "cluster"]
    later = range(max(clustering, default=len(steps)), len(steps))
    return next((index for index in later if steps[index].name in _HIDING_EDGES), len(steps))


class Drawing:
    """The graph as it is now, whatever later passes do to it. It changes nothing.

    With `open_clusters`, each cluster's members stand in place of its call. Otherwise the call is
    drawn, and holds its function as a body, and each node has its attributes and its cluster mark.
    """

    def __init__(self, unit: Unit, open_clusters: bool) -> None:
        self._nodes: list[Node] = []
        self._entries: list[_Entry] = []
        self._stacks: dict[Stack, int] = {}
        self._spec_texts: dict[Hashable, str] = {}
        self._attributes = None if open_clusters else AttributeSets()
        self._flags: dict[Node, Subgraph] = {}
        """The nodes within opened clusters that tell the host how their checks went."""
        self._opened = {
            each.call: each.subgraph
            for each in (unit.clusters if open_clusters else ())
            if each.subgraph.body in each.call.bodies
        }
        self._awaited: dict[tuple[Node, Node], list[Node]] = defaultdict(list)
        for call, subgraph in self._opened.items():
            for member, waiter in subgraph.awaited:
                self._awaited[call, waiter].append(member)
        self._cluster_of = {each.subgraph.body: each for each in unit.clusters}
        tables = [unit.inference.table] if unit.has_facts else []
        tables += (each.table for each in unit.clusters)
        self._tables = list({id(table): table for table in tables}.values())
        self._add_graph(unit.graph, {})

    def mark(self, unit: Unit, report: report_pb2.Report) -> None:
        """Says of each op what the report does. A form may have copied an op since it was drawn."""
        entry_of = dict(zip(self._nodes, self._entries, strict=True))
        reported = {cluster.name for cluster in report.clusters}
        copied = []
        for each in unit.clusters:
            members = Graph(each.subgraph.members if each.call.name in reported else [])
            for node in all_nodes(members):
                if node in entry_of:
                    entry_of[node]["cluster"] = each.call.name
                else:
                    copied.append(((node.name, node.op, node.origin.calls), each.call.name))
        for flag, subgraph in self._flags.items():
            if (name := self._cluster_of[subgraph.body].call.name) in reported:
                entry_of[flag].update(cluster=name, added=True)
        unmarked: dict[Hashable, deque[_Entry]] = defaultdict(deque)
        for node, entry in entry_of.items():
            if "cluster" not in entry:
                unmarked[node.name, node.op, node.origin.calls].append(entry)
        for position, op in enumerate(report.host_ops):
            calls = tuple((call.node, call.function) for call in op.calls)
            if alike := unmarked[op.node, op.op, calls]:
                alike.popleft()["host_op"] = position
        for identity, cluster in copied:
            if alike := unmarked[identity]:
                alike.popleft()["cluster"] = cluster
        self._mark_helpers(unit, report)

    def _mark_helpers(self, unit: Unit, report: report_pb2.Report) -> None:
        """Ops that the service added work on the host too, though the report lists few of them."""
        entries = self._entries
        for node, entry in zip(self._nodes, entries, strict=True):
            is_explained = "cluster" in entry or "host_op" in entry
            if node.origin.added and node.op not in kinds.PLUMBING and not is_explained:
                entry["helper"] = True
                if node in unit.refusals:
                    entry["reason"] = unit.refusals[node].reason
        for check in (each for each in entries if "host_op" in each):
            pending = [check] if report.host_ops[check["host_op"]].code == "guard" else []
            while pending:
                for source in (entries[at] for at, _ in pending.pop()["inputs"]):
                    if "helper" in source and "serves" not in source:
                        source["serves"] = check["host_op"]
                        pending.append(source)

    def serialize(self, with_stacks: bool = True) -> bytes:
        if not with_stacks:
            nodes = [{k: v for k, v in each.items() if k != "stack"} for each in self._entries]
            return self._as_json(nodes, [], [])
        frames: dict[Frame, int] = {}
        stacks = [[frames.setdefault(each, len(frames)) for each in one] for one in self._stacks]
        own = {*filter(is_own, frames), *map(user_frame, self._stacks)}
        described = [{**frame._asdict(), "own": frame in own} for frame in frames]
        return self._as_json(self._entries, stacks, described)

    def _as_json(self, nodes: list[_Entry], stacks: list[list[int]], frames: list[_Entry]) -> bytes:
        drawing = {"version": _VERSION, "nodes": nodes, "stacks": stacks, "frames": frames}
        if self._attributes:
            drawing["attributes"] = self._attributes.texts
        return json.dumps(drawing, separators=(",", ":"), check_circular=False).encode()

    def _add_graph(self, graph: Graph, shared: _Entry) -> None:
        """`shared` is what all of its nodes' entries have in common."""
        nodes = list(self._shown(graph))
        first = len(self._entries)
        positions = {node: position for position, node in enumerate(nodes, first)}

        def position_of(node: Node) -> int:
            # A constant that clusters have copied has left the graph. The loop below reaches it.
            if node not in positions:
                positions[node] = first + len(nodes)
                nodes.append(node)
            return positions[node]

        opened = self._opened
        for node in nodes:
            inputs = []
            for source, port in () if node in self._flags else node.inputs:
                if source in opened:
                    source, port = self._result(opened[source], port)
                inputs.append((position_of(source), port))
            has_waits = node.controls or node in self._flags
            waits = [position_of(each) for each in self._waits(node)] if has_waits else ()
            self._entries.append(self._entry(node, inputs, waits, shared))
        self._nodes += nodes
        for position, node in enumerate(nodes, first):
            if node.regions:
                self._add_bodies(node, position)

    def _result(self, subgraph: Subgraph, port: int) -> Tensor:
        """What a cluster returns about its checks is a tensor of its body, and of no member."""
        tensor = subgraph.outputs[port]
        if tensor != subgraph.body.results[port]:
            return tensor
        original = subgraph.originals.get(tensor.node)
        if original and original.dtypes == tensor.node.dtypes:
            return Tensor(original, tensor.port)
        self._flags[tensor.node] = subgraph
        return tensor

    def _add_bodies(self, node: Node, position: int) -> None:
        entry = self._entries[position]
        for attribute, bodies in node.regions.items():
            name = "function" if attribute == DIRECT_CALL else attribute
            for index, body in enumerate(bodies):
                shared = {
                    "parent": position,
                    "body": f"{name}[{index}]" if len(bodies) > 1 else name,
                }
                cluster = self._cluster_of.get(body)
                if cluster_name := cluster.call.name if cluster else entry.get("cluster"):
                    entry["cluster"] = shared["cluster"] = cluster_name
                first = len(self._entries)
                self._add_graph(body, shared)
                if cluster:
                    self._reconcile(entry, cluster.subgraph, self._entries[first:])

    @staticmethod
    def _reconcile(call: _Entry, subgraph: Subgraph, inner: list[_Entry]) -> None:
        """Says how a cluster's function differs from the nodes that the report lists for it."""
        listed = Counter(node.name for node in submitted_nodes(subgraph.members))
        call["extra"] = True
        for entry in inner:
            if entry["op"] == kinds.ARG or "added" in entry:
                continue
            if listed[entry["name"]]:
                listed[entry["name"]] -= 1
            else:
                entry["extra"] = True
        call["dropped"] = listed.total()

    def _shown(self, graph: Graph) -> Iterator[Node]:
        opened = [self._opened[node] for node in graph.nodes if node in self._opened]
        names = {member.name for subgraph in opened for member in subgraph.members}
        # A kept member leaves a stand-in of its name outside the cluster.
        stand_ins = {node for node in graph.kept if node.name in names}
        for node in graph.nodes:
            if node in self._opened:
                yield from self._opened[node].members
            elif node not in stand_ins:
                yield node

    def _waits(self, node: Node) -> Iterator[Node]:
        if node in self._flags:
            yield from filter(effects.is_check, self._flags[node].members)
            return
        for source in node.controls:
            yield from self._awaited[source, node] if source in self._opened else (source,)

    def _entry(self, node: Node, inputs: object, waits: object, shared: _Entry) -> _Entry:
        entry: _Entry = {
            "name": node.name,
            "op": node.op,
            "inputs": inputs,
            "waits": waits,
            "specs": self._specs(node),
            **shared,
        }
        if node.device:
            entry["device"] = node.device
        if node.origin.stack:
            entry["stack"] = self._stacks.setdefault(node.origin.stack, len(self._stacks))
        if node.origin.added:
            entry["added"] = True
        if self._attributes:
            entry["attributes"] = self._attributes.position(node.attrs)
            if mark := _mark(node):
                entry["mark"] = mark
        return entry

    def _specs(self, node: Node) -> list[str]:
        """Without facts, the dtypes alone."""
        for table in self._tables:
            if (outputs := table.get(node)) is not None:
                break
        else:
            return [str(Spec(dtypes.base(dtype))) for dtype in node.dtypes]
        texts = []
        for facts in outputs:
            key = facts.dtype, facts.shape, facts.variable and facts.variable.dtype
            if key not in self._spec_texts:
                self._spec_texts[key] = str(facts.spec)
            texts.append(self._spec_texts[key])
        return texts


def _mark(node: Node) -> str:
    """The cluster that an attribute assigns it to."""
    names = (node.attr(tag) for tag in TAGS)
    return next((each.decode(errors="replace") for each in names if isinstance(each, bytes)), "")
