"""Finds the forward op of a gradient op, from the names that TensorFlow gives gradients.

`tf.gradients` writes `gradients/OP_grad/...`. A tape writes `gradient_tape/SCOPE/...`, with only
the forward op's scope.
"""

import re
from collections import defaultdict
from functools import cached_property, lru_cache

from graphkiln.ir import kinds
from graphkiln.ir.graph import Node
from graphkiln.report.op_locations import OpLocations

_SYMBOLIC = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad(?:_\d+)?(?:/|$)")
_TAPED = re.compile(r"(?:^|/)gradient_tape/(.+)")
_TRACED = re.compile(r"(?:__inference_|__forward_|__backward_)+(.*?)(?:_\d+)*")
_GRADIENT_SUFFIX = re.compile(r"(Grad|Backprop).*")
_LONGEST_NAME = 1024

_Name = tuple[str, str]
"""The `tf.function` that made a node, and the node's name in it."""


def local_name(node: Node) -> _Name:
    """A function's forward and backward halves count as one function."""
    function, name = "", node.name
    for call in node.origin.calls:
        if traced := _python_name(call.function[:_LONGEST_NAME]):
            function, name = traced, name.removeprefix(f"{call.node}/")
    return function, name[:_LONGEST_NAME]


@lru_cache(maxsize=4096)
def _python_name(function: str) -> str:
    traced = _TRACED.fullmatch(function)
    return traced[1] if traced else ""


class Gradients:
    def __init__(self, locations: OpLocations) -> None:
        self._locations = locations

    def forward(self, node: Node) -> Node:
        """The node itself, if it is no gradient or its forward op cannot be told."""
        if "gradient" not in node.name:
            return node
        function, name = local_name(node)
        symbolic, taped = _SYMBOLIC.search(name), _TAPED.search(name)
        if symbolic and (found := self._enclosing(function, symbolic[1])):
            return found
        if not taped:
            return node
        if node.op in kinds.WHILES or node.op in kinds.IFS or "/" in taped[1]:
            return self._enclosing(function, taped[1].rpartition("/")[0]) or node
        return self._unscoped.get(node, node)

    def _enclosing(self, function: str, name: str) -> Node | None:
        # A function renames a node that has the name of one of its results.
        if (function, name) not in self._named and (function, f"{name}_0") in self._named:
            return self._named[function, f"{name}_0"]
        while name and (function, name) not in self._named:
            name = name.rpartition("/")[0]
        return self._named.get((function, name))

    @cached_property
    def _forward(self) -> dict[Node, _Name]:
        return {
            node: local_name(node)
            for node in self._locations.graph_of
            if node.op not in kinds.PLUMBING
            and not node.origin.added
            and not ("gradient" in node.name and (_TAPED.search(node.name) or "_grad" in node.name))
        }

    @cached_property
    def _named(self) -> dict[_Name, Node]:
        """A scope stands for the op of its own name, or else for its last op."""
        named = {
            (function, n.rpartition("/")[0]): op for op, (function, n) in self._forward.items()
        }
        named.update((name, node) for node, name in self._forward.items())
        return {name: node for name, node in named.items() if name[1]}

    @cached_property
    def _unscoped(self) -> dict[Node, Node]:
        """Outside any scope only the type tells. A tape goes through its ops from last to first."""
        forward: dict[_Name, list[Node]] = defaultdict(list)
        for node, (function, name) in self._forward.items():
            if "/" not in name:
                forward[function, node.op].append(node)
        backward: dict[_Name, list[Node]] = defaultdict(list)
        for node in self._locations.graph_of:
            if "gradient_tape/" in node.name:
                function, name = local_name(node)
                if name.count("/") == 1:
                    backward[function, node.op].append(node)
        found: dict[Node, Node] = {}
        for (function, op), nodes in backward.items():
            forward_op = op if op == "EagerPyFunc" else _forward_type(op)
            candidates = forward.get((function, forward_op), [])
            if len(candidates) == len(nodes):
                found.update(zip(nodes, reversed(candidates), strict=True))
            elif len(candidates) == 1:
                found.update(dict.fromkeys(nodes, candidates[0]))
        return found


def _forward_type(op: str) -> str:
    """Empty for a plain op such as Mul, which any gradient may use."""
    stem = _GRADIENT_SUFFIX.sub("", op)
    return "" if stem == op else stem
