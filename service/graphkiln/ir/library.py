"""The functions that come with a graph."""

import re
from collections.abc import Container, Iterable, Iterator

from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.ir import attrs, protos
from graphkiln.ir.limits import MAX_NESTING
from graphkiln.ir.op_defs import OpRegistry
from graphkiln.ir.protos import Message
from graphkiln.ir.traversal import reached

# TensorFlow registers no op that is named otherwise, so any other name means a function.
_OP_NAME = re.compile(r"_*[A-Z][A-Za-z0-9>_]*")


class FunctionLibrary:
    """FunctionDefs by name. They are shared and never changed: a rewrite adds new ones."""

    def __init__(self, proto: Message, registry: OpRegistry) -> None:
        self.registry = registry
        self._gradients = list(proto.gradient)
        self._functions: dict[str, Message] = {}
        self._callees: dict[str, list[str]] = {}
        self._depths: dict[str, int] = {}
        for function in proto.function:
            name = function.signature.name
            if self._functions.setdefault(name, function) != function:
                raise InvalidInput(f"Two different functions are named {quoted(name)}.")
            if name in registry:
                raise InvalidInput(f"The function {quoted(name)} has the name of an op.")

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str) -> Message:
        if name not in self._functions:
            raise InvalidInput(
                f"The library has no function {quoted(name)}." + suggestion(name, self)
            )
        return self._functions[name]

    def add(self, function: Message) -> None:
        """For a function that a node names and nothing runs. Its name has to be free."""
        self._functions.setdefault(function.signature.name, function)

    def callees(self, name: str) -> list[str]:
        """The functions that one function names, once for each time that it does."""
        if name not in self._callees:
            self._callees[name] = self.referenced_by(self[name].node_def)
        return self._callees[name]

    def referenced_by(self, node_defs: Iterable[Message], ignore: Container[str] = ()) -> list[str]:
        names = []
        for node in node_defs:
            references = [] if node.op in self.registry else self._called_directly(node)
            if node.op not in self.registry or node.op in self.registry.take_functions:
                for key in sorted(node.attr):
                    references += [each.name for each in attrs.functions_in(node.attr[key])]
            for name in references:
                if name in ignore:
                    continue
                if name in self:
                    names.append(name)
                elif name and name not in self.registry:
                    raise InvalidInput(
                        f"Node {quoted(node.name)} calls the function {quoted(name)}, which the "
                        "library does not hold." + suggestion(name, self)
                    )
        return names

    def _called_directly(self, node: Message) -> list[str]:
        return [node.op] if node.op in self or not _OP_NAME.fullmatch(node.op) else []

    def check_calls(self, name: str, path: tuple[str, ...] = ()) -> int:
        """Refuses missing callees, recursion and deep nesting. Returns the depth below `name`."""
        if name in path:
            cycle = " -> ".join(map(quoted, (*path[path.index(name) :][:8], name)))
            raise InvalidInput(f"The function {quoted(name)} is recursive: {cycle}.")
        if name not in self._depths and len(path) < MAX_NESTING:
            below = (self.check_calls(callee, (*path, name)) for callee in self.callees(name))
            self._depths[name] = 1 + max(below, default=0)
        if len(path) + self._depths.get(name, 1) > MAX_NESTING:
            raise InvalidInput(
                f"Functions nest more than {MAX_NESTING} deep below {quoted((*path, name)[0])}."
            )
        return self._depths[name]

    def whole(self) -> Message:
        return protos.FunctionDefLibrary(
            function=self._functions.values(), gradient=self._gradients
        )

    def subset(self, names: Iterable[str]) -> Message:
        """A FunctionDefLibrary of the named functions and all that they need."""
        gradient_of = {each.function_name: each for each in self._gradients}

        def needs(name: str) -> list[str]:
            gradients = [gradient_of[name].gradient_func] if name in gradient_of else []
            return [each for each in (*self.callees(name), *gradients) if each in self]

        needed = reached((each for each in names if each in self), needs)
        return protos.FunctionDefLibrary(
            function=[self[name] for name in sorted(needed)],
            gradient=[gradient_of[name] for name in sorted(needed) if name in gradient_of],
        )
