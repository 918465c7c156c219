"""The other path of the lazy form. TensorFlow compiles a cluster on its first run, so that path
is otherwise taken only when shapes change."""

from graphkiln import dtypes
from graphkiln.ir.protos import Message
from graphkiln.ir.values import Value
from graphkiln.tf_bridge.scopes import node_name, scopes_of


def never_compiling(graph_def: Message) -> Message | None:
    """A copy in which each _XlaCompile that may decline does. None if there is no such node."""
    copy, changed = type(graph_def)(), False
    copy.CopyFrom(graph_def)
    for scope in scopes_of(copy):
        for node in list(scope.nodes):
            if node.op != "_XlaCompile" or node.attr["must_compile"].b:
                continue
            changed = True
            in_frame = [f"^{node_name(each)}" for each in node.input[:1]]
            answers = []
            for dtype, value in ((dtypes.STRING, ""), (dtypes.BOOL, Value(dtypes.BOOL, (), b"\0"))):
                fields = {"dtype": ("type", dtype), "value": ("tensor", value)}
                answers.append(
                    scope.output(scope.add(f"{node.name}/no", "Const", in_frame, fields))
                )
            # It keeps its inputs, so that it is dead whenever one of them is.
            types = [
                *(dtypes.STRING, dtypes.BOOL),
                *node.attr["Tconstants"].list.type,
                *node.attr["Targs"].list.type,
                *[dtypes.RESOURCE] * node.attr["Nresources"].i,
            ]
            outputs = ("key:0", "compilation_successful:0")
            inputs = [*answers, *node.input]
            scope.replace(node, "IdentityN", inputs, {"T": ("list(type)", types)}, outputs)
        scope.reconnect()
    return copy if changed else None
