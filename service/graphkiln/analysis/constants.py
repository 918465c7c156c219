"""Which inputs of a compiled body XLA must know when it compiles.

Without a table of facts, an op needs whatever its kernel registers.
"""

import math
from collections.abc import Callable

from graphkiln.analysis import loops
from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops import registry

OVERRIDE = "_XlaCompileTimeConstantInputs"
MAX_COMPUTED_ELEMENTS = 2**22

EdgeFilter = Callable[[Tensor, Node], bool]
"""Whether a demand may pass from a node to a tensor that it reads."""


def demanded_inputs(node: Node, table: FactTable | None) -> list[int]:
    """The inputs that an ordinary op's kernel wants constant, given what is known of them."""
    demanded = registry.constant_inputs(node)
    moves_freely = registry.info(node).moves_freely
    if moves_freely and table is not None and moves_freely(node, table.inputs(node)):
        return [index for index in demanded if node.input_names[index] in ("size", "strides")]
    return demanded


def constant_args(body: Graph, table: FactTable | None = None) -> dict[Node, Node]:
    """Maps each argument that must be constant to a node that needs it to be."""
    needed_by = constant_nodes(body, table)
    return {arg: needed_by[arg] for arg in body.args if arg in needed_by}


def constant_nodes(
    graph: Graph, table: FactTable | None = None, follows: EdgeFilter | None = None
) -> dict[Node, Node]:
    """Maps each node whose value must be constant to a node that needs it to be.

    Identities and loops only hand a demand on, and are not listed.
    """
    asked: dict[Node, dict[int, Node]] = {}
    needed_by: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        asking = asked.pop(node, {})
        demands = _own_demands(node, table)
        if node.op in kinds.IDENTITIES:
            demands |= asking
        elif node.op in kinds.WHILES:
            demands |= {k: asker for k, asker in asking.items() if loops.is_invariant(node, k)}
        elif asking:
            needed_by[node] = asking[min(asking)]
            demands |= dict.fromkeys(range(len(node.inputs)), needed_by[node])
        if registry.info(node).reads_only_shapes:
            continue
        for index, asker in demands.items():
            tensor = node.inputs[index]
            if follows is None or follows(tensor, node):
                asked.setdefault(tensor.node, {})[tensor.port] = asker
    # A body that is still being built does not list its arguments among its nodes.
    return needed_by | {n: each[min(each)] for n, each in asked.items() if n.op == kinds.ARG}


def oversized_demand(body: Graph, table: FactTable) -> Node | None:
    """A node for whose sake XLA would compute a very large tensor while it compiles."""
    for node, asker in constant_nodes(body, table).items():
        computed = table.get(node, ()) if node.inputs else ()
        if any(math.prod(each.shape or ()) > MAX_COMPUTED_ELEMENTS for each in computed):
            return asker if asker in body.nodes else node
    holders = (node for node in body.nodes if node.regions)
    return next((n for n in holders if any(oversized_demand(b, table) for b in n.bodies)), None)


def _own_demands(node: Node, table: FactTable | None) -> dict[int, Node]:
    if not node.regions:
        inputs = _overridden(node) if OVERRIDE in node.attrs else demanded_inputs(node, table)
        return dict.fromkeys(inputs, node)
    demands = {}
    for body in node.bodies:
        skipped = len(node.inputs) - len(body.args)
        inner = constant_args(body, table)
        for position, arg in enumerate(body.args):
            if arg in inner and (node.op not in kinds.WHILES or loops.is_invariant(node, position)):
                demands[skipped + position] = inner[arg]
    return demands


def _overridden(node: Node) -> list[int]:
    names = node.attr(OVERRIDE)
    if not isinstance(names, tuple) or not all(isinstance(name, bytes) for name in names):
        raise InvalidInput(f"The attribute {OVERRIDE} of {node} is not a list of input names.")
    return [index for index, name in enumerate(node.input_names) if name.encode() in names]
