"""Random draws, and the ops that keep their seeds."""

import math
from collections.abc import Iterator
from dataclasses import replace

from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, Facts
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra, distributions, philox
from graphkiln.ops.common import compare
from graphkiln.ops.philox import AUTO_SELECT, PHILOX
from graphkiln.ops.records import (
    NO_TEST,
    OTHER_NUMBERS,
    REAL,
    UNTESTED,
    Check,
    Draw,
    Inputs,
    OpInfo,
    Rule,
    Stream,
    guard,
    host,
    repair,
)
from graphkiln.ops.sizes import Holds, Sizes

_FEWEST_SHARDED_CYCLES = 200_000
"""Eigen gives work to a second thread from about this estimate on."""
_MOST_COMPARISONS = 2**22
_STATE_SIZE = 3
_MOST_TRUNCATED_QUICKLY = 1024
"""A cluster draws five candidates for each, where the kernel stops at the first that passes."""


def _has(facts: Facts, shape: tuple[int, ...]) -> bool:
    return facts.proven and facts.shape == shape


def _is_algorithm(facts: Facts, *choices: int) -> bool:
    return _has(facts, ()) and any(facts.within(each, each) for each in choices)


def _has_odd_seed(node: Node, inputs: Inputs) -> bool:
    given = dict(zip(node.input_names, inputs, strict=True))
    if "seed" in given:
        return not _has(given["seed"], (2,))
    is_philox = _is_algorithm(given["alg"], PHILOX, AUTO_SELECT)
    return not (is_philox and _has(given["key"], (1,)) and _has(given["counter"], (2,)))


def _is_seeded(node: Node, inputs: Inputs) -> bool:
    return bool(node.attr("seed") or node.attr("seed2"))


def _stream_of(build: Builder, node: Node) -> Stream:
    given = dict(zip(node.input_names, node.inputs, strict=True))
    if "seed" in given:
        return philox.seeded(build, given["seed"])
    return Stream(given["key"], given["counter"])


def _drawn(draw: Draw) -> Rule:
    return repair(lambda build, node: [draw(build, node, _stream_of(build, node))], OTHER_NUMBERS)


def _check_range(build: Builder, node: Node) -> Check:
    holds = build.op("Less", *node.inputs[-2:])
    is_empty = compare(build, "Equal", distributions.sample_count(build, node), 0)
    return Check(build.op("LogicalOr", holds, is_empty), "Need minval < maxval")


def _range_is_scalar(sizes: Sizes) -> Iterator[Holds]:
    yield not sizes.of(-2) and not sizes.of(-1)


def _within_range(node: Node, inputs: Inputs, port: int) -> Bounds | None:
    low, high = inputs[-2].bounds, inputs[-1].bounds
    return low and high and (low[0], high[1] - 1)


def _categorical_sizes(inputs: Inputs) -> tuple[int, int, int] | None:
    """The rows, the classes and the samples, if they are known."""
    logits, samples = inputs[:2]
    if not logits.is_certain or not samples.value or not samples.proven or not samples.bounds:
        return None
    match logits.shape:
        case (rows, classes) if classes and samples.bounds[0] >= 0:
            return rows, classes, samples.bounds[0]
    return None


def _is_unwieldy(node: Node, inputs: Inputs) -> bool:
    """Each sample is compared with every class, where the kernel bisects."""
    sizes = _categorical_sizes(inputs)
    return sizes is None or (sizes[2] > 1 and math.prod(sizes) > _MOST_COMPARISONS)


def _is_sharded(node: Node, inputs: Inputs) -> bool:
    """By the estimate in multinomial_op.cc. Each thread starts at its own place in the stream."""
    rows, classes, samples = _categorical_sizes(inputs) or (0, 1, 0)
    cycles = 50 * (samples * math.log2(classes) + classes)
    return rows > 1 and rows * cycles >= _FEWEST_SHARDED_CYCLES


def _has_odd_state(node: Node, inputs: Inputs) -> bool:
    state, algorithm, delta = inputs
    return not (
        _has(state, (_STATE_SIZE,)) and _is_algorithm(algorithm, PHILOX) and _has(delta, ())
    )


def _draws_many(node: Node, inputs: Inputs) -> bool:
    shape = inputs[0].value
    return not shape or math.prod(shape.array.reshape(-1).tolist()) > _MOST_TRUNCATED_QUICKLY


def _key_and_counter(build: Builder, node: Node) -> list[Tensor]:
    return list(_stream_of(build, node))


_ODD_SEED = host(NO_TEST, _has_odd_seed)
_SEEDED = host("its sequence lives in TensorFlow's kernel, and XLA would draw another", _is_seeded)
_RANGE = guard(_check_range, "XLA does not raise on an empty range")
_UNWIELDY = host(NO_TEST, _is_unwieldy)


def _stateless(names: str, draw: Draw, *rules: Rule) -> OpInfo:
    rules = (_ODD_SEED, *rules, _drawn(draw))
    return OpInfo(names, REAL, rules, random=True, stateless_draw=True)


def _stateful(names: str, draw: Draw, *rules: Rule) -> OpInfo:
    return OpInfo(names, REAL, (_SEEDED, *rules), random=True, unseeded_draw=draw)


OPS = (
    _stateless("StatelessRandomUniform StatelessRandomUniformV2", distributions.uniform),
    _stateless("StatelessRandomNormal StatelessRandomNormalV2", distributions.normal),
    replace(
        _stateless(
            "StatelessTruncatedNormal StatelessTruncatedNormalV2", distributions.truncated_normal
        ),
        slower_on_cpu=_draws_many,
    ),
    _stateless("StatelessRandomUniformFullInt", distributions.full_integers),
    OpInfo(
        "StatelessRandomUniformFullIntV2",
        REAL,
        [_ODD_SEED],
        algebra=algebra.OPAQUE,
        stateless_draw=True,
    ),
    replace(
        _stateless(
            "StatelessRandomUniformInt StatelessRandomUniformIntV2", distributions.bounded_integers
        ),
        rules=(_ODD_SEED, replace(_RANGE, repair=_drawn(distributions.bounded_integers).repair)),
        shape_check=_range_is_scalar,
        bounds=_within_range,
    ),
    _stateless(
        "StatelessMultinomial",
        distributions.categorical,
        _UNWIELDY,
        host("at this size, its numbers depend on how many threads TensorFlow has", _is_sharded),
        replace(host("its GPU kernel draws by another method"), targets=("cuda",)),
    ),
    OpInfo(
        "StatelessRandomGetKeyCounter",
        REAL,
        [_ODD_SEED, repair(_key_and_counter, "XLA reads only 32 bits of each half of a seed")],
        random=True,
        algebra=algebra.OPAQUE,
        stateless_draw=True,
    ),
    OpInfo("RngReadAndSkip", REAL, [host(NO_TEST, _has_odd_state)], algebra=algebra.OPAQUE),
    _stateful("RandomUniform", distributions.uniform),
    _stateful("RandomStandardNormal", distributions.normal),
    replace(
        _stateful("TruncatedNormal", distributions.truncated_normal), slower_on_cpu=_draws_many
    ),
    replace(
        _stateful("RandomUniformInt", distributions.bounded_integers, _RANGE),
        shape_check=_range_is_scalar,
        bounds=_within_range,
    ),
    _stateful("Multinomial", distributions.categorical, _UNWIELDY),
    OpInfo(
        """ParameterizedTruncatedNormal RandomShuffle StatefulStandardNormalV2
        StatefulTruncatedNormal StatefulUniform StatefulUniformFullInt StatefulUniformInt""",
        UNTESTED,
        random=True,
    ),
    OpInfo(
        """StatelessParameterizedTruncatedNormal StatelessRandomGetAlg
        StatelessRandomGetKeyCounterAlg""",
        UNTESTED,
        random=True,
        stateless_draw=True,
    ),
    OpInfo("RngSkip StochasticCastToInt XlaRngBitGenerator", UNTESTED),
    OpInfo(
        """RandomCrop RandomGamma RandomIndexShuffle RandomPoisson RandomPoissonV2
        StatefulRandomBinomial StatefulStandardNormal""",
        random=True,
    ),
    OpInfo(
        """StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3
        StatelessRandomPoisson""",
        random=True,
        stateless_draw=True,
    ),
)
