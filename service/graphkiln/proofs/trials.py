"""Tells a miscompile from rounding, given a way to run each side. It needs only NumPy.

Rounding can flip a Relu or a tie, and a long computation magnifies it. So a difference counts only
if it is well beyond what a nudge to the inputs causes, and if it comes again on other inputs.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln.proofs import inputs
from graphkiln.proofs.inputs import Array, Parameter, Ranges
from graphkiln.proofs.outcomes import PROVEN, REFUTED, UNTESTED, Verdict

Run = Callable[[Sequence[Array]], list[Array]]

_SEEDS = 3
_NUDGES = 2
_NOISE_FACTOR = 4
_SMALLEST_SCALE = 1e-3
"""An output that is zero but for rounding is measured against this."""
_LEAST_FINITE_SHARE = 0.25
_BLOCK = 1 << 16


class Rejected(Exception):
    """TensorFlow's kernels raised."""


class Trials:
    """Making it runs TensorFlow's side, which need not wait for the executable."""

    def __init__(self, parameters: Sequence[Parameter], tolerance: float, reference: Run) -> None:
        """Raises Rejected, with a clause, if no inputs give anything to compare."""
        self._parameters = parameters
        self._tolerance = tolerance
        self._reference = reference
        self._ranges, self._inputs, self._expected = self._first_informative()

    def judge(self, executable: Run, names: Sequence[str]) -> Verdict:
        """`names` says what each output is."""
        given, expected = self._inputs, self._expected
        suspects = list(range(len(expected)))
        for seed in range(_SEEDS):
            try:
                if seed:
                    given = inputs.generate(self._parameters, self._ranges, seed)
                    expected = self._reference(given)
                suspects = self._differing(suspects, given, expected, executable(given))
            except Rejected:
                return Verdict(UNTESTED, "a difference could not be tried again on other inputs")
            if not suspects:
                return Verdict(PROVEN)
        return Verdict(REFUTED, f"its {names[suspects[0]]} differed from TensorFlow's")

    def _first_informative(self) -> tuple[Ranges, list[Array], list[Array]]:
        cause, partial = "", None
        for ranges in inputs.RANGES:
            given = inputs.generate(self._parameters, ranges, 0)
            try:
                expected = self._reference(given)
            except Rejected as error:
                cause = cause or f"TensorFlow's kernels reject the generated inputs ({error})"
                continue
            shares = [np.isfinite(each).mean() for each in expected if each.size]
            if all(share >= _LEAST_FINITE_SHARE for share in shares):
                return ranges, given, expected
            if any(shares):
                partial = partial or (ranges, given, expected)
        if partial is None:
            raise Rejected(cause or "the generated inputs give no finite result")
        return partial

    def _differing(
        self, suspects: list[int], given: list[Array], expected: list[Array], actual: list[Array]
    ) -> list[int]:
        excess = {
            each: _distance(expected[each], actual[each]) - self._allowance(expected[each])
            for each in suspects
        }
        suspects = [each for each in suspects if excess[each] > 0]
        for seed in range(_NUDGES):
            if not suspects:
                break
            other = self._reference(inputs.nudged(given, self._tolerance / 4, seed))
            noise = {each: _distance(expected[each], other[each]) for each in suspects}
            suspects = [each for each in suspects if excess[each] > _NOISE_FACTOR * noise[each]]
        return suspects

    def _allowance(self, expected: Array) -> float:
        if not inputs.is_inexact(expected.dtype):
            return 0.0
        size = _distance(expected, np.broadcast_to(expected.dtype.type(0), expected.shape))
        return self._tolerance * (size + _SMALLEST_SCALE * math.sqrt(expected.size))


def _distance(expected: Array, actual: Array) -> float:
    """Euclidean, over the elements at which TensorFlow gave a finite number."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return math.inf
    if not inputs.is_inexact(expected.dtype):
        return math.sqrt(np.count_nonzero(expected != actual))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    left, right, total = expected.reshape(-1), actual.reshape(-1), 0.0
    for start in range(0, left.size, _BLOCK):
        ours, theirs = (each[start : start + _BLOCK].astype(wide) for each in (left, right))
        with np.errstate(all="ignore"):
            total += np.square(np.abs(ours - theirs)).sum(where=np.isfinite(ours))
    return math.inf if math.isnan(total) else math.sqrt(total)
