"""Takes out of branches and loops the optionals and tensor lists that nothing reads."""

from graphkiln import dtypes
from graphkiln.ir import kinds, ports
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.traversal import reached, sources_of


def drop_unused_variants(top: Graph, importer: Importer) -> None:
    # Dropping a reader's port can leave its maker's unused. A list, so that each graph is visited.
    while any([_drop_in(graph, importer) for graph in top.walk()]):  # noqa: C419
        pass


def _drop_in(graph: Graph, importer: Importer) -> bool:
    graph.prune()
    used = _used(graph)
    moved: dict[Tensor, Tensor] = {}
    changed = []
    for node in (e for e in graph.nodes if e.op in kinds.IFS | kinds.CASES | kinds.WHILES):
        outputs = [e.port for e in node.outputs if e.dtype != dtypes.VARIANT or e in used]
        if node.op in kinds.WHILES:
            arguments = outputs = _carried_for(node, outputs)
        else:
            read = {each for body in node.bodies for each in _used(body)}
            arguments = [
                position
                for position, tensor in enumerate(ports.passed(node))
                if tensor.dtype != dtypes.VARIANT
                or any(Tensor(body.args[position]) in read for body in node.bodies)
            ]
        if (len(arguments), len(outputs)) != (len(ports.passed(node)), len(node.dtypes)):
            moved |= {Tensor(node, old): Tensor(node, new) for new, old in enumerate(outputs)}
            changed.append((node, arguments, outputs))
    graph.rewire(moved, {})
    for node, arguments, outputs in changed:
        ports.keep_only(node, arguments, outputs)
        ports.retype(node, importer)
    return bool(changed)


def _carried_for(loop: Node, wanted: list[int]) -> list[int]:
    """The positions that those outputs, the condition and the effects depend on."""
    (cond,), (body,) = loop.regions["cond"], loop.regions["body"]
    positions = {arg: i for each in (cond, body) for i, arg in enumerate(each.args)}

    def needs(node: Node) -> list[Node]:
        return [body.results[positions[node]].node] if node in positions else sources_of(node)

    acting = (node for node in body.nodes if node.acts)
    starts = [*cond.roots(), *body.effects.values(), *acting, *(body.args[i] for i in wanted)]
    return sorted({positions[node] for node in reached(starts, needs) if node in positions})


def _used(graph: Graph) -> set[Tensor]:
    awaited = (each for node in graph.nodes for each in node.controls if each.op == kinds.ARG)
    whole = (*graph.kept, *(each.node for each in graph.feeds), *awaited)
    return {
        *graph.results,
        *(each for node in graph.nodes for each in node.inputs),
        *(each for node in whole for each in node.outputs),
    }
