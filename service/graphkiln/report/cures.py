"""What to change so that an op compiles. The first row that fits a root cause decides."""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple

from graphkiln.ir.facts import feeds_of
from graphkiln.ir.graph import Node
from graphkiln.ops import registry
from graphkiln.report.op_locations import OpLocations
from graphkiln.report.origins import is_accumulator
from graphkiln.report.source_lines import SourceLine

NOTHING = "Nothing needs changing"
"""How the cure of a harmless group begins."""


class Case(NamedTuple):
    node: Node
    witness: Node
    """The op whose reason speaks for it: itself, or for a list's maker an op on that list."""
    locations: OpLocations


class _Row(NamedTuple):
    codes: str
    """With spaces between them."""
    ops: str
    """A pattern for the whole of the op's type."""
    cure: str
    fits: Callable[[Case], bool] = lambda case: True


def _says(words: str) -> Callable[[Case], bool]:
    return lambda case: words in case.locations.host[case.witness].reason


def _lacks_feed_shapes(case: Case) -> bool:
    tensors = (*case.locations.inputs(case.witness), *case.locations.outputs(case.witness))
    return bool(feeds_of(tensors)) and not any(each.varies for each in tensors)


def _builds_a_sparse_tensor(case: Case) -> bool:
    return "dense_to_sparse" in case.node.name or "Ragged" in case.node.name


def _applies_a_sparse_gradient(case: Case) -> bool:
    paths = [PureWindowsPath(frame.file).parts for frame in case.locations.stack(case.node)]
    in_optimizer = any("optimizers" in path for path in paths)
    return in_optimizer and any(path[-2:] == ("tensorflow", "sparse.py") for path in paths)


def _needs_no_cluster(case: Case) -> bool:
    return case.node not in case.locations.behind_clusters


def _grows(case: Case) -> bool:
    return bool(case.witness.attr("resize_if_index_out_of_bounds"))


_UNCOMPILABLE = "string no_kernel dtype resource device"
_SIZED_BY_DATA = f"dynamic_shape dynamic_constant {_UNCOMPILABLE}"
_STRINGS = (
    "Do the string work before the step, in the tf.data pipeline for instance, and pass numbers in "
    "and out. At the very start or end of a step it splits nothing and can stay."
)
_MASK = (
    "Keep the full shape and mask instead of filtering: use tf.where(mask, x, 0), and divide by "
    "the mask's sum for a mean. If the caller needs only the kept rows, select them after the step."
)
_DENSE = (
    "Use dense tensors padded to a fixed size, with a mask. For an embedding bag, tf.gather the "
    "padded ids, multiply by the mask and sum."
)
_FIXED_SIZE = (
    "A size here is computed from data. Use a fixed upper bound as the size and mask the rest, as "
    "in tf.range(limit) < n or tf.sequence_mask(n, maxlen=limit), or pass the size as a Python int."
)
_FIXED_LIST = (
    "Give the TensorArray a constant size and an element_shape, index it with the counter of a "
    "loop whose limit or maximum_iterations is a constant, and stack it inside the step."
)
_FEED_SHAPES = (
    "Give every input a full shape: with --feed or --arg, or by leaving None out of the "
    "input_signature. A branch, loop or TensorArray compiles only when its shapes are known."
)
ONCE = f"{NOTHING}: it sets up, saves or restores state, which is not part of a step."

_ROWS = (
    _Row(
        "resource", r".*", "Make the variable int64, which a GPU can hold.", _says("int32 variable")
    ),
    _Row(
        _UNCOMPILABLE,
        r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints|ShardedFilename|HashTable(V2)?"
        r"|InitializeTable.*|LookupTableImport(V2)?|(Var|IsVariable)(Is)?Initialized(Op)?",
        ONCE,
    ),
    _Row(
        f"{_UNCOMPILABLE} differs",
        r"Print(V2)?|StringFormat",
        "Return the values and print them outside the step, or remove the tf.print.",
    ),
    _Row(
        _UNCOMPILABLE,
        r".*Summary.*",
        "Return the values and write the summary outside the step.",
    ),
    _Row(
        _SIZED_BY_DATA,
        r".*PyFunc.*",
        "Write the Python function with TensorFlow ops, or call it outside the step. If it has to "
        "stay, tf.ensure_shape on its result, and on its gradient in a tf.custom_gradient, lets "
        "the ops after it compile.",
    ),
    _Row(
        _UNCOMPILABLE,
        r"LookupTable.*",
        "Look the keys up before the step, in the tf.data pipeline for instance, and pass the ids "
        "in. For small integer keys, tf.gather from a dense tensor compiles.",
    ),
    _Row(
        _UNCOMPILABLE,
        r"ScanDataset|ReduceDataset",
        "The loop's body runs uncompiled, and this report does not count that work. Take Python "
        "calls, other iterators and seeded stateful draws out of it, or loop over iter(dataset).",
        lambda case: case.node in case.locations.hiding,
    ),
    _Row(
        _UNCOMPILABLE,
        r".*Dataset.*",
        "tf.data runs its function uncompiled, and this report does not count that work. To "
        "compile it, move it into the body of the loop over the dataset, or into the step.",
        lambda case: case.node in case.locations.hiding,
    ),
    _Row(
        _UNCOMPILABLE,
        r".*(Iterator|Dataset|Queue|Reader|Parse|Decode|ReadFile).*",
        f"{NOTHING}: reading input is the host's work, and it waits for no cluster.",
        _needs_no_cluster,
    ),
    _Row(
        _SIZED_BY_DATA,
        r"(?!SparseSoftmaxCross|SparseMatMul|.*Apply|StringSplit).*(Sparse|Ragged).*",
        _DENSE,
    ),
    _Row(
        "dynamic_shape",
        r".*",
        "The optimizer works on a sparse gradient, such as an embedding's. Call "
        "tf.convert_to_tensor on each gradient before applying it.",
        _applies_a_sparse_gradient,
    ),
    _Row("dynamic_shape", r".*", _DENSE, _builds_a_sparse_tensor),
    _Row(
        "no_kernel differs",
        r"ResizeBicubic.*|ResizeArea|ScaleAndTranslate.*",
        'Resize with method="bilinear" or "nearest" and no antialias, which compile but give other '
        "pixels, or resize before the step.",
    ),
    _Row(
        "no_kernel differs",
        r"Resize(Bilinear|NearestNeighbor)Grad",
        "The gradient of a resize stays on the host. To enlarge by a whole factor, use "
        "tf.broadcast_to and tf.reshape, or a transposed convolution.",
    ),
    _Row(
        _UNCOMPILABLE,
        r"(TensorArray|Stack).*V[23]",
        "This is TensorFlow 1's loop storage. Build the graph inside tf.function, or after "
        "tf.compat.v1.enable_control_flow_v2(), with a fixed number of steps.",
    ),
    _Row("dynamic_shape", r"Where|DynamicPartition", _MASK),
    _Row(
        "dynamic_shape",
        r"Unique.*",
        "Work on all the elements, repeats included, or on a table of fixed size: "
        "tf.math.unsorted_segment_sum with a constant num_segments compiles. An optimizer also "
        "calls tf.unique on a sparse gradient, unless you tf.convert_to_tensor that first.",
    ),
    _Row(
        _SIZED_BY_DATA,
        r"Segment.*",
        "Use the tf.math.unsorted_segment_ op of the same kind, with a constant num_segments.",
    ),
    _Row(
        _SIZED_BY_DATA,
        r".*NonMaxSuppression.*",
        "Return the boxes and scores, and suppress after the step; or pad the result to a fixed "
        "size and state that with tf.ensure_shape, so that the ops after it compile.",
    ),
    _Row(
        "dynamic_shape",
        r"(Stateless)?(If|Case)",
        "Make every branch return the same shapes: keep reduced axes with keepdims=True, and "
        "tf.broadcast_to or pad the smaller result.",
    ),
    _Row(
        "dynamic_shape",
        r"(Stateless)?While",
        "Keep each loop variable's shape the same in every iteration: write into a tensor or a "
        "TensorArray of the final size instead of concatenating.",
    ),
    _Row(
        "tensor_list",
        r".*",
        "Run the loop a constant number of times, with that as maximum_iterations, and hold "
        "finished values still with tf.where. A loop that stops early needs a constant "
        "maximum_iterations and semantics=xla. In a Python loop, set it with "
        "tf.autograph.experimental.set_loop_options.",
        lambda case: is_accumulator(case.node) and not _lacks_feed_shapes(case),
    ),
    _Row("dynamic_constant", r"TensorListReserve", _FIXED_LIST),
    _Row("tensor_list control_flow", r".*", _FEED_SHAPES, _lacks_feed_shapes),
    _Row(
        "tensor_list dynamic_shape",
        r".*",
        "Give the TensorArray a constant size and dynamic_size=False, give its loop a constant "
        "maximum_iterations no larger than that, and drop the unused rows after the step.",
        _grows,
    ),
    _Row(
        "control_flow",
        r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond|ControlTrigger|_SwitchN",
        "This is TensorFlow 1's control flow. Build the graph inside tf.function, or after "
        "tf.compat.v1.enable_control_flow_v2(), so that branches and loops can compile whole.",
    ),
    _Row(
        "control_flow",
        r".*",
        "Remove the function's noinline attribute, or leave it: what it calls is still clustered.",
        _says("cannot be inlined"),
    ),
    _Row(
        "guard",
        r".*",
        f"{NOTHING}: the op compiles, and this check runs ahead of its cluster to keep "
        "TensorFlow's error for a bad input. semantics=xla drops the check.",
        _needs_no_cluster,
    ),
    _Row(
        "differs",
        r"Assert|CheckNumerics(V2)?",
        "Use tf.debugging.check_numerics, or an assertion with a scalar condition, which compile "
        "in the default form. semantics=xla drops every check, as jit_compile=True does.",
    ),
    _Row(
        "differs",
        r".*",
        "Draw uniform, normal or integer numbers by tf.random.Generator or a stateless op, which "
        "compile. semantics=xla compiles this draw too, but gives other numbers for the same seed. "
        "Outside a loop or branch, a draw of a fixed shape runs ahead of the cluster and can stay.",
        lambda case: registry.info(case.node).random,
    ),
)

BY_CODE = {
    "string": _STRINGS,
    "no_kernel": "Write it with other ops, or move it to the start or the end of the step, where "
    "it splits nothing.",
    "dtype": "Cast to a type that XLA's kernel takes, such as float32 or int32.",
    "unknown_op": "Write the custom op with TensorFlow's own ops. If it has to stay, "
    "tf.ensure_shape on its results lets the ops after it compile.",
    "dynamic_shape": _FIXED_SIZE,
    "dynamic_constant": "Pass that input as a Python value or a constant, not as a tensor computed "
    "from data.",
    "differs": "Use semantics=xla if the difference does not matter to you; that is what "
    "jit_compile=True computes. Otherwise write it with other ops.",
    "guard": "The op itself compiles, but the check of its input has to run on the host. "
    "semantics=xla drops the check, and an input that is provably in range needs none.",
    "hoisted": f"{NOTHING}: it runs ahead of the cluster, so a check or a draw splits nothing.",
    "control_flow": "Give the branch or loop a scalar condition with no effects, pass each "
    "variable in once, and state the shapes in it with tf.ensure_shape.",
    "tensor_list": _FIXED_LIST,
    "reference": "Use resource variables: tf.Variable in TensorFlow 2, or "
    "tf.compat.v1.enable_resource_variables() before building the graph.",
    "resource": "Use one variable of a fixed shape here, not one that is chosen or resized at run "
    "time. Other resources, such as tables and queues, belong before the step.",
    "initializer": ONCE,
    "collective": f"{NOTHING}: TensorFlow runs it between the clusters, which each replica has.",
    "feed": f"{NOTHING}: the request feeds its result, so it runs only if that feed is left out.",
    "device": "Add the target cpu, or place the op and all of its branch or loop on one GPU.",
    "reserve_space": "Cure the host ops between the batch norm and its gradient, so that the two "
    "share a cluster.",
    "marked": "Remove the attribute, scope or marking parameter that keeps it out, unless you "
    "meant it to stay on the host.",
    "too_small": f"{NOTHING}: a call would cost more than these few ops do. policy=all compiles "
    "those that compute something.",
    "slower": f"{NOTHING}: TensorFlow's kernel is the faster one here. policy=all compiles it.",
    "invalid_shapes": "Correct the shapes that the reason quotes, in the program or in the "
    "request; as it stands, the op raises if it runs.",
    "miscompiled": "Write it with other ops or other shapes, or try another release of TensorFlow.",
    "lowering_failed": "Change what XLA's message names, or write it with other ops.",
}
"""For the root causes that no row fits."""


def cure(case: Case) -> str:
    if case.node in case.locations.initializers:
        return ONCE
    code = case.locations.host[case.node].code
    for row in _ROWS:
        if (
            code in row.codes.split()
            and re.fullmatch(row.ops, case.node.op[:100])
            and row.fits(case)
        ):
            return row.cure
    return BY_CODE[code]


def beside_hidden_work(cure: str) -> str:
    """A report that cannot see all of the work does not call any of it settled."""
    return cure.replace(NOTHING, "This can stay", 1)


def of_consequence(cause: SourceLine, its_cure: str) -> str:
    if cause.source:
        where = f"at {PureWindowsPath(cause.source.file).name}:{cause.source.line}"
    else:
        where = f"in the scope '{cause.scope}'" if cause.scope else "at the top level"
    if its_cure.startswith(NOTHING):
        return f"{NOTHING} here: these ops stay on the host with those {where}."
    return f"Cure the cause {where} first; these ops stay on the host because of it."
