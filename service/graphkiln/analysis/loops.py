"""What a While loop leaves alone, and what it counts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.ir import kinds, values
from graphkiln.ir.facts import Bounds, Facts, FactTable, type_range
from graphkiln.ir.graph import Graph, Node, Tensor

_LIST_STEPS = {"TensorListPushBack": 1, "TensorListPopBack": -1}


def unwrapped(tensor: Tensor) -> Tensor:
    """Looks back through identities, and through loops that pass the tensor on unchanged."""
    while forwards(tensor):
        tensor = tensor.node.inputs[tensor.port]
    return tensor


def forwards(tensor: Tensor) -> bool:
    """Whether it is its node's input of the same position, unchanged."""
    node, port = tensor
    return node.op in kinds.IDENTITIES or (node.op in kinds.WHILES and is_invariant(node, port))


def is_invariant(loop: Node, port: int) -> bool:
    body = loop.regions["body"][0]
    return unwrapped(body.results[port]).node is body.args[port]


class Progress(NamedTuple):
    """Sharper facts for the counters and the stacks among a loop's values, by position."""

    inside: dict[int, Facts]
    after: dict[int, Facts]
    trips: Bounds | None
    """The fewest and the most iterations, where the most is proven."""


def progress(
    loop: Node, initial: Sequence[Facts], carried: Sequence[Facts], table: FactTable
) -> Progress:
    """Bounds the values that move by a fixed step. The condition's facts must be in `table`."""
    steps = _steps(loop, initial)
    trips = _trip_bounds(loop, initial, steps, table)
    found = Progress({}, {}, trips)
    if not trips:
        return found
    fewest, most = trips
    for port, step in steps.items():
        items, current = initial[port].items, carried[port]
        start = items.length if items else initial[port].bounds
        if start is None or most == 0:
            continue
        for facts, counts in ((found.inside, (0, most - 1)), (found.after, (fewest, most))):
            moved = [step * count for count in counts]
            span = start[0] + min(moved), start[1] + max(moved)
            if current.items:
                sized = current.items._replace(length=span, varies=span[0] != span[1])
                facts[port] = current._replace(items=sized)
            elif current.dtype in dtypes.INTEGERS and _fits(start, step * most, current.dtype):
                facts[port] = current._replace(bounds=span)
    return found


def _steps(loop: Node, initial: Sequence[Facts]) -> dict[int, int]:
    body = loop.regions["body"][0]
    # A `for` loop over `tf.range` takes its step as an argument.
    fixed = {
        body.args[port]: facts.value
        for port, facts in enumerate(initial)
        if facts.value and facts.proven and is_invariant(loop, port)
    }
    return {
        port: step
        for port in range(len(initial))
        if (step := _step(body, port, fixed)) and initial[port].proven
    }


def _trip_bounds(
    loop: Node, initial: Sequence[Facts], steps: dict[int, int], table: FactTable
) -> Bounds | None:
    cond = loop.regions["cond"][0]
    trips = [_trips(each, cond, initial, steps, table) for each in _conjuncts(cond.results[0])]
    if not any(trips):
        return None
    return min(each[0] if each else 0 for each in trips), min(each[1] for each in trips if each)


def _fits(start: tuple[int, int], distance: int, dtype: int) -> bool:
    lowest, highest = type_range(dtype)
    return lowest <= start[0] + distance and start[1] + distance <= highest


def _step(body: Graph, port: int, fixed: Mapping[Node, values.Value]) -> int | None:
    """How much one iteration adds to a counter, or to a list's length."""
    update, output = unwrapped(body.results[port])
    operands = [unwrapped(tensor).node for tensor in update.inputs]
    if update.op in _LIST_STEPS and output == 0 and operands[0] is body.args[port]:
        return _LIST_STEPS[update.op]
    if update.op in ("Add", "AddV2") and body.args[port] in operands:
        other = operands[operands[0] is body.args[port]]
        value = values.from_proto(other.attr("value")) if other.op == "Const" else fixed.get(other)
        if value and value.dtype in dtypes.INTEGERS and value.shape == ():
            return int(value.array)
    return None


def _conjuncts(condition: Tensor) -> Iterator[Node]:
    pending, seen = [condition], set()
    while pending:
        node = unwrapped(pending.pop()).node
        if node.op != "LogicalAnd":
            yield node
        elif node not in seen:
            seen.add(node)
            pending += node.inputs


def _trips(
    test: Node, cond: Graph, initial: Sequence[Facts], steps: dict[int, int], table: FactTable
) -> tuple[int, int] | None:
    """The fewest and the most iterations that `counter < limit` allows."""
    if test.op != "Less":
        return None
    counter, limit = unwrapped(test.inputs[0]).node, table.of(test.inputs[1])
    port = cond.args.index(counter) if counter.op == kinds.ARG else -1
    step = steps.get(port, 0)
    if step <= 0 or not limit.proven or not limit.bounds or limit.shape != ():
        return None
    start = initial[port].bounds
    if not start or initial[port].shape != () or not _fits(limit.bounds, step - 1, limit.dtype):
        return None
    distances = limit.bounds[0] - start[1], limit.bounds[1] - start[0]
    fewest, most = (max(0, -(-distance // step)) for distance in distances)
    return fewest, most
