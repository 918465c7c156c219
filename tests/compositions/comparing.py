"""Runs generated programs plainly, under XlaLaunch and as jaxlib executables, and compares them.

`python -m tests.compositions.comparing FIRST LAST` tries that range of seeds, on each in turn.
"""

import gc
import itertools
import logging
import sys

import numpy as np
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.compositions import rounding
from tests.compositions.executables import load_with_executables
from tests.compositions.programs import AS_OPTIMIZED, STEPS, program
from tests.support.functions import function_request, load_function

BATCH_SIZE = 20
RUNTIMES = {
    "launch": lambda rewritten: load_function(rewritten.graph, rewritten.report.function),
    "jaxlib": load_with_executables,
}
_ROUNDINGS = 24


class Trial:
    """One program that plain TensorFlow can run, and what that gives."""

    def __init__(self, seed):
        self.program = program(seed)
        self.inputs = self.program.inputs()
        tensors = list(map(tf.constant, self.inputs))
        self.traced = tf.function(self.program.__call__, autograph=False).get_concrete_function(
            *tensors
        )
        self.expected = list(map(rounding.as_array, self.traced(*tensors)))

    def fault(self, actual):
        """A line about an element that differs though no rounding would change it, if any does."""
        kinds = [[(each.dtype, each.shape) for each in one] for one in (actual, self.expected)]
        if kinds[0] != kinds[1]:
            return f"{self.program}: the results are {kinds[0]}, not {kinds[1]}"
        wrong = [_differs(*pair) for pair in zip(self.expected, actual, strict=True)]
        if not any(each.any() for each in wrong):
            return None
        spelled_out = tf.function(
            lambda *given: self.program(*given, STEPS | AS_OPTIMIZED), autograph=False
        )
        graph = spelled_out.get_concrete_function(*map(tf.constant, self.inputs)).graph
        kernels = rounding.evaluate(graph, self.inputs)
        # The optimizer also regroups sums and products, and then either order is TensorFlow's.
        wrong = _settled(wrong, self.expected, kernels)
        for seed in range(_ROUNDINGS):
            wrong = _settled(wrong, kernels, rounding.evaluate(graph, self.inputs, seed))
            if not any(each.any() for each in wrong):
                return None
        # With a gradient, the optimizer may leave the program as it was written.
        written = rounding.evaluate(self.traced.graph, self.inputs)
        is_optimized = [_differs(*pair) for pair in zip(self.expected, written, strict=True)]
        for seed in range(_ROUNDINGS):
            left = _settled(wrong, written, rounding.evaluate(self.traced.graph, self.inputs, seed))
            wrong = [
                new | (old & kept) for new, old, kept in zip(left, wrong, is_optimized, strict=True)
            ]
            if not any(each.any() for each in wrong):
                return None
        position, where = next((i, each) for i, each in enumerate(wrong) if each.any())
        seen = (self.expected[position], actual[position], *self.inputs)
        expected, got, *inputs = (each.ravel()[np.flatnonzero(where)[0]] for each in seen)
        return (
            f"{self.program}: result {position} is {got}, not {expected}, beside the inputs "
            f"{inputs[0]} and {inputs[1]}"
        )


def faults(seeds, runtimes=tuple(RUNTIMES), **options):
    """Returns how many programs TensorFlow could run, and a line for each fault."""
    trials = [each for each in map(_trial, seeds) if each]
    found = []
    for start in range(0, len(trials), BATCH_SIZE):
        found += _batch_faults(trials[start : start + BATCH_SIZE], runtimes, options)
    return len(trials), found


def _trial(seed):
    """None if an op lacks a kernel or a gradient, or if the optimizer breaks the program."""
    try:
        trial = Trial(seed)
    except (tf.errors.OpError, LookupError, TypeError):
        return None
    pairs = zip(trial.expected, trial.traced.outputs, strict=True)
    return trial if all(value.shape == traced.shape for value, traced in pairs) else None


def _batch_faults(trials, runtimes, options):
    inputs = [each for trial in trials for each in trial.inputs]
    tensors = list(map(tf.constant, inputs))

    def together(*given):
        pairs = zip(trials, given[::2], given[1::2], strict=True)
        return [each.traced(first, second) for each, first, second in pairs]

    concrete = tf.function(together, autograph=False).get_concrete_function(*tensors)
    rewritten = rewrite(*function_request(concrete, tensors, policy="all", **options))
    found = []
    for runtime in runtimes:
        flat = map(rounding.as_array, RUNTIMES[runtime](rewritten)(tensors))
        for trial in trials:
            if fault := trial.fault([next(flat) for _ in trial.expected]):
                found.append(f"{runtime}: {fault}")
    return found


def _differs(expected, actual, slack=1):
    if not (epsilon := rounding.EPSILONS.get(expected.dtype.name)):
        return np.asarray(expected != actual)
    kind = complex if expected.dtype.kind == "c" else float
    tolerance = slack * max(1e-3, 32 * epsilon)
    with np.errstate(all="ignore"):
        pair = actual.astype(kind), expected.astype(kind)
        return ~np.asarray(np.isclose(*pair, tolerance, 1e-4 * tolerance**2, equal_nan=True))


def _settled(wrong, first, second):
    triples = zip(wrong, first, second, strict=True)
    return [each & ~_differs(one, other, slack=0.5) for each, one, other in triples]


def main(first, last):
    tf.get_logger().setLevel(logging.ERROR)
    gc.freeze()  # Or each collection would scan all of TensorFlow.
    turns, tried, wrong = itertools.cycle(RUNTIMES), 0, 0
    for start in range(first, last, BATCH_SIZE):
        count, found = faults(range(start, min(start + BATCH_SIZE, last)), [next(turns)])
        tried, wrong = tried + count, wrong + len(found)
        for line in found:
            print(line, flush=True)
    print(f"{tried:,} programs, {wrong} faults")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
