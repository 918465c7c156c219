"""The catalogue's ops at other ranks, sizes and dtypes, and at shapes that TensorFlow rejects."""

import zlib

import pytest
import tensorflow as tf

from graphkiln.ops import registry
from graphkiln.ops.records import Support
from tests.edge_values import variations
from tests.edge_values.batch import Batch, fresh_arguments
from tests.edge_values.catalogue import FAMILIES
from tests.edge_values.test_ops import NO_KERNEL, differences, family_name, sorted_cases

ONE_IN = 24
"""How many of the variations are tried. Set it to 1 after changing a rule."""
LEFT_OUT = {
    "Conv": ("input", "behind"),  # TensorFlow's kernel aborts.
    "AvgPoolGrad": ("input", "along", "behind"),  # TensorFlow's kernel reads past its input.
    "Diag": ("4100", "behind"),  # The result is the square of the input.
    "AvgPool3D": ("along -1",),  # TensorFlow skips NaN only in whole vectors of channels.
    "Conv2DBackpropFilter": ("narrow", "along 3"),  # oneDNN decides the precision and the groups.
}


def first_of_each_op(family):
    found = {}
    for case in sorted_cases(family)[0]:
        arrays = [getattr(each, "value", each) for each in case.arguments()]
        is_tested = registry.OPS[case.op].support in (Support.REAL, Support.COMPLEX)
        if is_tested and any(each.size for each in arrays):
            found.setdefault(case.op, {}).setdefault(
                any(e.dtype == "float32" for e in arrays), case
            )
    return [cases[max(cases)] for cases in found.values()]


def chosen(family):
    for case in first_of_each_op(family):
        for variation in variations.of(case):
            is_left_out = any(each in variation.label for each in LEFT_OUT.get(case.op, ()))
            if not is_left_out and zlib.crc32(repr(variation).encode()) % ONE_IN == 0:
                yield variation


def raises(case):
    """None if it cannot be run or traced at all."""
    try:
        Batch([case], open_shapes=True)
        case.build(fresh_arguments(case))
    except tf.errors.NotFoundError:
        return None
    except tf.errors.OpError as error:
        return None if NO_KERNEL.search(error.message) else True
    except (TypeError, ValueError):
        return None
    try:
        Batch([case])
    except ValueError:
        return None
    return False


@pytest.mark.parametrize("family", FAMILIES, ids=family_name)
def test_variations_give_tensorflows_results_and_errors(family):
    outcomes = {case: raises(case) for case in chosen(family)}
    computed = [case for case, raised in outcomes.items() if raised is False]
    found = differences(Batch(computed), must_raise=False, may_refuse=True) if computed else []
    for case in (case for case, raised in outcomes.items() if raised):
        batch = Batch([case], open_shapes=True)
        found += [f"{case}: {line}" for line in differences(batch, must_raise=True, targets=())]
    assert not found, "\n".join(found)
