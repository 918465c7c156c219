"""Reads the compilations that version 0.2 stored, whose plans name a layout of variables."""

from collections.abc import Mapping
from typing import Any

from graphkiln.options import JAXLIB
from graphkiln_client.v1 import report_pb2

STACKED = "stacked"


def plan_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(stored)
    if "layout" in fields:
        fields["executables"] = STACKED if fields.pop("layout") == STACKED else JAXLIB
    return fields


def stacked_variant(cluster: report_pb2.Cluster) -> object:
    """What a stacked executable's key holds: each buffer's parameters, outputs and donation."""
    binding = cluster.binding
    taken, returned = (
        {slot.index: position for position, slot in enumerate(slots) if slot.kind == "variable"}
        for slots in (binding.parameters, binding.outputs)
    )
    buffers: list[object] = [
        ([position], [], False)
        for position, slot in enumerate(binding.parameters)
        if slot.kind == "argument"
    ]
    for stack in cluster.stacks:
        outputs = list(map(returned.get, stack.arguments)) if stack.updated else []
        buffers.append((list(map(taken.get, stack.arguments)), outputs, stack.donated))
    return buffers, len(binding.outputs) - len(returned)
