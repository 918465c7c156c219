"""On the launch runtime, has clusters with large state update their variables in place.

XlaLaunch always makes a second copy of what it updates. The kind of call that `jit_compile=True`
makes does not.
"""

from typing import Any

import tensorflow as tf

from graphkiln_client._training import function_defs
from graphkiln_client._training.request import MAIN
from graphkiln_client.v1 import report_pb2


def update_in_place(functions: dict[str, Any], report: report_pb2.Report) -> None:
    large = {
        cluster.name: functions[cluster.function]
        for cluster in report.clusters
        if cluster.caller == MAIN
        and any(stack.donated for stack in cluster.stacks)
        and not _slices_by_data(functions[cluster.function])
    }
    main = functions[MAIN]
    function_defs.rename_results(main, large)
    for node in (each for each in main.node_def if each.name in large):
        marked = type(main)()
        marked.CopyFrom(large[node.name])
        marked.signature.name += "_in_place"
        marked.attr["_XlaMustCompile"].b = marked.attr["_noinline"].b = True
        functions[marked.signature.name] = marked
        node.op = "StatefulPartitionedCall"
        node.ClearField("attr")
        node.attr["f"].func.name = marked.signature.name
        function_defs.set_attrs(
            node,
            Tin=[tf.as_dtype(arg.type) for arg in marked.signature.input_arg],
            Tout=[tf.as_dtype(arg.type) for arg in marked.signature.output_arg],
            _XlaMustCompile=True,
        )


def _slices_by_data(function: Any) -> bool:
    """Such a call would take the index for a constant, and compile again for each value."""
    constants = {f"{node.name}:output:0" for node in function.node_def if node.op == "Const"}
    return any(n.op == "StridedSlice" and n.input[1] not in constants for n in function.node_def)
