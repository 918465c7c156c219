"""Gives each call, branch and loop its own copy of the functions that it runs."""

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds
from graphkiln.ir.graph import Call, Graph, Node, Origin
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.serde.importer import Importer, check_dtypes
from graphkiln.ir.traversal import all_nodes

_FUNCTION_ATTRS = {
    **dict.fromkeys(kinds.CALLS, ("f",)),
    **dict.fromkeys(kinds.IFS, ("then_branch", "else_branch")),
    **dict.fromkeys(kinds.CASES, ("branches",)),
    **dict.fromkeys(kinds.WHILES, ("cond", "body")),
}


def runs_functions(node: Node, importer: Importer) -> bool:
    return node.op in _FUNCTION_ATTRS or node.op in importer.library


def attach_bodies(graph: Graph, importer: Importer) -> None:
    """Reads the functions, at every depth, and leaves them as submitted."""
    for node in graph.nodes:
        if not node.regions and runs_functions(node, importer):
            read_regions(node, importer)
            for body in node.bodies:
                attach_bodies(body, importer)
                body.keep_as_submitted()


def attach_launched(graph: Graph, importer: Importer) -> bool:
    """Reads the function of each submitted XlaLaunch too. Returns whether there was one."""
    launches = [node for node in all_nodes(graph) if node.op == "XlaLaunch" and not node.regions]
    for node in launches:
        function = node.attr("function")
        body = _read_body(
            node, "function", function.name, attrs.from_proto(function.attr), importer
        )
        node.regions = {"function": [body]}
        attach_bodies(body, importer)
        body.keep_as_submitted()
    return bool(launches)


def read_regions(node: Node, importer: Importer) -> None:
    references: dict[str, list[tuple[str, attrs.Attrs]]] = {}
    if node.op in importer.library:
        references[DIRECT_CALL] = [(node.op, node.attrs)]
    for key in _FUNCTION_ATTRS.get(node.op, ()):
        value = node.attr(key)
        listed = value if isinstance(value, tuple) else (value,)
        references[key] = [(each.name, attrs.from_proto(each.attr)) for each in listed]
    regions: dict[str, list[Graph]] = {}
    for key, functions in references.items():
        if not functions:
            raise InvalidInput(f"Node {node} has no function in {quoted(key)}.")
        regions[key] = [_read_body(node, key, *function, importer) for function in functions]
    node.regions = regions


def _read_body(node: Node, key: str, name: str, bindings: attrs.Attrs, importer: Importer) -> Graph:
    origin = Origin((*node.origin.calls, Call(node.name, name)), node.origin.stack)
    body = importer.read_function(name, bindings, origin)
    passed = node.inputs[1:] if node.op in kinds.IFS or node.op in kinds.CASES else node.inputs
    try:
        check_dtypes(passed, tuple(arg.dtypes[0] for arg in body.args), "argument")
        if key != "cond":
            check_dtypes(body.results, node.dtypes, "result")
        elif len(body.results) != 1:
            raise InvalidInput(f"it needs 1 result and has {len(body.results)}")
    except InvalidInput as error:
        raise InvalidInput(f"Node {node} does not fit {quoted(name)}: {error}.") from None
    return body
