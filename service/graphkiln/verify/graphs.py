"""What running a part of a GraphDef involves.

This reads the protos as TensorFlow does, so that a fault in the service's IR cannot hide itself.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from graphkiln.errors import quoted
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde import calls
from graphkiln.ir.serde.node_lists import node_name
from graphkiln.verify.reference_runtime.sites import is_key
from graphkiln.verify.safety import objection

_REQUIRED_FEEDS = ("Placeholder", "PlaceholderV2")


def tensor_name(reference: str) -> str:
    return reference if ":" in reference else f"{reference.removeprefix('^')}:0"


@dataclass(frozen=True)
class Reach:
    nodes: list[Message]
    """The nodes of the graph that run."""
    functions: list[Message]
    feeds: list[str]

    def all_nodes(self) -> Iterator[Message]:
        yield from self.nodes
        for function in self.functions:
            yield from function.node_def

    def refusal(self, allowed: Collection[str] = ()) -> str:
        """Why this part is not to be run, or nothing."""
        functions = {function.signature.name for function in self.functions}
        for node in self.all_nodes():
            stream = node.attr["output_stream"].s if "output_stream" in node.attr else b""
            exempt = node.op in functions or node.op in allowed
            if reason := "" if exempt else objection(node.op, stream):
                return f"it needs the {node.op} op {quoted(node.name)}, and {reason}"
        return ""


class GraphIndex:
    def __init__(self, graph_def: Message) -> None:
        self.nodes = {node.name: node for node in graph_def.node}
        self._functions = calls.by_name(graph_def.library)
        self._versions = graph_def.versions

    def reach(self, roots: Iterable[str], fed: Collection[str] = ()) -> Reach:
        """What runs for some tensors (`a:0`) and nodes (`^a`), when the tensors `fed` are fed."""
        nodes: dict[str, Message] = {}
        feeds: dict[str, None] = {}
        pending = list(roots)
        while pending:
            reference = pending.pop()
            node = self.nodes.get(node_name(reference))
            if node is None or node.name in nodes:
                continue
            is_cut = tensor_name(reference) in fed and not reference.startswith("^")
            if is_cut or (node.op in _REQUIRED_FEEDS and not is_key(node)):
                feeds[tensor_name(reference)] = None
            else:
                nodes[node.name] = node
                pending += node.input
        # A node that runs for one of its outputs may still have another one fed.
        feeds |= {name: None for name in fed if node_name(name) in nodes}
        return Reach(list(nodes.values()), self._called(nodes.values()), sorted(feeds))

    def extract(self, roots: Iterable[str]) -> Message:
        """A copy of what `roots` depend on, which TensorFlow can import by itself."""
        reach = self.reach(roots)
        wanted = {node.name for node in reach.nodes} | set(map(node_name, reach.feeds))
        part = protos.GraphDef(versions=self._versions)
        part.node.extend(node for node in self.nodes.values() if node.name in wanted)
        part.library.function.extend(reach.functions)
        for node in part.node:
            if "_class" in node.attr:
                del node.attr["_class"]  # It may name a node that was left behind.
        return part

    def _called(self, callers: Iterable[Message]) -> list[Message]:
        called = calls.reachable(self._functions, calls.names_in(callers))
        return [self._functions[name] for name in sorted(called)]
