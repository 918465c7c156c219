"""Checks what every pass may assume of a graph, and has to leave true."""

from collections.abc import Iterable

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds, protos
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer


class BrokenGraph(Exception):
    """Its message names the node and the rule that it breaks."""


def verify(top: Graph, importer: Importer, table: FactTable | None = None) -> None:
    """With a `table`, each node has to have its facts there too."""
    for graph in top.walk():
        present = set(graph.nodes)
        _verify_order(graph, present)
        _verify_interface(graph, present)
        for node in graph.nodes:
            _verify_types(node, importer)
            _verify_bodies(node)
    for node in top.nodes:
        if table is not None and node not in table:
            raise BrokenGraph(f"{node} has no facts, though the pass claims to keep them.")


def _verify_order(graph: Graph, present: set[Node]) -> None:
    earlier: set[Node] = set()
    names: set[str] = set()
    for node in graph.nodes:
        # An argument's name is only a wish, and the exporter makes it unique.
        if node in earlier or (node.op != kinds.ARG and node.name in names):
            raise BrokenGraph(f"{node} is not the only node of that name.")
        _verify_tensors(f"{node} reads", node.inputs, present)
        for source in node.predecessors():
            if source not in earlier:
                where = "comes after it" if source in present else "is not in its graph"
                raise BrokenGraph(f"{node} waits for {source}, which {where}.")
        earlier.add(node)
        if node.op != kinds.ARG:
            names.add(node.name)


def _verify_interface(graph: Graph, present: set[Node]) -> None:
    _verify_tensors("The graph returns", graph.results, present)
    for node in (*graph.args, *graph.kept, *graph.effects.values()):
        if node not in present:
            raise BrokenGraph(f"The graph's interface names {node}, which is not in it.")


def _verify_tensors(user: str, tensors: Iterable[Tensor], present: set[Node]) -> None:
    for source, port in tensors:
        if source not in present:
            raise BrokenGraph(f"{user} {source}, which is not in its graph.")
        if not 0 <= port < len(source.dtypes):
            raise BrokenGraph(f"{user} output {port} of {source}, which has no such output.")


def _verify_types(node: Node, importer: Importer) -> None:
    if node.op == kinds.ARG or node.op not in importer.library.registry:
        return
    # A function may leave an attribute for its caller to fill in.
    if any(protos.AttrValue.FromString(each).placeholder for each in node.attrs.values()):
        return
    try:
        wanted = importer.signature(node.op, node.attrs).input_dtypes
    except InvalidInput as error:
        raise BrokenGraph(f"{node} does not fit its op: {error}.") from None
    given = [tensor.dtype for tensor in node.inputs]
    if len(given) != len(wanted) or not all(map(_fits, given, wanted)):
        taken, needed = (", ".join(map(dtypes.name, each)) for each in (given, wanted))
        raise BrokenGraph(f"{node} is given ({taken}), and its op takes ({needed}).")


def _verify_bodies(node: Node) -> None:
    if node.op in kinds.IFS or node.op in kinds.CASES:
        passed = node.inputs[1:]
    elif node.op in kinds.WHILES or node.op in kinds.CALLS or node.op == "XlaLaunch":
        passed = node.inputs
    else:
        return
    for body in node.bodies:
        wanted = [arg.dtypes[0] for arg in body.args]
        if len(passed) != len(wanted) or not all(map(_fits, (t.dtype for t in passed), wanted)):
            raise BrokenGraph(f"The inputs of {node} are not the arguments of its function.")


def _fits(given: int, wanted: int) -> bool:
    return wanted in (given, dtypes.base(given)) or given == dtypes.UNKNOWN
