"""Gives a request to the code that a worker would run for it."""

from graphkiln.inspection.extraction import extract_function
from graphkiln.inspection.function import inspect_function
from graphkiln.lowering import specialize
from graphkiln.rewrite import rewrite


def send(request):
    data, options = request.data, request.options
    if request.call == "specialize":
        return specialize(data, options.args, [])
    if request.call == "inspect":
        return inspect_function(data, options, stages=("tf_mlir",) if options.dump_passes else ())
    return {"rewrite": rewrite, "extract": extract_function}[request.call](data, options)
