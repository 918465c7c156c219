"""Reads the signature of the StableHLO that TensorFlow prints."""

import re
from typing import NamedTuple

from graphkiln.specs import Shape
from graphkiln.tf_bridge.lowering import LoweringError

_ALIAS = re.compile(r"parameter_number = (\d+) : i64\}, output_index = array<i64(?:: (\d+))?>")
_MAIN = re.compile(r"func\.func (?:public )?@main\((.*?)\)(?: -> (.*))? \{$", re.MULTILINE)
_TENSOR = re.compile(r"tensor<((?:[0-9?]+x)*)")


class Main(NamedTuple):
    parameters: list[Shape]
    outputs: list[Shape]
    updates: list[tuple[int, int]]
    """In order, each output that is a variable's new value, with that variable's parameter."""


def read_main(text: str) -> Main:
    main = _MAIN.search(text)
    if main is None:
        # MLIR prints a module in another form if it does not verify.
        raise LoweringError("TensorFlow made a malformed program of it.")
    updates = sorted((int(output or 0), int(arg)) for arg, output in _ALIAS.findall(text))
    return Main(_shapes(main[1]), _shapes(main[2] or ""), updates)


def _shapes(types: str) -> list[Shape]:
    return [
        tuple(-1 if size == "?" else int(size) for size in sizes.split("x")[:-1])
        for sizes in _TENSOR.findall(types)
    ]
