"""From the IR back to GraphDefs and FunctionDefs."""

import hashlib
from collections.abc import Callable, Container

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, protos
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.signatures import SignatureNames

DIRECT_CALL = ""
"""The key of the region of a node whose op is the function that it calls."""

CONSTANT_ARG = "constant"

# These describe the function as it was submitted, and would make TensorFlow swap it for another
# or compile it whole.
_STALE_FUNCTION_ATTRS = (
    *("_XlaMustCompile", "_implements", "api_implements", "api_preferred_device"),
    *("forward_function_name", "backward_function_name"),
)
_DIGEST_LENGTH = 16
_UNNAMED = "cluster"


class Exporter:
    """Writes one graph. Its nested bodies become functions named after their contents.

    A canonical export replaces every name by a position and drops what does not affect results.
    """

    def __init__(self, canonical: bool = False) -> None:
        self._canonical = canonical
        self._functions: dict[str, Message] = {}
        self._submitted: dict[str, Message] = {}
        self._unchanged: set[Graph] = set()
        self.function_names: dict[Graph, str] = {}

    def graph_def(self, graph: Graph, library: FunctionLibrary, whole: bool = False) -> Message:
        """A function comes back in the library, under its own name.

        `whole` keeps the submitted functions that nothing calls.
        """
        self._submitted = {name: library[name] for name in library}
        proto = protos.GraphDef()
        if graph.definition is None:
            names = {node: node.name for node in graph.nodes}
            self._write_nodes(graph, proto.node, names, _graph_reference)
        else:
            self._add(graph, self._function_def(graph, exact=True), graph.definition.signature.name)
        for name in [each for each in self._functions if each in library]:
            if self.function_names.get(graph) != name and self._functions[name] != library[name]:
                raise _name_clash(name)
        written = [*proto.node, *(node for f in self._functions.values() for node in f.node_def)]
        called = library.referenced_by(written, self._functions)
        old = library.whole() if whole else library.subset(called)
        proto.library.function.extend(
            each for each in old.function if each.signature.name not in self._functions
        )
        proto.library.function.extend(self._functions.values())
        proto.library.gradient.extend(old.gradient)
        return proto

    def library(self, graph: Graph, constants: int) -> Message:
        """A FunctionDefLibrary of a self-contained body. Its last function is the body itself.

        The names of its first `constants` arguments say that they are constant.
        """
        self._add_body(graph, constants)
        return protos.FunctionDefLibrary(function=self._functions.values())

    def _add_body(self, graph: Graph, constants: int = 0) -> str:
        if not self._canonical and graph.is_as_submitted:
            self._unchanged.add(graph)
            name = self.function_names[graph] = graph.written_name
            return name
        function = self._function_def(graph, constants)
        if graph.name and not self._canonical:
            name = self._free_name(function, graph.name) if graph.name_may_change else graph.name
            return self._add(graph, function, name)
        original = None if self._canonical else graph.definition
        prefix = _UNNAMED if original is None else original.signature.name
        return self._add(graph, function, content_name(function, prefix))

    def _free_name(self, function: Message, wanted: str) -> str:
        function.signature.name = wanted
        holder = self._functions.get(wanted, self._submitted.get(wanted, function))
        return wanted if holder == function else content_name(function, wanted)

    def _add(self, graph: Graph, function: Message, name: str) -> str:
        function.signature.name = self.function_names[graph] = name
        if self._functions.setdefault(name, function) != function:
            raise _name_clash(name)
        return name

    def _function_def(self, graph: Graph, constants: int = 0, exact: bool = False) -> Message:
        """An `exact` one keeps the names of its control outputs too."""
        names = {
            node: canonical_name(index) if self._canonical else node.name
            for index, node in enumerate(graph.nodes)
        }
        function = protos.FunctionDef()
        original = None if self._canonical else graph.definition
        if graph.result_names is not None and not self._canonical:
            arg_names = _name_interface(graph, graph.result_names, function, names)
        elif original is not None and not original.signature.attr:
            _copy_interface(original, function)
            arg_names = [arg.name for arg in function.signature.input_arg]
        else:
            arg_names = _declare_interface(
                graph, function.signature, constants, set(names.values())
            )
        if not self._canonical:
            attrs.to_proto(graph.attrs, function.attr)
        args = dict(zip(graph.args, arg_names, strict=True))

        def reference(tensor: Tensor) -> str:
            node = tensor.node
            if DIRECT_CALL in node.regions and node.bodies[0] not in self._unchanged:
                return f"{names[node]}:{self._result_port(node.bodies[0], tensor.port)}"
            return args.get(node) or f"{names[node]}:{node.ports[tensor.port]}"

        for arg in args:
            del names[arg]
        self._write_nodes(graph, function.node_def, names, reference)
        for output, result in zip(function.signature.output_arg, graph.results, strict=True):
            function.ret[output.name] = reference(result)
        effects = {name: node for name, node in graph.effects.items() if node in names}
        if not exact:
            effects = {names[node]: node for node in effects.values()}
        returned = set()
        aliases = Graph(graph.nodes)  # its own names, so that writing changes nothing
        for name in sorted(effects):
            target = names[effects[name]]
            if target in returned:
                # A cluster stands for many effects, but Python's loader lets a node be only one.
                alias = aliases.fresh_name(f"{target}/effect")
                target = function.node_def.add(name=alias, op="NoOp", input=[f"^{target}"]).name
            function.control_ret[name] = target
            returned.add(target)
        if set(function.signature.control_output) != set(effects):
            function.signature.control_output[:] = sorted(effects)
        return function

    def _result_port(self, callee: Graph, index: int) -> str:
        """A direct call's outputs are named by its function, which is written before it is read."""
        signature = self._functions[self.function_names[callee]].signature
        return f"{signature.output_arg[index].name}:0"

    def _write_nodes(
        self,
        graph: Graph,
        node_defs: Message,
        names: dict[Node, str],
        reference: Callable[[Tensor], str],
    ) -> None:
        present = set(names.values())
        for node in graph.nodes:
            if node not in names:
                continue
            inputs = [reference(tensor) for tensor in node.inputs]
            inputs += sorted({f"^{names[each]}" for each in node.controls if each in names})
            node_def = node_defs.add(name=names[node], op=node.op, input=inputs)
            if self._canonical:
                public = {key: value for key, value in node.attrs.items() if key[0] != "_"}
                attrs.to_proto(public, node_def.attr)
            else:
                node_def.device = node.device
                attrs.to_proto(node.attrs, node_def.attr)
                if "_class" in node.attrs:
                    _drop_stale_colocations(node_def, present)
            for key, bodies in node.regions.items():
                functions = [self._add_body(body) for body in bodies]
                if key == DIRECT_CALL:
                    node_def.op = functions[0]
                    continue
                references = attrs.outer_functions(node_def.attr[key])
                for pointer, body, name in zip(references, bodies, functions, strict=True):
                    pointer.name = name
                    if self._canonical or not (body.name or body in self._unchanged):
                        pointer.ClearField("attr")


def content_name(function: Message, prefix: str = _UNNAMED) -> str:
    nameless = protos.FunctionDef()
    nameless.CopyFrom(function)
    nameless.signature.ClearField("name")
    return f"{prefix}_{hashlib.sha256(protos.serialize(nameless)).hexdigest()[:_DIGEST_LENGTH]}"


def _name_clash(name: str) -> InvalidInput:
    return InvalidInput(f"Two different functions would be named {quoted(name)}.")


def canonical_name(position: int) -> str:
    return f"kiln{position}"


def _graph_reference(tensor: Tensor) -> str:
    return tensor.name if tensor.port or ":" in tensor.node.name else tensor.node.name


def _copy_interface(original: Message, function: Message) -> None:
    function.signature.CopyFrom(original.signature)
    function.attr.MergeFrom(original.attr)
    function.arg_attr.MergeFrom(original.arg_attr)
    function.resource_arg_unique_id.MergeFrom(original.resource_arg_unique_id)
    for name in _STALE_FUNCTION_ATTRS:
        if name in function.attr:
            del function.attr[name]


def _name_interface(
    graph: Graph, results: list[str], function: Message, names: dict[Node, str]
) -> list[str]:
    """Renames, in `names`, each node whose name the signature takes."""
    signature, claimed = function.signature, SignatureNames()
    for name, result in zip(claimed.normalised(results), graph.results, strict=True):
        signature.output_arg.add(name=name, type=dtypes.base(result.dtype))
    arg_names = claimed.normalised(arg.name for arg in graph.args)
    for index, (name, arg) in enumerate(zip(arg_names, graph.args, strict=True)):
        signature.input_arg.add(name=name, type=arg.dtypes[0])
        if private := {key: value for key, value in arg.attrs.items() if key[0] == "_"}:
            attrs.to_proto(private, function.arg_attr[index].attr)
    args = set(graph.args)
    names.update({node: claimed.unique(node.name) for node in graph.nodes if node not in args})
    signature.is_stateful = any(node.stateful for node in graph.nodes)
    return arg_names


def _declare_interface(
    graph: Graph, signature: Message, constants: int, taken: Container[str]
) -> list[str]:
    def free(name: str) -> str:
        while name in taken:
            name += "_"
        return name

    for index, arg in enumerate(graph.args):
        prefix = CONSTANT_ARG if index < constants else "arg"
        signature.input_arg.add(name=free(f"{prefix}{index}"), type=arg.dtypes[0])
    for index, result in enumerate(graph.results):
        signature.output_arg.add(name=free(f"result{index}"), type=dtypes.base(result.dtype))
    signature.is_stateful = any(node.stateful for node in graph.nodes)
    return [arg.name for arg in signature.input_arg]


def _drop_stale_colocations(node_def: Message, present: Container[str]) -> None:
    """TensorFlow refuses a graph that colocates a node with one that is not there."""
    groups = node_def.attr["_class"].list.s
    groups[:] = [group for group in groups if attrs.colocation_leader(group) in present]
    if not groups:
        del node_def.attr["_class"]
