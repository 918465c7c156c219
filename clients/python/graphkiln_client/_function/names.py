"""Takes TensorFlow's serial numbers out of a trace's names.

They count all that the process has traced and computed so far. Without them, two jobs send the
same bytes for the same program.
"""

import hashlib
import re
from typing import Any

from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.function_defs import Functions

_SERIAL = re.compile(r"_\d+(?=_|$)")
_NUMBERED_ARGUMENT = re.compile(r"\d+(_\d+)*$|\d+(?=___redundant)")
_NUMBERED_CONSTANT = re.compile(r"(^|/)\d+$")
_NUMBERED_ATTRS = ("forward_function_name", "backward_function_name")


def without_serials(functions: Functions, main: str, passed: int) -> dict[str, str]:
    """Edits the functions. Returns the new name of each that `main` needs, callees first.

    The first `passed` arguments of `main` have the user's names.
    """
    renamed: dict[str, str] = {}
    needed = function_defs.called_from(functions[main], functions)
    # Such a node names its callee's results.
    has_direct_calls = any(
        n.op in functions for f in (*needed, main) for n in functions[f].node_def
    )
    for position, name in enumerate((*needed, main)):
        function = functions[name]
        _rename_inside(function, passed if name == main else 0)
        if name != main and not has_direct_calls:
            _rename_results(function)
        for attr in _NUMBERED_ATTRS:
            function.attr.pop(attr, None)
        for node in function.node_def:
            node.attr.pop("_gradient_op_type", None)
        function_defs.rename_callees(function, renamed)
        function.signature.control_output.sort()
        function.signature.name = ""
        # In a process, a name stands for its contents. The position tells equal branches apart.
        content = b"%d %b" % (position, function.SerializeToString(deterministic=True))
        number = int.from_bytes(hashlib.sha256(content).digest()[:8])
        new = main if name == main else f"{_SERIAL.sub('', name)}_{number}"
        function.signature.name = renamed[name] = new
    return renamed


def _rename_inside(function: Any, passed: int) -> None:
    new: dict[str, str] = {}
    for position, arg in list(enumerate(function.signature.input_arg))[passed:]:
        if position in function.arg_attr:
            function.arg_attr[position].attr.pop("_user_specified_name", None)
        if _NUMBERED_ARGUMENT.search(arg.name):
            new[arg.name] = arg.name = f"{_NUMBERED_ARGUMENT.sub('', arg.name)}arg{position}"
    for position, node in enumerate(function.node_def):
        if node.op == "Const" and _NUMBERED_CONSTANT.search(node.name):
            new[node.name] = node.name = f"{node.name.rstrip('0123456789')}captured{position}"
            node.ClearField("experimental_debug_info")

    def reference(text: str) -> str:
        name = text.removeprefix("^").partition(":")[0]
        return text.replace(name, new[name], 1) if name in new else text

    for node in function.node_def if new else ():
        node.input[:] = map(reference, node.input)
        if "_class" in node.attr:
            places = node.attr["_class"].list.s
            places[:] = [b"loc:@" + reference(each[5:].decode()).encode() for each in places]
    for key in list(function.ret) if new else ():
        function.ret[key] = reference(function.ret[key])


def _rename_results(function: Any) -> None:
    for position, arg in enumerate(function.signature.output_arg):
        if _NUMBERED_ARGUMENT.search(arg.name):
            source = function.ret.pop(arg.name)
            arg.name = f"{_NUMBERED_ARGUMENT.sub('', arg.name)}result{position}"
            function.ret[arg.name] = source
