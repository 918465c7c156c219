"""Tables, text, sparse tensors, input, output and Python, none of which XLA has."""

from graphkiln.ir import limits
from graphkiln.ir.graph import Node
from graphkiln.ops.records import Inputs, OpInfo
from graphkiln.specs import Shape

_SCALAR_KEYED_TABLES = ("HashTableV2", "MutableHashTableV2")


def _shape_of_keys(node: Node, inputs: Inputs, shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """A table with a scalar default holds scalars."""
    return (inputs[1].shape,) if inputs[2].shape == () else shapes


def _may_take_rows_as_keys(node: Node, inputs: Inputs) -> bool:
    """A DenseHashTable can, and a captured handle does not say what kind its table is."""
    table, keys = inputs[0].variable, inputs[1]
    is_known = node.inputs[0].node.op in _SCALAR_KEYED_TABLES or (table and table.has_scalar_keys)
    return not is_known and keys.shape != ()


def _with_row_count(node: Node, inputs: Inputs, shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    requested = inputs[0].value and inputs[0].value.array.reshape(-1)[:1].tolist()
    if not shapes[0] or shapes[0][0] >= 0 or requested != [-1]:
        return shapes
    encoding, partition, rows = node.attr("row_partition_types")[0], inputs[3], -1
    if encoding == b"FIRST_DIM_SIZE" and partition.value and partition.bounds:
        rows = max(partition.bounds[0], -1)
    elif encoding == b"ROW_SPLITS" and partition.shape and partition.shape[0] > 0:
        rows = partition.shape[0] - 1
    return ((rows, *shapes[0][1:]),)


def _checks_no_shape(node: Node, inputs: Inputs) -> bool:
    return all(each is None for each in node.attr("output_shapes"))


def _as_traced(node: Node, inputs: Inputs, shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    traced = node.attr("_output_shapes")
    if not _checks_no_shape(node, inputs) or not isinstance(traced, tuple):
        return shapes
    is_sound = all(e is None or (isinstance(e, tuple) and not limits.oversize(e)) for e in traced)
    return traced if is_sound and len(traced) == len(shapes) else shapes


def _one_row_for_each_text(inputs: Inputs, port: int) -> tuple[int, ...] | None:
    return (inputs[0].shape[0], -1) if port == 2 and inputs[0].shape else None


OPS = (
    # Without these shapes, the batch size of a model that takes text would seem to depend on data.
    OpInfo(
        "LookupTableFindV2",
        shapes=_shape_of_keys,
        guesses_shapes=_may_take_rows_as_keys,
        spares_variables=True,
        flops=0,
    ),
    OpInfo("RaggedTensorToTensor", shapes=_with_row_count, sized_by_data=True),
    OpInfo("StringSplit StringSplitV2", sizes=_one_row_for_each_text, sized_by_data=True),
    OpInfo(
        "StringToHashBucket StringToHashBucketFast StringToHashBucketStrong",
        bounds=lambda node, inputs, port: (0, node.attr("num_buckets") - 1),
    ),
    OpInfo(
        """LookupTableExport LookupTableExportV2 LookupTableFind LookupTableImport
        LookupTableImportV2 LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2
        LookupTableSize LookupTableSizeV2 Print""",
        spares_variables=True,
        flops=0,
    ),
    OpInfo(
        """PrintV2 Timestamp WriteAudioSummary WriteGraphSummary WriteHistogramSummary
        WriteImageSummary WriteRawProtoSummary WriteScalarSummary WriteSummary""",
        spares_variables=True,
    ),
    OpInfo("EagerPyFunc PyFunc PyFuncStateless", calls_python=True, sized_by_data=True),
    OpInfo("RestoreV2 SaveV2", flops=0),
    OpInfo("IteratorGetNext IteratorGetNextSync", gives_batches=True, flops=0),
    OpInfo(
        "OptionalGetValue",
        shapes=_as_traced,
        guesses_shapes=_checks_no_shape,
        gives_batches=True,
        flops=0,
    ),
    OpInfo("MultiDeviceIteratorGetNextFromShard", gives_batches=True),
    OpInfo(
        "QueueDequeueManyV2 QueueDequeueUpToV2 QueueDequeueV2",
        gives_batches=True,
        blocks=True,
        flops=0,
    ),
    OpInfo(
        """QueueDequeue QueueDequeueMany QueueDequeueUpTo QueueEnqueue QueueEnqueueMany
        QueueEnqueueManyV2 QueueEnqueueV2""",
        blocks=True,
        flops=0,
    ),
    OpInfo(
        """AccumulatorTakeGradient BarrierTakeMany ConsumeMutexLock MapPeek MapStage MapUnstage
        MapUnstageNoKey MutexLock OrderedMapPeek OrderedMapStage OrderedMapUnstage
        OrderedMapUnstageNoKey ResourceAccumulatorTakeGradient Stage StageClear StagePeek
        StageSize Unstage""",
        blocks=True,
    ),
    OpInfo("SparseAccumulatorTakeGradient", blocks=True, sized_by_data=True),
    OpInfo(
        """AddManySparseToTensorsMap AddSparseToTensorsMap CSRSparseMatrixComponents
        CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor DenseCountSparseOutput
        DenseToCSRSparseMatrix DenseToSparseSetOperation DeserializeManySparse
        DeserializeSparse RaggedBincount RaggedCountSparseOutput RaggedCross
        RaggedFillEmptyRows RaggedFillEmptyRowsGrad RaggedGather RaggedRange
        RaggedTensorFromVariant RaggedTensorToSparse RaggedTensorToVariant
        RaggedTensorToVariantGradient SerializeManySparse SerializeSparse SparseAdd
        SparseAddGrad SparseBincount SparseConcat SparseCountSparseOutput SparseCross
        SparseCrossHashed SparseCrossV2 SparseDenseCwiseAdd SparseDenseCwiseDiv
        SparseDenseCwiseMul SparseFillEmptyRows SparseFillEmptyRowsGrad SparseMatrixAdd
        SparseMatrixMatMul SparseMatrixMul SparseMatrixNNZ SparseMatrixOrderingAMD
        SparseMatrixSoftmax SparseMatrixSoftmaxGrad SparseMatrixSparseCholesky
        SparseMatrixSparseMatMul SparseMatrixTranspose SparseMatrixZeros SparseReduceMax
        SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseReorder SparseReshape
        SparseSegmentMean SparseSegmentMeanGrad SparseSegmentMeanGradV2
        SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNGrad
        SparseSegmentSqrtNGradV2 SparseSegmentSqrtNWithNumSegments SparseSegmentSum
        SparseSegmentSumGrad SparseSegmentSumGradV2 SparseSegmentSumWithNumSegments SparseSlice
        SparseSliceGrad SparseSoftmax SparseSparseMaximum SparseSparseMinimum SparseSplit
        SparseTensorDenseAdd SparseTensorDenseMatMul SparseTensorToCSRSparseMatrix
        SparseToSparseSetOperation TakeManySparseFromTensorsMap""",
        sized_by_data=True,
    ),
)
