"""The ops whose XLA kernels the edge-value tests compare with TensorFlow's own.

Any other op stays on the host under `semantics=tensorflow`. To add one, add its cases first.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ANY_DTYPE = _names(
    """
    Add AddN AddV2 Angle AssignAddVariableOp AssignSubVariableOp AssignVariableOp BatchMatMul
    BatchMatMulV2 BatchMatMulV3 Bitcast BroadcastTo Cast Complex ComplexAbs Concat ConcatV2 Conj
    ConjugateTranspose Cos Cumsum DepthToSpace DivNoNan Einsum EnsureShape Equal Exp ExpandDims FFT
    FFT2D FFT3D Fill GatherV2 IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D Imag Log MatMul Mean
    MirrorPad MirrorPadGrad Mul Neg NotEqual OnesLike Pack Pad PadV2 PreventGradient Prod RFFT
    RFFT2D RFFT3D Rank ReadVariableOp Real Reshape Reverse ReverseV2 Roll Rsqrt ScatterNd Select
    SelectV2 Shape ShapeN Sigmoid Sign Sin Size Slice Snapshot Split SplitV Sqrt Square
    SquaredDifference Squeeze StopGradient StridedSlice StridedSliceGrad Sub Sum Tanh
    TensorStridedSliceUpdate Tile Transpose Unpack ZerosLike
    """
)

NOT_COMPLEX = _names(
    """
    Abs Acos Acosh ApproximateEqual Asin Asinh Atan Atan2 Atanh BesselI0e BesselI1e Ceil Cosh
    Digamma Div Erf Erfc Erfinv Expm1 Floor FloorDiv FloorMod Inv IsFinite IsInf IsNan Lgamma Log1p
    Maximum Minimum Mod MulNoNan NextAfter Pow RealDiv Reciprocal Rint Round Sinh Tan TruncateDiv
    TruncateMod Xdivy Xlog1py Xlogy

    BitwiseAnd BitwiseOr BitwiseXor Bucketize Greater GreaterEqual Invert LeftShift Less LessEqual
    LogicalAnd LogicalNot LogicalOr PopulationCount RightShift ToBool

    Elu EluGrad LeakyRelu LeakyReluGrad ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad RsqrtGrad Selu
    SeluGrad SigmoidGrad Softplus SoftplusGrad Softsign SoftsignGrad SqrtGrad TanhGrad

    All Any ArgMax ArgMin Cumprod L2Loss Max Min TopKV2

    AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BiasAdd BiasAddGrad BiasAddV1 Conv Conv2D
    Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput
    FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2
    FusedBatchNormV3 LogSoftmax MaxPool MaxPool3D MaxPoolGrad MaxPoolV2 Softmax
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits

    Bincount DenseBincount DynamicStitch Gather GatherNd OneHot ParallelDynamicStitch
    ReverseSequence TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub
    TensorScatterUpdate UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum

    BatchToSpace BatchToSpaceND BroadcastArgs BroadcastGradientArgs ConcatOffset DataFormatDimMap
    DataFormatVecPermute Diag DiagPart Empty LinSpace MatrixBandPart MatrixDiag MatrixDiagPart
    MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2
    MatrixSetDiagV3 Range SpaceToBatch SpaceToBatchND SpaceToDepth

    Cholesky Cross LogMatrixDeterminant MatrixDeterminant SparseMatMul

    AdjustContrastv2 AdjustSaturation FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient
    HSVToRGB ResizeBilinear ResizeNearestNeighbor

    ResourceGather ResourceScatterAdd ResourceScatterMax ResourceScatterMin ResourceScatterMul
    ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdUpdate ResourceScatterSub
    ResourceScatterUpdate ResourceStridedSliceAssign

    ResourceApplyAdadelta ResourceApplyAdagrad ResourceApplyAdagradV2 ResourceApplyAdam
    ResourceApplyAddSign ResourceApplyCenteredRMSProp ResourceApplyGradientDescent
    ResourceApplyKerasMomentum ResourceApplyMomentum ResourceApplyPowerSign
    ResourceApplyProximalAdagrad ResourceApplyProximalGradientDescent ResourceApplyRMSProp
    """
)
