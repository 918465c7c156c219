"""The ops that give a graph its structure. What is known of the others is in `graphkiln.ops`."""

ARG = "_Arg"
COMPILE_ID = "_xla_compile_id"
CLUSTER_OUTPUT = "XlaClusterOutput"
"""How `tf.xla.experimental.compile` marks a computation's ops, and passes its results on."""
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
REF_VARIABLES = frozenset({"Variable", "VariableV2"})
IDENTITIES = frozenset({"Identity", "IdentityN"})

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})

SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
DATAFLOW_CONTROL = (
    SWITCHES | MERGES | ENTERS | EXITS | NEXT_ITERATIONS | {"LoopCond", "ControlTrigger"}
)
"""TensorFlow 1's control flow, which works by dead tensors and frames, not by functions."""

READS = frozenset(
    {
        *("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"),
        *("VarIsInitializedOp", "IsVariableInitialized", "VarHandleOp", *REF_VARIABLES),
    }
)
"""Stateful ops that change nothing."""

CHECKS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2"})

PLUMBING = (
    PLACEHOLDERS
    | REF_VARIABLES
    | IDENTITIES
    | {ARG, "_Retval", "Const", "NoOp", "VarHandleOp", "ReadVariableOp"}
)
"""Ops that do no work."""
