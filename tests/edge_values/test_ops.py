"""Holds the ops' records true both ways: what they compile is right, and each rule is needed."""

import functools
import re
from unittest import mock

import pytest
import tensorflow as tf

from graphkiln import dtypes
from graphkiln.ops import registry
from graphkiln.ops.records import NO_TEST, OTHER_NUMBERS, Support
from tests.edge_values.batch import Batch, fresh_arguments
from tests.edge_values.catalogue import FAMILIES, indexing, sizes

BATCH_SIZE = 200
SHAPE_SENSITIVE = (indexing, sizes)
# NCHW and most dilations need oneDNN, which TensorFlow turns on only for some processors.
NO_KERNEL = re.compile(
    r"not in the list of allowed values|only supports? .*NHWC|support.* dilation"
)


@functools.cache
def sorted_cases(family):
    """The cases that the plain kernel computes, and those that it raises on.

    The rest have a dtype or a layout that the op or its CPU kernel does not take.
    """
    computed, raising = [], []
    for case in family.cases():
        try:
            case.build(fresh_arguments(case))
        except tf.errors.NotFoundError:
            continue
        except tf.errors.OpError as error:
            if not NO_KERNEL.search(error.message):
                raising.append(case)
        else:
            computed.append(case)
    return computed, raising


@functools.cache
def verdicts():
    """The rule for each case that XLA has a kernel for, and the cases in clusters."""
    treated, clustered = {}, set()
    look_up = registry.rule_for
    for family in FAMILIES:
        batch = Batch([case for cases in sorted_cases(family) for case in cases])

        def noting(node, inputs, target, batch=batch):
            treated[batch.case_of(node.name)] = found = look_up(node, inputs, target)
            return found

        with mock.patch.object(registry, "rule_for", noting):
            report = batch.rewrite(targets=()).report
        clustered.update(batch.case_of(node) for each in report.clusters for node in each.nodes)
    return treated, clustered - {None}


def family_name(family):
    return family.__name__.rpartition(".")[2]


def differences(batch, must_raise, may_refuse=False, **options):
    original = batch.run_original()
    assert isinstance(original, type) == must_raise
    rewritten = batch.rewrite(**options)
    found = batch.differences(original, batch.run_launches(rewritten))
    if not must_raise:
        executed = batch.run_executables(rewritten, original)
        found += [f"jaxlib: {line}" for line in batch.differences(original, executed)]
    if may_refuse:
        return found
    refused = [each for each in rewritten.report.host_ops if each.code == "lowering_failed"]
    return found + [f"{batch.case_of(each.node)}: {each.reason}" for each in refused]


@pytest.mark.parametrize(
    ("family", "open_shapes"),
    [(each, False) for each in FAMILIES] + [(each, True) for each in SHAPE_SENSITIVE],
    ids=lambda each: ("static", "open")[each] if isinstance(each, bool) else family_name(each),
)
def test_both_runtimes_give_tensorflows_results(family, open_shapes):
    cases, _ = sorted_cases(family)
    found = []
    for start in range(0, len(cases), BATCH_SIZE):
        batch = Batch(cases[start : start + BATCH_SIZE], open_shapes)
        found += differences(batch, must_raise=False)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("open_shapes", [False, True], ids=["static", "open"])
def test_what_tensorflow_rejects_raises_the_same_error(open_shapes):
    raising = [case for family in FAMILIES for case in sorted_cases(family)[1]]
    assert raising
    found = [
        f"{case}: {line}"
        for case in raising
        for line in differences(Batch([case], open_shapes), must_raise=True, targets=())
    ]
    assert not found, "\n".join(found)


def shows_a_difference(case):
    batch = Batch([case])
    original = batch.run_original()
    # With no target nothing is lowered, so an op that XLA refuses stays in its cluster.
    rewritten = batch.rewrite(semantics="xla", targets=())
    if batch.differences(original, batch.run_launches(rewritten)):
        return True
    if isinstance(original, type):
        return False
    return bool(batch.differences(original, batch.run_executables(rewritten, original)))


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        pytest.param(op, rule, id=f"{op}-{position}")
        for op, record in registry.OPS.items()
        for position, rule in enumerate(record.rules)
        if rule.reason != NO_TEST and "cpu" in rule.targets
    ],
)
def test_without_its_rule_an_op_differs(op, rule):
    treated, _ = verdicts()
    raising = {case for family in FAMILIES for case in sorted_cases(family)[1]}
    cases = [case for case, found in treated.items() if case and (case.op, found) == (op, rule)]
    # Those likeliest to differ go first, which saves compiling the rest.
    cases.sort(key=lambda case: (case not in raising, not case.label))
    assert any(map(shows_a_difference, cases))


def test_random_ops_draw_other_numbers_under_xla_semantics():
    treated, _ = verdicts()
    cases = [case for case, rule in treated.items() if rule.reason == OTHER_NUMBERS]
    assert cases
    assert [case for case in cases if not shows_a_difference(case)] == []


def ops_with(support):
    return {name for name, record in registry.OPS.items() if record.support is support}


def test_every_op_that_the_table_compiles_has_a_case():
    _, clustered = verdicts()
    for family in SHAPE_SENSITIVE:
        batch = Batch(sorted_cases(family)[0], open_shapes=True)
        clusters = batch.rewrite(targets=()).report.clusters
        clustered = clustered | {batch.case_of(node) for each in clusters for node in each.nodes}
    clustered -= {None}

    def is_complex(case):
        values = (getattr(each, "value", each) for each in case.arguments())
        types = {tf.as_dtype(each.dtype).as_datatype_enum for each in values}
        return case.op.startswith(("Complex", "RFFT")) or bool(types & dtypes.COMPLEX)

    # Nothing can be compared with an unseeded draw, so tests/loops looks at its distribution.
    unseeded = {name for name, record in registry.OPS.items() if record.unseeded_draw}
    assert ops_with(Support.REAL) - unseeded - {case.op for case in clustered} == set()
    # A read joins a cluster only along with an op that uses it, so no case of one op shows that.
    wanted = ops_with(Support.COMPLEX) - {"ReadVariableOp"}
    assert wanted - {case.op for case in clustered if is_complex(case)} == set()
