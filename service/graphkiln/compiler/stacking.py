"""Writes the `main` that gives a program its stacked layout, as StableHLO text."""

from collections.abc import Sequence
from dataclasses import dataclass

PROGRAM = "graphkiln_program"
"""The name by which the new `main` calls the program's own."""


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


def stacked_main(stacking: Stacking, parameters: Sequence[str], outputs: Sequence[str]) -> str:
    """Takes the program's types, and returns a module that only declares the program."""
    functions = [f"func.func private @{PROGRAM}({_list(parameters)}) -> ({_list(outputs)})"]
    declared, before, after, aliases = [], [], [], []
    returned = [(f"%out#{index}", outputs[index]) for index in range(stacking.results)]
    # Row numbers are hidden from XLA, which would otherwise compile a kernel for every slice.
    for row in range(max((len(stack.parameters) for stack in stacking.stacks), default=0)):
        before.append(f"%number{row} = stablehlo.constant dense<{row}> : tensor<i32>")
        before.append(f"%row{row} = stablehlo.optimization_barrier %number{row} : tensor<i32>")
    values = {}
    for index, stack in enumerate(stacking.stacks):
        name, count, row_type = (
            f"%stack{index}",
            len(stack.parameters),
            parameters[stack.parameters[0]],
        )
        stack_type = row_type if count == 1 else _with_rows(count, row_type)
        declared.append(f"{name}: {stack_type}")
        if count == 1:
            values[stack.parameters[0]] = name
        else:
            functions.append(_row_reader(f"graphkiln_row{index}", stack_type, row_type))
            for row, parameter in enumerate(stack.parameters):
                values[parameter] = f"%in{parameter}"
                before.append(
                    f"%in{parameter} = func.call @graphkiln_row{index}({name}, %row{row}) "
                    '{mhlo.frontend_attributes = {inlineable = "false"}} '
                    f": ({stack_type}, tensor<i32>) -> {row_type}"
                )
        if not stack.outputs:
            continue
        rows = [
            values[parameter] if output is None else f"%out#{output}"
            for parameter, output in zip(stack.parameters, stack.outputs, strict=True)
        ]
        if count > 1:
            after += _joined(f"%new{index}", rows, row_type)
        if stack.donated:
            aliases.append((index, len(returned)))
        returned.append((rows[0] if count == 1 else f"%new{index}", stack_type))
    call = (
        f"{f'%out:{len(outputs)} = ' if outputs else ''}func.call @{PROGRAM}"
        f"({_list([values[index] for index in range(len(parameters))])}) "
        f": ({_list(parameters)}) -> ({_list(outputs)})"
    )
    for parameter, output in aliases:
        declared[parameter] += f" {{tf.aliasing_output = {output} : i32}}"
    names, types = (_list([each[part] for each in returned]) for part in range(2))
    ending = f"func.return {names} : {types}" if returned else "func.return"
    main = [f"func.func @main({_list(declared)}) -> ({types}) {{", *before, call, *after, ending]
    return "\n".join(["module {", *functions, *main, "}", "}"])


def _row_reader(name: str, stack_type: str, row_type: str) -> str:
    sizes = [each for each in row_type.removeprefix("tensor<").split("x") if each.isdecimal()]
    one_row = _with_rows(1, row_type)
    return f"""func.func private @{name}(%stack: {stack_type}, %row: tensor<i32>) -> {row_type} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %slice = stablehlo.dynamic_slice %stack, %row{", %zero" * len(sizes)},
          sizes = [{_list(["1", *sizes])}]
          : ({stack_type}{", tensor<i32>" * (1 + len(sizes))}) -> {one_row}
      %value = stablehlo.reshape %slice : ({one_row}) -> {row_type}
      func.return %value : {row_type}
    }}"""


def _joined(name: str, rows: Sequence[str], row_type: str) -> list[str]:
    one_row = _with_rows(1, row_type)
    parts = [f"{name}_{index}" for index in range(len(rows))]
    return [
        *(
            f"{part} = stablehlo.reshape {row} : ({row_type}) -> {one_row}"
            for part, row in zip(parts, rows, strict=True)
        ),
        f"{name} = stablehlo.concatenate {_list(parts)}, dim = 0 "
        f": ({_list([one_row] * len(rows))}) -> {_with_rows(len(rows), row_type)}",
    ]


def _with_rows(count: int, row_type: str) -> str:
    return row_type.replace("tensor<", f"tensor<{count}x", 1)


def _list(items: Sequence[str]) -> str:
    return ", ".join(items)
