"""Puts the resources of branches, loops and calls last, and stops returning them, as XLA needs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphkiln import dtypes
from graphkiln.analysis import loops
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.traversal import innermost_first
from graphkiln.passes import user_marks
from graphkiln.passes.compiled_calls import COMPILED
from graphkiln.passes.prepare import expand
from graphkiln.passes.tf_compat.infer_shapes import INFERRED_SHAPES
from graphkiln.passes.unit import Unit

_INPUT_SHAPES = "_input_shapes"
_READ_ONLY = "_read_only_resource_inputs"
_SHAPE_LISTS = ("output_shapes", "_output_shapes", INFERRED_SHAPES)
_CHOOSERS = kinds.IFS | kinds.CASES


def rearrange_arguments(unit: Unit, xla_only: bool) -> None:
    if xla_only:
        _check_nothing_follows(unit)
    rearranger = _Rearranger(unit)
    for graph in innermost_first(unit.graph):
        rearranger.edit(graph)
    # Last, since a loop that lacks results can no longer be analysed.
    for body in rearranger.loop_bodies if xla_only else ():
        results = body.results
        others = [port for port, each in enumerate(results) if each.dtype != dtypes.RESOURCE]
        _reorder(body, range(len(body.args)), others)


def _check_nothing_follows(unit: Unit) -> None:
    steps = unit.options.steps()
    first = next(at for at, step in enumerate(steps) if step.arguments.get("xla_only"))
    if later := [step.name for step in steps[first + 1 :] if step.name != "launch"]:
        raise InvalidInput(
            f"The pass {later[0]} cannot follow xla-only=true, whose loops only XLA can run."
        )


class _Rearranger:
    def __init__(self, unit: Unit) -> None:
        self._importer = unit.importer
        self._taken = {*unit.importer.library, *(each.name for each in unit.graph.walk())}
        self._numbers: dict[str, Iterator[int]] = {}
        self.loop_bodies: list[Graph] = []

    def edit(self, graph: Graph) -> None:
        expand.inline_chosen(graph, self._importer, _is_inlined)
        named = {*graph.kept, *(tensor.node for tensor in graph.feeds)}
        moved: dict[Tensor, Tensor] = {}
        nodes: list[Node] = []

        def held(old: Tensor) -> Tensor:
            """For what cannot wait itself: a function's result, or a Merge."""
            new = moved.get(old, old)
            if new.node is old.node:
                return new
            builder = Builder(self._importer, None, graph, old.node, "handle")
            builder.after([old.node])
            nodes.append(builder.node("Identity", new))
            return Tensor(nodes[-1])

        for node in graph.nodes:
            if node.op in kinds.MERGES:
                node.inputs = [held(tensor) for tensor in node.inputs]
            elif moved:
                # A reader of the handle's source still has to follow the updates made through it.
                node.wait_for(t.node for t in node.inputs if moved.get(t, t).node is not t.node)
                node.inputs = [moved.get(tensor, tensor) for tensor in node.inputs]
            sources = _returned_arguments(node)
            if sources is None:
                nodes.append(node)
                continue
            if node in named:
                nodes += self._rearrange_behind_its_name(graph, node, sources)
            else:
                moved.update(zip(node.outputs, self._rearrange(node, sources), strict=True))
                nodes.append(node)
        graph.results = [held(tensor) for tensor in graph.results]
        graph.nodes = nodes
        _keep_must_compile(graph)

    def _rearrange_behind_its_name(
        self, graph: Graph, node: Node, sources: dict[int, int]
    ) -> list[Node]:
        """A session still finds each output under its old number."""
        inner = replace(node, name=graph.fresh_name(f"{node.name}/rearranged"))
        become_stand_in(node, self._rearrange(inner, sources), self._importer)
        node.controls = [inner]
        return [inner, node]

    def _rearrange(self, node: Node, sources: dict[int, int]) -> list[Tensor]:
        """Returns what now stands for each of the node's outputs."""
        fixed = int(node.op in _CHOOSERS)
        passed, count = node.inputs[fixed:], len(node.dtypes)
        order = _resources_last(passed)
        is_loop = node.op in kinds.WHILES
        ports = order if is_loop else [port for port in range(count) if port not in sources]
        for key, bodies in node.regions.items():
            for body in bodies:
                _reorder(body, order, [0] if key == "cond" else ports)
                body.name = self._fresh_function_name(body)
                _keep_must_compile(body)
        self.loop_bodies += node.regions["body"] if is_loop else ()
        self._retype(node, [*range(fixed), *(fixed + index for index in order)], ports)
        outputs = {old: Tensor(node, new) for new, old in enumerate(ports)}
        outputs |= {port: passed[index] for port, index in sources.items()}
        return [outputs[port] for port in range(count)]

    def _retype(self, node: Node, order: list[int], ports: list[int]) -> None:
        count = len(node.dtypes)
        given = {key: value for key, value in node.attrs.items() if key != "_num_original_outputs"}
        for key in given.keys() & _SHAPE_LISTS:
            shapes = protos.AttrValue.FromString(given[key]).list.shape
            listed = [shapes[port] for port in ports] if len(shapes) == count else []
            given[key] = attrs.encode("list(shape)", map(attrs.shape_from_proto, listed))
        if _READ_ONLY in given:
            read_only = set(protos.AttrValue.FromString(given[_READ_ONLY]).list.i)
            positions = [new for new, old in enumerate(order) if old in read_only]
            given[_READ_ONLY] = attrs.encode("list(int)", positions)
        node.inputs = [node.inputs[index] for index in order]
        node.dtypes = tuple(node.dtypes[port] for port in ports)
        if DIRECT_CALL in node.regions:
            node.op, node.ports, node.input_names = node.bodies[0].name, (), ()
            node.attrs = {key: value for key, value in given.items() if key[0] == "_"}
            return
        types = attrs.encode("list(type)", [arg.dtypes[0] for arg in node.bodies[0].args])
        if node.op in kinds.WHILES:
            given["T"] = types
        else:
            given |= {"Tin": types, "Tout": attrs.encode("list(type)", node.dtypes)}
        retyped = self._importer.node(node.name, node.op, given, node.inputs)
        retyped.regions = node.regions
        node.become(retyped)

    def _fresh_function_name(self, body: Graph) -> str:
        old = body.definition.signature.name if body.definition else body.name or "function"
        numbers = self._numbers.setdefault(old, itertools.count())
        name = next(each for n in numbers if (each := f"{old}_rearrange_{n}") not in self._taken)
        self._taken.add(name)
        return name


def _keep_must_compile(body: Graph) -> None:
    """A changed function is otherwise written without this mark."""
    if user_marks.function_flag(body, user_marks.MUST_COMPILE) and not body.is_as_submitted:
        body.attrs = {**body.attrs, user_marks.MUST_COMPILE: attrs.encode("bool", True)}


def _is_inlined(node: Node) -> bool:
    return node.op == "StatefulPartitionedCall" and not user_marks.compiles_whole(node)


def _resources_last(tensors: list[Tensor]) -> list[int]:
    return sorted(range(len(tensors)), key=lambda index: tensors[index].dtype == dtypes.RESOURCE)


def _returned_arguments(node: Node) -> dict[int, int] | None:
    """The argument that each resource output hands back, or None if the node is fine as it is."""
    is_call = node.op in kinds.CALLS or DIRECT_CALL in node.regions
    is_loop = node.op in kinds.WHILES
    if not node.regions or node.attr(COMPILED) or not (is_call or is_loop or node.op in _CHOOSERS):
        return None
    bodies = node.regions["body"] if is_loop else node.bodies
    positions = {arg: index for body in bodies for index, arg in enumerate(body.args)}
    sources = {}
    for port in (port for port, dtype in enumerate(node.dtypes) if dtype == dtypes.RESOURCE):
        index, *others = {positions.get(loops.unwrapped(b.results[port]).node) for b in bodies}
        if is_loop and index != port:
            raise InvalidInput(
                f"The loop {node} does not hand its resource {port} on unchanged, which XLA needs."
            )
        if others or (index is None and not is_call):
            raise InvalidInput(
                f"The branches of {node} do not all return one and the same argument as its "
                f"resource output {port}, which XLA needs."
            )
        if index is not None:
            sources[port] = index
    order = _resources_last(node.inputs)
    return sources if order != sorted(order) or (sources and not is_loop) else None


def _reorder(body: Graph, order: Sequence[int], ports: Sequence[int]) -> None:
    """Takes the arguments in `order`, and returns the results at `ports`."""
    if body.definition is not None and not body.definition.signature.attr:
        body.definition = _reordered_definition(body.definition, order, ports)
    if body.result_names is not None:
        body.result_names = [body.result_names[port] for port in ports]
    # What a result that goes has waited for must still finish before the call does.
    returned = set(ports)
    dropped = (each.node for port, each in enumerate(body.results) if port not in returned)
    effects = (*body.effects.values(), *(node for node in dropped if node.op != kinds.ARG))
    body.effects = {node.name: node for node in effects}
    body.args = [body.args[index] for index in order]
    body.results = [body.results[port] for port in ports]


def _reordered_definition(old: Message, order: Sequence[int], ports: Sequence[int]) -> Message:
    new = protos.FunctionDef(signature=old.signature, attr=old.attr)
    del new.signature.input_arg[:], new.signature.output_arg[:]
    new.signature.input_arg.extend(old.signature.input_arg[index] for index in order)
    new.signature.output_arg.extend(old.signature.output_arg[port] for port in ports)
    for position, index in enumerate(order):
        if index in old.arg_attr:
            new.arg_attr[position].CopyFrom(old.arg_attr[index])
        if index in old.resource_arg_unique_id:
            new.resource_arg_unique_id[position] = old.resource_arg_unique_id[index]
    if _INPUT_SHAPES in old.attr:
        shapes = old.attr[_INPUT_SHAPES].list.shape
        del new.attr[_INPUT_SHAPES]
        if len(shapes) == len(order):
            new.attr[_INPUT_SHAPES].list.shape.extend(shapes[index] for index in order)
    return new
