"""Changes what a branch or a loop takes and returns."""

from collections.abc import Sequence

from graphkiln import dtypes
from graphkiln.ir import attrs, kinds
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.facts import Facts, FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer


def passed(node: Node) -> list[Tensor]:
    """What the arguments of its bodies stand for."""
    return node.inputs[1:] if node.op in kinds.IFS or node.op in kinds.CASES else node.inputs


def returning(node: Node) -> list[Graph]:
    """The bodies whose results are its outputs."""
    return list(node.regions.get("body", node.bodies))


def add_argument(body: Graph, facts: Facts, table: FactTable) -> Tensor:
    arg = Node(body.fresh_name("carried"), kinds.ARG, dtypes=(facts.dtype,))
    body.nodes = [arg, *body.nodes]
    body.args = [*body.args, arg]
    table[arg] = (facts,)
    return Tensor(arg)


def add_input(node: Node, tensor: Tensor, table: FactTable) -> dict[Graph, Tensor]:
    """Returns it as each body sees it. A loop also needs an output for it, and both `retype`."""
    node.inputs = [*node.inputs, tensor]
    facts = table.of(tensor).without_value()
    return {body: add_argument(body, facts, table) for body in node.bodies}


def add_output(node: Node, results: dict[Graph, Tensor], table: FactTable) -> Tensor:
    """Takes the result of each returning body, all of one shape."""
    for body in returning(node):
        body.results = [*body.results, results[body]]
    facts = table.of(next(iter(results.values()))).without_value()
    table[node] = (*table[node], facts)
    node.dtypes = (*node.dtypes, facts.dtype)
    return node.outputs[-1]


def keep_only(node: Node, arguments: Sequence[int], outputs: Sequence[int]) -> None:
    """By position. The caller renumbers what reads its outputs."""
    given = passed(node)
    node.inputs = [*node.inputs[: len(node.inputs) - len(given)], *(given[i] for i in arguments)]
    drop_attrs(node, "_read_only_resource_inputs", "_num_original_outputs")
    for body in returning(node):
        body.results = [body.results[each] for each in outputs]
    for body in node.bodies:
        body.args = [body.args[each] for each in arguments]
        body.prune()


def retype(node: Node, importer: Importer) -> None:
    """Has its attributes, and its functions' signatures, agree with its bodies again."""
    body, regions = returning(node)[0], node.regions
    taken = attrs.encode("list(type)", [arg.dtypes[0] for arg in body.args])
    given = attrs.encode("list(type)", [dtypes.base(each.dtype) for each in body.results])
    drop_attrs(node, "output_shapes", "_output_shapes")
    types = {"T": taken} if node.op in kinds.WHILES else {"Tin": taken, "Tout": given}
    node.become(importer.node(node.name, node.op, {**node.attrs, **types}, node.inputs))
    node.regions = regions
    for each in node.bodies:
        each.definition = None
