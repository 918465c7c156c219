"""Turns a cluster's stacks and binding into the stacking that the compiler applies."""

from collections.abc import Sequence

from graphkiln.compiler.stacking import Stack, Stacking
from graphkiln.errors import InvalidInput
from graphkiln.specs import Spec
from graphkiln_client.v1 import report_pb2


def check_stacks(stacks: Sequence[report_pb2.Stack], specs: Sequence[Spec]) -> None:
    """Checks a client's stacks against the specs of the cluster's arguments."""
    variables = [position for position, spec in enumerate(specs) if spec.is_variable]
    if sorted(position for stack in stacks for position in stack.arguments) != variables:
        raise InvalidInput(
            "The stacks must hold each of the cluster's variables once, and no other argument."
        )
    for index, stack in enumerate(stacks):
        if len({specs[position] for position in stack.arguments}) != 1:
            raise InvalidInput(f"Stack {index} needs variables that have one dtype and shape.")
        if stack.donated and not stack.updated:
            raise InvalidInput(f"Stack {index} is donated, so it has to be updated.")


def stacking_of(binding: report_pb2.Binding, stacks: Sequence[report_pb2.Stack]) -> Stacking:
    taken, returned = _variables(binding.parameters), _variables(binding.outputs)
    found = [
        Stack((position,))
        for position, slot in enumerate(binding.parameters)
        if slot.kind == "argument"
    ]
    for index, stack in enumerate(stacks):
        outputs = tuple(returned.get(argument) for argument in stack.arguments)
        if not stack.updated and any(output is not None for output in outputs):
            raise InvalidInput(f"The cluster writes to stack {index}, so it has to be updated.")
        parameters = tuple(taken[argument] for argument in stack.arguments)
        found.append(Stack(parameters, outputs if stack.updated else (), stack.donated))
    return Stacking(tuple(found), results=len(binding.outputs) - len(returned))


def _variables(slots: Sequence[report_pb2.Slot]) -> dict[int, int]:
    return {slot.index: position for position, slot in enumerate(slots) if slot.kind == "variable"}
