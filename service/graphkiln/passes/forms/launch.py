"""The `launch` form: each cluster is called by an XlaLaunch."""

from graphkiln.ir import attrs
from graphkiln.ir.graph import Node
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes.compiled_calls import argument_counts, compiled_calls, keep_functional
from graphkiln.passes.unit import Unit


def build_launches(unit: Unit) -> None:
    for _, call in compiled_calls(unit.graph):
        become_launch(call, *argument_counts(call), unit.importer)


def become_launch(call: Node, constants: int, resources: int, importer: Importer) -> None:
    (body,) = call.bodies
    keep_functional(body)
    types = [arg.dtypes[0] for arg in body.args]
    given = {
        "Tconstants": attrs.encode("list(type)", types[:constants]),
        "Targs": attrs.encode("list(type)", types[constants : len(types) - resources]),
        "Nresources": attrs.encode("int", resources),
        "Tresults": attrs.encode("list(type)", call.dtypes),
        "function": attrs.encode("func", call.op),
    }
    launch = importer.node(call.name, "XlaLaunch", given, call.inputs)
    launch.regions = {"function": [body]}
    call.become(launch)
