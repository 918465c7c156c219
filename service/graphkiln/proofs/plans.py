"""Reads from a cluster's function how it has to be tested, and whether it can be."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln import dtypes
from graphkiln.ir import kinds, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.traversal import reached
from graphkiln.ops.records import OpInfo
from graphkiln.ops.registry import OPS
from graphkiln.proofs import inputs
from graphkiln.proofs.inputs import Parameter
from graphkiln.specs import Spec
from graphkiln_client.v1 import report_pb2

_TOLERANCES = {dtypes.BFLOAT16: 4e-2, dtypes.FLOAT16: 1e-2}
_USUAL_TOLERANCE = 1e-4
_GPU_TOLERANCE = 1e-2
"""TensorFloat-32 has the precision of float16."""
_SECONDS_FOR_A_LOOP = 5
"""On generated inputs it may never end."""
_COPIES_HELD = 8
_UNKNOWN = OpInfo("")


class Plan:
    def __init__(self, function: bytes, binding: report_pb2.Binding) -> None:
        functions = protos.FunctionDefLibrary.FromString(function).function
        self._main = functions[-1]
        self._nodes = [node for each in functions for node in each.node_def]
        self._binding = binding

    def obstacle(self, memory_bytes: int) -> str:
        """Why it cannot be tested, as a clause; empty if it can."""
        for op in sorted({node.op for node in self._nodes}):
            if OPS.get(op, _UNKNOWN).random:
                return f"XLA draws other numbers for its {op}"
            if OPS.get(op, _UNKNOWN).blocks:
                return f"its {op} would wait for other devices"
        slots = (Spec.parse(e.spec) for e in (*self._binding.parameters, *self._binding.outputs))
        size = sum(
            math.prod(e.shape or ()) * np.dtype(dtypes.NAMES[e.dtype]).itemsize for e in slots
        )
        if size * _COPIES_HELD > memory_bytes:
            return "its tensors are too large to test within the server's --worker-memory"
        return ""

    def as_fields(self, on_a_gpu: bool, seconds: float) -> dict[str, Any]:
        types = {value.type for node in self._nodes for value in node.attr.values()}
        tolerances = [_TOLERANCES.get(each, _USUAL_TOLERANCE) for each in types]
        has_loop = any(node.op in kinds.WHILES for node in self._nodes)
        return {
            "parameters": list(self._parameters()),
            "undefined": self._undefined(),
            "tolerance": max([_GPU_TOLERANCE if on_a_gpu else _USUAL_TOLERANCE, *tolerances]),
            "seconds": math.ceil(min(seconds, _SECONDS_FOR_A_LOOP) if has_loop else seconds),
        }

    def _parameters(self) -> Iterator[Parameter]:
        readers: dict[str, list[Message]] = defaultdict(list)
        for node in self._main.node_def:
            for source in node.input:
                readers[source.partition(":")[0]].append(node)

        def passed_on(name: str) -> Iterator[str]:
            for node in readers[name]:
                if node.op in kinds.PLUMBING or OPS.get(node.op, _UNKNOWN).reshapes:
                    yield node.name

        for slot in self._binding.parameters:
            spec, role = Spec.parse(slot.spec), inputs.DATA
            if slot.kind == "variable":
                holders = reached([self._main.signature.input_arg[slot.index].name], passed_on)
                ops = {node.op for name in holders for node in readers[name]}
                is_heavy = any(op in kinds.WHILES or OPS.get(op, _UNKNOWN).heavy for op in ops)
                role = inputs.WEIGHT if is_heavy and len(spec.shape or ()) > 1 else inputs.STATE
            yield Parameter(dtypes.NAMES[spec.dtype], spec.shape or (), role)

    def _undefined(self) -> list[int]:
        """The results that are a batch norm's scratch space."""
        forwarded = {n.name: n.input[0] for n in self._main.node_def if n.op == "Identity"}
        positions = []
        for position, result in enumerate(self._main.signature.output_arg):
            source = self._main.ret[result.name]
            while source.partition(":")[0] in forwarded:
                source = forwarded[source.partition(":")[0]]
            if ":reserve_space_" in source:
                positions.append(position)
        return positions
