"""The other path of the lazy form, which TensorFlow takes only when a cluster's shapes change."""

from graphkiln import dtypes
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.node_lists import Scope, node_name, scopes_of


def never_compiling(graph_def: Message) -> Message | None:
    """A copy in which each _XlaCompile that may decline does. None if there is no such node."""
    copy, changed = type(graph_def)(), False
    copy.CopyFrom(graph_def)
    for scope in scopes_of(copy):
        for node in list(scope.nodes):
            if node.op == "_XlaCompile" and not node.attr["must_compile"].b:
                _decline(scope, node)
                changed = True
        scope.reconnect()
    return copy if changed else None


def _decline(scope: Scope, node: Message) -> None:
    in_frame = [f"^{node_name(each)}" for each in node.input[:1]]
    string = {"dtype": ("type", dtypes.STRING)}
    key = scope.add(f"{node.name}/key", "Const", in_frame, {**string, "value": ("tensor", "")})
    # Not a constant, because Grappler would then remove the compiled path.
    unset = scope.add(
        f"{node.name}/unset", "VarHandleOp", in_frame, {**string, "shape": ("shape", ())}
    )
    no = scope.add(
        f"{node.name}/no", "VarIsInitializedOp", [scope.output(unset, 0, "resource")], {}
    )
    # It keeps its inputs, so that it is dead whenever one of them is.
    inputs = [scope.output(key), scope.output(no, 0, "is_initialized"), *node.input]
    types = [
        *(dtypes.STRING, dtypes.BOOL),
        *node.attr["Tconstants"].list.type,
        *node.attr["Targs"].list.type,
        *[dtypes.RESOURCE] * node.attr["Nresources"].i,
    ]
    outputs = ("key:0", "compilation_successful:0")
    scope.replace(node, "IdentityN", inputs, {"T": ("list(type)", types)}, outputs)
