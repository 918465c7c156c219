"""A bad index, in a cluster made for a GPU, does what TensorFlow's GPU kernels say that it does.

The clusters run on the CPU here, so the expected values are written out.
"""

import numpy as np
import pytest

from tests.edge_values.batch import Batch
from tests.edge_values.case import Case, Variable, f32, i64, ints, nan, noise, spiked

GPU = ("cuda:sm_90",)
TABLE = spiked(noise(4, 3), nan)
IDS = ints([-1, 2, 4])
UPDATES = noise(3, 3)


def with_row(table, row):
    """The table after the one update whose index is good."""
    changed = table.copy()
    changed[2] = row
    return changed


def expectations():
    zeros, old, new = np.zeros_like(TABLE), TABLE[2], UPDATES[1]
    gathered = np.stack([zeros[0], old, zeros[0]])
    yield Case("Gather", "", TABLE, IDS), [gathered]
    yield Case("GatherV2", "", TABLE, IDS[None], -2), [gathered[None]]
    yield Case("GatherV2", "", TABLE.T.copy(), IDS, 1), [gathered.T]
    yield Case("GatherV2", "", TABLE.T.copy(), ints([-1, 2, 2**32], i64), -1), [gathered.T]
    yield Case("GatherNd", "", TABLE, IDS[:, None]), [gathered]
    yield Case("GatherNd", "", TABLE, ints([[0, 3], [2, 1]])), [np.float32([0, old[1]])]
    yield Case("ResourceGather", "", Variable(TABLE), IDS, dtype=f32), [gathered, TABLE]
    yield Case("ScatterNd", "", IDS[:, None], UPDATES, [4, 3]), [with_row(zeros, new)]
    yield Case("UnsortedSegmentSum", "", UPDATES, IDS, 4), [with_row(zeros, new)]
    yield Case("UnsortedSegmentProd", "", UPDATES, IDS, 4), [with_row(zeros + 1, new)]
    yield (
        Case("ResourceScatterMul", "", Variable(TABLE), IDS, UPDATES),
        [with_row(TABLE, old * new)],
    )
    for kind, row in {"Add": old + new, "Sub": old - new, "Update": new}.items():
        expected = [with_row(TABLE, row)]
        yield Case(f"TensorScatter{kind}", "", TABLE, IDS[:, None], UPDATES), expected
        yield Case(f"ResourceScatter{kind}", "", Variable(TABLE), IDS, UPDATES), expected
        yield Case(f"ResourceScatterNd{kind}", "", Variable(TABLE), IDS[:, None], UPDATES), expected
    loss, gradient = np.float32([nan, np.log(4), nan]), np.full((3, 4), nan, np.float32)
    gradient[1] = 0.25, 0.25, -0.75, 0.25
    yield (
        Case("SparseSoftmaxCrossEntropyWithLogits", "", np.zeros((3, 4), f32), IDS),
        [loss, gradient],
    )


@pytest.mark.parametrize("open_shapes", [False, True], ids=["static", "open"])
def test_a_bad_index_gives_zeros_or_is_skipped(open_shapes):
    cases, expected = zip(*expectations(), strict=True)
    batch = Batch(cases, open_shapes)
    rewritten = batch.rewrite(targets=GPU)
    assert list(rewritten.report.host_ops) == []
    assert batch.differences(expected, batch.run_launches(rewritten)) == []
    assert batch.differences(expected, batch.run_executables(rewritten, expected)) == []


@pytest.mark.parametrize(
    ("case", "targets"),
    [
        (Case("GatherV2", "also for a CPU", TABLE, IDS, 0), ("cpu", *GPU)),
        (Case("GatherNd", "", TABLE, IDS[:, None], bad_indices_policy="ERROR"), GPU),
    ],
    ids=str,
)
def test_a_guard_stays_where_tensorflow_would_raise(case, targets):
    batch = Batch([case])
    raised = batch.run_original()
    assert isinstance(raised, type)
    assert batch.run_launches(batch.rewrite(targets=targets)) is raised
