"""Reads and updates of whole variables, and the optimizers' fused steps."""

from graphkiln.ops import algebra
from graphkiln.ops.common import nothing_to_add, present_value
from graphkiln.ops.layout import any_size
from graphkiln.ops.records import COMPLEX, OTHER_NAN, REAL, UNTESTED, OpInfo, host

_UPDATE = 5

OPS = (
    OpInfo(
        "AssignAddVariableOp AssignSubVariableOp",
        COMPLEX,
        algebra=algebra.SUM,
        idle_operand=nothing_to_add,
    ),
    OpInfo("ReadVariableOp", COMPLEX, algebra=algebra.FORWARDS),
    OpInfo("AssignVariableOp", COMPLEX, idle_operand=present_value, flops=0),
    OpInfo("Assign", flops=0),
    OpInfo("VariableShape", UNTESTED, bounds=any_size, reads_only_shapes=True),
    OpInfo("AssignVariableXlaConcatND ReadVariableXlaSplitND VarIsInitializedOp", UNTESTED),
    OpInfo("ResourceApplyGradientDescent", REAL, flops=2),
    OpInfo("ApplyGradientDescent", flops=2),
    OpInfo(
        """ResourceApplyAdadelta ResourceApplyAdagrad ResourceApplyAdagradV2 ResourceApplyAdam
        ResourceApplyAddSign ResourceApplyCenteredRMSProp ResourceApplyKerasMomentum
        ResourceApplyMomentum ResourceApplyPowerSign ResourceApplyProximalAdagrad
        ResourceApplyProximalGradientDescent ResourceApplyRMSProp""",
        REAL,
        flops=_UPDATE,
    ),
    OpInfo(
        "ResourceApplyAdaMax ResourceApplyFtrl ResourceApplyFtrlV2",
        UNTESTED,
        [host(OTHER_NAN)],
        flops=_UPDATE,
    ),
    OpInfo("ResourceApplyAdagradDA", UNTESTED, flops=_UPDATE),
    OpInfo(
        """AccumulatorApplyGradient ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradDA
        ApplyAdagradV2 ApplyAdam ApplyAddSign ApplyCenteredRMSProp ApplyFtrl ApplyFtrlV2
        ApplyMomentum ApplyPowerSign ApplyProximalAdagrad ApplyProximalGradientDescent
        ApplyRMSProp ResourceAccumulatorApplyGradient ResourceApplyAdamWithAmsgrad""",
        flops=_UPDATE,
    ),
    OpInfo(
        """ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradDA
        ResourceSparseApplyAdagradV2 ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl
        ResourceSparseApplyFtrlV2 ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum
        ResourceSparseApplyProximalAdagrad ResourceSparseApplyProximalGradientDescent
        ResourceSparseApplyRMSProp SparseAccumulatorApplyGradient SparseApplyAdadelta
        SparseApplyAdagrad SparseApplyAdagradDA SparseApplyAdagradV2 SparseApplyCenteredRMSProp
        SparseApplyFtrl SparseApplyFtrlV2 SparseApplyMomentum SparseApplyProximalAdagrad
        SparseApplyProximalGradientDescent SparseApplyRMSProp""",
        flops=_UPDATE,
        sized_by_data=True,
    ),
)
