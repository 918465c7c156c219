"""Decides whether two runs did the same thing."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from graphkiln import dtypes
from graphkiln.verify.findings import Finding, Verdict
from graphkiln.verify.reference_runtime.runner import Array, Raised

Outcome = Array | Raised | None
"""None is a node that ran and has no value, or a variable that is not initialized."""
History = Sequence[Outcome]
"""What one tensor, node or variable gave at each step."""

_TOLERANCES = {
    dtypes.FLOAT64: 1e-9,
    dtypes.COMPLEX128: 1e-9,
    dtypes.FLOAT32: 1e-4,
    dtypes.COMPLEX64: 1e-4,
    dtypes.FLOAT16: 1e-2,
    dtypes.BFLOAT16: 8e-2,
}
_SCALE_OF_ZEROS = 1e-2
# A nudge moves each input by one rounding; a compiler may round differently at every op.
_NUDGE_ALLOWANCE = 8


def tolerance_for(used_dtypes: Iterable[int]) -> float:
    """A result is as exact as the coarsest float that it was computed in."""
    return max(_TOLERANCES.get(dtype, 0.0) for dtype in (dtypes.FLOAT64, *used_dtypes))


def is_informative(outcome: Outcome) -> bool:
    """False for an error, an infinity or a NaN, which a wrong rewrite would give just as well."""
    if isinstance(outcome, np.ndarray) and _is_inexact(outcome):
        return bool(np.isfinite(outcome).all())
    return not isinstance(outcome, Raised)


def gap(expected: History, actual: History) -> float:
    """The largest relative difference; infinite if they differ in more than their numbers."""
    return max(_gap(first, second) for first, second in zip(expected, actual, strict=True))


def agreement(name: str, history: History) -> Finding:
    """What it shows that both graphs gave `history`."""
    errors = [outcome for outcome in history if isinstance(outcome, Raised)]
    if len(errors) == len(history):
        return Finding(name, Verdict.SAME_ERROR, f"{errors[0].kind}: {errors[0].message}")
    if all(isinstance(outcome, Raised) or _is_all_nan(outcome) for outcome in history):
        return Finding(name, Verdict.NOT_COMPARED, "both graphs give nothing but NaN")
    raised = f"both raise {errors[0].kind} in {len(errors)} of the steps" if errors else ""
    return Finding(name, Verdict.SAME, raised)


def as_randomness(
    name: str, originals: Sequence[History], actual: History, tolerance: float
) -> Finding | None:
    """Explains a difference, if runs of the original on equal inputs differ among themselves."""
    if all(gap(originals[0], other) <= tolerance for other in originals[1:]):
        return None
    for outcome, *seen in zip(actual, *originals, strict=True):
        shape_varies = len({_form(each) for each in seen}) > 1
        if _form(outcome, shape_varies) not in {_form(each, shape_varies) for each in seen}:
            return None
    return Finding(
        name,
        Verdict.SHAPE_ONLY,
        "the original differs from run to run, so only shape and dtype were compared",
    )


def as_rounding(name: str, expected: History, nudged: History, actual: History) -> Finding | None:
    """Explains a difference, if the last bit of the inputs moves the original about as far."""
    found, sensitivity = gap(expected, actual), gap(expected, nudged)
    if not found <= _NUDGE_ALLOWANCE * sensitivity < math.inf:
        return None
    return Finding(
        name,
        Verdict.ROUNDING,
        f"off by {found:.2g}; the last bit of the inputs moves the original by {sensitivity:.2g}",
    )


def mismatch(name: str, expected: History, actual: History, tolerance: float) -> Finding:
    step, first, second = next(
        (step, first, second)
        for step, (first, second) in enumerate(zip(expected, actual, strict=True), start=1)
        if _gap(first, second) > tolerance
    )
    if (
        isinstance(first, np.ndarray)
        and isinstance(second, np.ndarray)
        and _form(first) == _form(second)
    ):
        gaps = _element_gaps(first, second)
        worst = np.unravel_index(gaps.argmax(), gaps.shape)
        detail = (
            f"{(gaps > tolerance).sum()} of {gaps.size} elements differ; at "
            f"{[int(index) for index in worst]} the original gives {first[worst]!s:.60} and the "
            f"rewrite {second[worst]!s:.60}"
        )
    else:
        detail = f"the original {_told(first)}, and the rewrite {_told(second)}"
    return Finding(name, Verdict.MISMATCH, f"step {step}: {detail}" if expected[1:] else detail)


def _form(outcome: Outcome, ignore_shape: bool = False) -> str:
    if outcome is None:
        return "no value"
    if isinstance(outcome, Raised):
        return outcome.kind
    dtype = "string" if outcome.dtype == object else outcome.dtype.name
    return dtype if ignore_shape else f"{dtype}[{','.join(map(str, outcome.shape))}]"


def _told(outcome: Outcome) -> str:
    if isinstance(outcome, Raised):
        return f"raises {outcome.kind} ({outcome.message})"
    return f"gives {_form(outcome)}"


def _gap(expected: Outcome, actual: Outcome) -> float:
    if _form(expected) != _form(actual):
        return math.inf
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return float(_element_gaps(expected, actual).max(initial=0))
    return 0


def _element_gaps(expected: Array, actual: Array) -> Array:
    if not _is_inexact(expected):
        return np.asarray(expected != actual, float)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(wide), actual.astype(wide)
    # An element near zero is a sum of terms that cancel, so it is judged by its neighbours' size.
    # The median ignores the huge constants that masks are made of.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    scale = np.median(sizes) if sizes.size else _SCALE_OF_ZEROS
    with np.errstate(all="ignore"):
        gaps = np.abs(actual - expected) / (np.abs(expected) + scale)
    equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return np.where(equal, 0, np.where(np.isnan(gaps), math.inf, gaps))


def _is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def _is_all_nan(outcome: Outcome) -> bool:
    if isinstance(outcome, np.ndarray) and _is_inexact(outcome) and outcome.size:
        return bool(np.isnan(outcome).all())
    return False
