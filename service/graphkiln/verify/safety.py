"""Which ops may run on the user's machine. A graph may also save files, call servers or block."""

import functools
import re

from graphkiln.verify.reference_runtime.runner import is_stateful

# A stateful op runs only if its state is known to stay inside the session.
_CONTAINED = re.compile(
    r"""
    .*Variable(Op|V2|Shape)? | VarHandleOp | VarIsInitializedOp | _ReadVariablesOp
    | Resource(Apply|SparseApply|Scatter|Gather|StridedSlice|CountUpTo).*
    | DestroyResourceOp | DisableCopyOnRead | GuaranteeConst | Empty | DeepCopy
    | TensorArray.* | Stack.* | .*HashTable.* | LookupTable.* | InitializeTable.*
    | Random(Uniform|StandardNormal|Gamma|Poisson|Crop).* | RandomShuffle | Multinomial
    | .*TruncatedNormal | .*CandidateSampler | SampleDistortedBoundingBox.* | Rng.*Skip
    | Stateful(Uniform|StandardNormal|RandomBinomial).* | StatelessRandom.* | NonDeterministicInts
    | StatefulPartitionedCall | If | Case | While | XlaLaunch | _XlaCompile | _XlaRun
    | XlaHostCompute | XlaSendToHost | XlaRecvFromHost | _Xla(RecvAtHost|SendFromHost)(V2)?
    | Assert | CheckNumerics.* | Print.* | Timestamp | CudnnRNN.*
    """,
    re.VERBOSE,
)
# These are registered as stateless, but reach outside the session or wait for other calls.
_UNDECLARED = re.compile(
    r"""
    Abort | ReadFile | MatchingFiles | ImmutableConst | PyFuncStateless | .*Dataset.*
    | Debug(Identity|NanCount|NumericSummary) | Copy(Host)? | Batch | Unbatch.* | TPU.*
    """,
    re.VERBOSE,
)


@functools.cache
def objection(op: str, output_stream: bytes = b"") -> str:
    """Why the op is not to be run, or nothing. `output_stream` is PrintV2's attribute."""
    stateful = is_stateful(op)
    if stateful is None:
        return "this TensorFlow does not have it"
    if output_stream.startswith(b"file://"):
        return "it writes a file"
    if _UNDECLARED.fullmatch(op) or (stateful and not _CONTAINED.fullmatch(op)):
        return "it may use files, the network or the program that built the graph"
    return ""
