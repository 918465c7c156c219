"""Writes the `main` that gives a program its stacked layout, as StableHLO text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

PROGRAM = "graphkiln_program"
"""The name by which the new `main` calls the program's own."""
_UNSTACK = "graphkiln_unstack"
_INDEX = "tensor<i32>"


@dataclass(frozen=True)
class Stack:
    parameters: tuple[int, ...]
    """Positions among the program's parameters, which all have one type."""
    outputs: tuple[int | None, ...] = ()
    """If the stack is returned, each row's position among the program's outputs; None keeps it."""
    donated: bool = False


@dataclass(frozen=True)
class Stacking:
    stacks: tuple[Stack, ...]
    """The new parameters. One that is no variable is a stack of one that is not returned."""
    results: int
    """How many of the program's first outputs are returned as they are."""


class _Value(NamedTuple):
    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


def stacked_main(stacking: Stacking, parameters: Sequence[str], outputs: Sequence[str]) -> str:
    """Takes the program's types, and returns a module that only declares the program."""
    stacks, inputs, to_unstack = [], {}, []
    for index, stack in enumerate(stacking.stacks):
        row_type = parameters[stack.parameters[0]]
        if len(stack.parameters) == 1:
            whole = inputs[stack.parameters[0]] = _Value(f"%stack{index}", row_type)
        else:
            whole = _Value(f"%stack{index}", _with_rows(len(stack.parameters), row_type))
            inputs |= {each: _Value(f"%in{each}", row_type) for each in stack.parameters}
            to_unstack.append((whole, [inputs[each] for each in stack.parameters]))
        stacks.append(whole)

    unstack, body = _unstacking(to_unstack) if to_unstack else ([], [])
    results = [_Value(f"%out{index}", each) for index, each in enumerate(outputs)]
    body.append(_call(PROGRAM, [inputs[each] for each in range(len(parameters))], results))
    returned = results[: stacking.results]
    declared = list(map(str, stacks))
    for index, stack in enumerate(stacking.stacks):
        rows = [
            inputs[parameter] if output is None else results[output]
            for parameter, output in zip(stack.parameters, stack.outputs, strict=False)
        ]
        if stack.donated:
            declared[index] += f" {{tf.aliasing_output = {len(returned)} : i32}}"
        if len(rows) > 1:
            returned.append(_Value(f"%new{index}", stacks[index].type))
            body += _joined(returned[-1], rows)
        else:
            returned += rows
    program = f"func.func private @{PROGRAM}({', '.join(parameters)}) -> ({', '.join(outputs)})"
    main = _function("@main", declared, body, returned)
    return "\n".join(["module {", program, *unstack, *main, "}"])


def _unstacking(stacks: Sequence[tuple[_Value, list[_Value]]]) -> tuple[list[str], list[str]]:
    """Returns a function that gives every row of these stacks, and the lines that call it.

    The row numbers are hidden from XLA, behind barriers and a call that it may not inline. It would
    otherwise fuse each slice into its readers, and compile equal kernels once for every row.
    """
    numbers = [_Value(f"%row{row}", _INDEX) for row in range(max(len(rows) for _, rows in stacks))]
    calling = []
    for index, number in enumerate(numbers):
        calling.append(f"%number{index} = stablehlo.constant dense<{index}> : {_INDEX}")
        calling.append(f"{number.name} = stablehlo.optimization_barrier %number{index} : {_INDEX}")
    zero = _Value("%zero", _INDEX)
    body = [f"{zero.name} = stablehlo.constant dense<0> : {_INDEX}"]
    for whole, rows in stacks:
        row_type = rows[0].type
        sizes = [each for each in row_type.removeprefix("tensor<").split("x") if each.isdecimal()]
        one_row = _with_rows(1, row_type)
        for row, number in zip(rows, numbers, strict=False):
            operands = [whole, number, *[zero] * len(sizes)]
            body += [
                f"{row.name}_slice = stablehlo.dynamic_slice {_names(operands)}, "
                f"sizes = [{', '.join(['1', *sizes])}] : ({_types(operands)}) -> {one_row}",
                f"{row.name} = stablehlo.reshape {row.name}_slice : ({one_row}) -> {row_type}",
            ]
    operands = [*(whole for whole, _ in stacks), *numbers]
    all_rows = [row for _, rows in stacks for row in rows]
    kept_apart = '{mhlo.frontend_attributes = {inlineable = "false"}}'
    calling.append(_call(_UNSTACK, operands, all_rows, kept_apart))
    return _function(f"private @{_UNSTACK}", list(map(str, operands)), body, all_rows), calling


def _joined(stack: _Value, rows: Sequence[_Value]) -> list[str]:
    one_row = _with_rows(1, rows[0].type)
    parts = [_Value(f"{stack.name}_{index}", one_row) for index in range(len(rows))]
    return [
        *(
            f"{part.name} = stablehlo.reshape {row.name} : ({row.type}) -> {one_row}"
            for part, row in zip(parts, rows, strict=True)
        ),
        f"{stack.name} = stablehlo.concatenate {_names(parts)}, dim = 0 "
        f": ({_types(parts)}) -> {stack.type}",
    ]


def _function(
    name: str, parameters: Sequence[str], body: Sequence[str], returned: Sequence[_Value]
) -> list[str]:
    heading = f"func.func {name}({', '.join(parameters)}) -> ({_types(returned)}) {{"
    ending = f"func.return {_names(returned)} : {_types(returned)}" if returned else "func.return"
    return [heading, *body, ending, "}"]


def _call(
    function: str, operands: Sequence[_Value], results: Sequence[_Value], attributes: str = ""
) -> str:
    assigned = f"{_names(results)} = " if results else ""
    signature = f"({_types(operands)}) -> ({_types(results)})"
    return f"{assigned}func.call @{function}({_names(operands)}) {attributes} : {signature}"


def _with_rows(count: int, row_type: str) -> str:
    return row_type.replace("tensor<", f"tensor<{count}x", 1)


def _names(values: Sequence[_Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[_Value]) -> str:
    return ", ".join(value.type for value in values)
