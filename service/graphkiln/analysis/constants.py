"""Which inputs of a compiled body XLA must know when it compiles."""

from graphkiln.analysis import loops, xla_ops
from graphkiln.analysis.facts import FactTable, Source
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node, Tensor


def demanded_inputs(node: Node, table: FactTable) -> list[int]:
    """The inputs of an ordinary op that have to be constant, given what is known of them."""
    demanded = xla_ops.constant_inputs(node)
    if node.op == "StridedSlice" and picks_by_index(node, table):
        return [index for index in demanded if node.input_names[index] == "strides"]
    return demanded


def picks_by_index(node: Node, table: FactTable) -> list[int]:
    """For a slice like `x[:, i]` with a computed `i`, the sizes of the dimensions that it indexes.

    XLA compiles that for any `i`. The answer is empty for every other slice.
    """
    tensor, begin, _, strides = table.inputs(node)
    if begin.source != Source.DATA or not strides.within(1, 1) or not strides.value:
        return []
    if node.attr("ellipsis_mask") or node.attr("new_axis_mask") or not tensor.is_certain:
        return []
    sizes = (tensor.shape or ())[: strides.value.array.size]
    picked, whole = node.attr("shrink_axis_mask"), node.attr("begin_mask") & node.attr("end_mask")
    if not all((picked | whole) >> axis & 1 for axis in range(len(sizes))):
        return []
    return [size for axis, size in enumerate(sizes) if picked >> axis & 1]


def constant_args(body: Graph, table: FactTable) -> dict[Node, Node]:
    """Maps each argument that must be constant to a node that needs it to be."""
    needed_by: dict[Tensor, Node] = {}
    for node in reversed(body.nodes):
        asking = {t.port: needed_by[t] for t in node.outputs if t in needed_by} if needed_by else {}
        demands = _own_demands(node, table)
        if node.op in kinds.IDENTITIES or node.op in kinds.WHILES:
            demands |= asking
        elif asking and node.op not in xla_ops.METADATA:
            demands |= dict.fromkeys(range(len(node.inputs)), next(iter(asking.values())))
        for index, asker in demands.items():
            needed_by[node.inputs[index]] = asker
    return {arg: needed_by[Tensor(arg)] for arg in body.args if Tensor(arg) in needed_by}


def _own_demands(node: Node, table: FactTable) -> dict[int, Node]:
    if not node.regions:
        return dict.fromkeys(demanded_inputs(node, table), node)
    demands = {}
    for body in node.bodies:
        skipped = len(node.inputs) - len(body.args)
        inner = constant_args(body, table)
        for position, arg in enumerate(body.args):
            if arg in inner and (node.op not in kinds.WHILES or loops.is_invariant(node, position)):
                demands[skipped + position] = inner[arg]
    return demands
