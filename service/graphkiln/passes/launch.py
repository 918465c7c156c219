"""The `launch` form: each cluster is called by an XlaLaunch."""

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.graph import Node
from graphkiln.ir.importer import Importer
from graphkiln.passes.encapsulate import Subgraph


def launch(name: str, subgraph: Subgraph, importer: Importer) -> Node:
    types = [arg.dtypes[0] for arg in subgraph.body.args]
    constants, resources = len(subgraph.required_by), types.count(dtypes.RESOURCE)
    given = {
        "Tconstants": attrs.encode("list(type)", types[:constants]),
        "Targs": attrs.encode("list(type)", types[constants : len(types) - resources]),
        "Nresources": attrs.encode("int", resources),
        "Tresults": attrs.encode("list(type)", [each.dtype for each in subgraph.outputs]),
        "function": attrs.encode("func", name),
    }
    call = importer.node(name, "XlaLaunch", given, subgraph.inputs)
    call.regions = {"function": [subgraph.body]}
    return call
