"""Plumbing, control flow, checks, tensor lists, and transfers between devices."""

from graphkiln.ops import algebra
from graphkiln.ops.layout import any_size
from graphkiln.ops.records import ARITHMETIC, UNTESTED, OpInfo

# XLA has kernels for more. These have no record, so that TensorFlow is never given them: transfers,
# custom calls, calls of a function other than as a branch or a loop, and XlaCallModule, whose
# module can hold all of those and whose source locations name files.
OPS = (
    OpInfo(
        """Case Const ControlTrigger DeviceIndex FakeParam If NoOp StatelessCase StatelessIf
        StatelessWhile While XlaOptimizationBarrier _ArrayToList _EagerConst _ListToArray""",
        UNTESTED,
    ),
    OpInfo("IdentityN PlaceholderWithDefault", UNTESTED, algebra=algebra.FORWARDS),
    OpInfo("Identity", UNTESTED, algebra=algebra.FORWARDS, evaluation=ARITHMETIC),
    OpInfo("Assert", UNTESTED, spares_variables=True, flops=0),
    OpInfo("CheckNumerics", UNTESTED, spares_variables=True),
    OpInfo("CheckNumericsV2", spares_variables=True),
    OpInfo("EmptyTensorList", UNTESTED),
    OpInfo("TensorListElementShape", UNTESTED, reads_only_shapes=True, flops=0),
    OpInfo("TensorListLength", UNTESTED, bounds=any_size, reads_only_shapes=True, flops=0),
    OpInfo(
        """StackCloseV2 StackPopV2 StackPushV2 StackV2 TensorArrayCloseV3 TensorArrayConcatV3
        TensorArrayGatherV3 TensorArrayGradV3 TensorArrayReadV3 TensorArrayScatterV3
        TensorArraySizeV3 TensorArraySplitV3 TensorArrayV3 TensorArrayWriteV3
        TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem
        TensorListPopBack TensorListReserve TensorListSplit TensorListStack""",
        UNTESTED,
        algebra=algebra.FORWARDS,
        flops=0,
    ),
    OpInfo("TensorListPushBack TensorListSetItem", UNTESTED, algebra=algebra.OVERWRITES, flops=0),
    OpInfo(
        """OptionalFromValue StackPop StackPush TensorArray TensorArrayConcat TensorArrayConcatV2
        TensorArrayGather TensorArrayGatherV2 TensorArrayGrad TensorArrayGradV2
        TensorArrayGradWithShape TensorArrayPack TensorArrayRead TensorArrayReadV2
        TensorArrayScatter TensorArrayScatterV2 TensorArraySize TensorArraySizeV2
        TensorArraySplit TensorArraySplitV2 TensorArrayUnpack TensorArrayWrite
        TensorArrayWriteV2 TensorListConcat TensorListPushBackBatch TensorListScatter
        TensorListScatterIntoExistingList TensorListScatterV2""",
        flops=0,
    ),
    OpInfo("CollectiveAssignGroupV2 CollectiveReduceV2", UNTESTED, blocks=True, is_collective=True),
    OpInfo(
        """XlaAllReduce XlaReduceScatter XlaReplicaId XlaSharding XlaSpmdFullToShardShape
        XlaSpmdShardToFullShape""",
        UNTESTED,
    ),
    OpInfo(
        """CollectiveAllToAllV2 CollectiveAllToAllV3 CollectiveBcastSend CollectiveBcastSendV2
        CollectiveGather CollectiveGatherV2 CollectiveInitializeCommunicator CollectivePermute
        CollectiveReduce CollectiveReduceScatterV2 CollectiveReduceV3 NcclAllReduce
        NcclBroadcast NcclReduce _NcclBroadcastSend _NcclReduceSend""",
        blocks=True,
        is_collective=True,
    ),
    OpInfo(
        "CollectiveBcastRecv CollectiveBcastRecvV2 _NcclBroadcastRecv _NcclReduceRecv",
        blocks=True,
        is_collective=True,
        receives=True,
    ),
    OpInfo(
        """Recv RecvTPUEmbeddingActivations XlaRecv
        XlaRecvFromHost XlaRecvTPUEmbeddingActivations XlaRecvTPUEmbeddingActivationsV2
        XlaRecvTPUEmbeddingDeduplicationData XlaRecvTPUEmbeddingDeduplicationDataV2 _HostRecv
        _Recv _XlaRecvAtHost _XlaRecvAtHostV2""",
        blocks=True,
        receives=True,
    ),
)
