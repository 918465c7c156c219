"""The random bits that TensorFlow's kernels draw, as ops that XLA compiles to the same bits.

XLA's Philox generator is TensorFlow's. It differs in how it reads a seed, and in what it makes of
the bits.
"""

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Tensor
from graphkiln.ops.common import like, number
from graphkiln.ops.records import Stream

PHILOX, AUTO_SELECT = 1, 3
"""Values of an op's `alg`. TensorFlow's kernels select Philox."""
BLOCK_WORDS = 4
"""Each value of the counter gives a block of this many 32-bit words."""

_SEEDING_KEY = 0x02461E29_3EC8F720
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_LOW_WORD = 2**32 - 1


def seeded(build: Builder, seed: Tensor) -> Stream:
    """A stateless op makes its key and the high half of its counter from one block."""
    counter = build.op("Bitcast", build.op("Cast", seed, DstT=dtypes.INT64), type=dtypes.UINT64)
    fixed = Stream(build.const([_SEEDING_KEY], dtypes.UINT64), counter)
    block = words(build, fixed, number(build, [2]), dtypes.UINT64)
    key = build.op("Slice", block, number(build, [0]), number(build, [1]))
    return Stream(key, build.op("BitwiseAnd", block, build.const([0, 2**64 - 1], dtypes.UINT64)))


def words(build: Builder, stream: Stream, shape: Tensor, dtype: int = dtypes.UINT32) -> Tensor:
    """The stream from its start, in row-major order. A 64-bit word has its low half first."""
    algorithm = build.const(PHILOX, dtypes.INT32)
    return build.op("StatelessRandomUniformFullIntV2", shape, *stream, algorithm, dtype=dtype)


def blocks_at(build: Builder, stream: Stream, offsets: Tensor) -> Tensor:
    """The block at each uint64 offset, along a new last axis. XLA's generator cannot skip."""

    def op(name: str, left: Tensor, right: Tensor | int) -> Tensor:
        return build.op(
            name, left, right if isinstance(right, Tensor) else like(build, left, right)
        )

    def halves(wide: Tensor) -> tuple[Tensor, Tensor]:
        return op("BitwiseAnd", wide, _LOW_WORD), op("RightShift", wide, 32)

    start, high = build.node("Unpack", stream.counter, num=2).outputs
    low = op("AddV2", start, offsets)
    high = op("AddV2", high, build.op("Cast", op("Less", low, start), DstT=dtypes.UINT64))
    block, keys = [*halves(low), *halves(high)], list(halves(stream.key))
    for _ in range(_ROUNDS):
        first, second = (halves(op("Mul", block[2 * i], m)) for i, m in enumerate(_MULTIPLIERS))
        block = [
            op("BitwiseXor", op("BitwiseXor", second[1], block[1]), keys[0]),
            second[0],
            op("BitwiseXor", op("BitwiseXor", first[1], block[3]), keys[1]),
            first[0],
        ]
        pairs = zip(keys, _KEY_STEPS, strict=True)
        keys = [op("BitwiseAnd", op("AddV2", *pair), _LOW_WORD) for pair in pairs]
    narrow = [build.op("Cast", each, DstT=dtypes.UINT32) for each in block]
    return build.op("Pack", narrow, axis=-1)
