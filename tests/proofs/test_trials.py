"""What counts as a miscompile, and what as rounding."""

import numpy as np
import pytest

from graphkiln.proofs.inputs import DATA, Parameter
from graphkiln.proofs.trials import Rejected, Trials

MATRIX = [Parameter("float32", (300, 300), DATA)]


def outcome(reference, executable, parameters=MATRIX):
    with np.errstate(all="ignore"):
        trials = Trials(parameters, 1e-4, lambda given: [reference(*given)])
        return trials.judge(lambda given: [executable(*given)], ["result 0"]).outcome


def with_one_wrong(x):
    wrong = x.copy()
    wrong[7, 7] += 1
    return wrong


@pytest.mark.parametrize(
    "wrong", [with_one_wrong, np.transpose, lambda x: x * np.nan, lambda x: x[:-1]]
)
def test_a_wrong_result_is_refuted(wrong):
    assert outcome(lambda x: x, wrong) == "refuted"


@pytest.mark.parametrize(
    "sensitive", [lambda x: np.floor(x * 1e4) % 2, lambda x: np.sin(x * 1e7), lambda x: x > 0.5]
)
def test_rounding_that_an_op_magnifies_is_no_miscompile(sensitive):
    assert outcome(sensitive, lambda x: sensitive(x * np.float32(1 + 3e-7))) == "proven"


def test_inputs_are_sought_that_give_finite_results():
    def total(x):
        return np.log(x).sum()

    assert outcome(total, lambda x: total(x) + 100) == "refuted"


def test_nothing_is_proven_by_results_that_are_all_nan():
    with pytest.raises(Rejected, match="no finite result"):
        outcome(lambda x: x * np.nan, lambda x: x)
