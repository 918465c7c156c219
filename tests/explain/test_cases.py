"""For each of the shared programs, the first group names the line that has to change."""

import linecache

import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support import shared
from tests.support.functions import function_request

LINES = {
    "print_in_train_step": ["tf.print("],
    "text_lookup_classifier": ["table.lookup("],
    "py_function_in_loss": ["tf.py_function("],
    "summary_in_train_step": ["tf.raw_ops.MergeSummary("],
    "length_from_loop": ["tf.range(length)", "tf.sequence_mask(", "[:, :length]"],
    "masked_rows_squeeze": ["tf.boolean_mask(", "tf.where(keep)"],
    "growing_tensor_array": ["dynamic_size=True"],
    "unbounded_while_gradient": ["tf.while_loop("],
    "cond_branches_differ_in_rank": ["tf.cond("],
    "sparse_embedding_train_step": ["safe_embedding_lookup_sparse(", "tf.sparse.from_dense("],
    "bicubic_between_convs": ['method="bicubic"'],
    "seeded_dropout": ["tf.nn.dropout("],
    "assert_guards_update": [],
    "aliased_variable": [],
}
"""A piece of each line that would have to change for the whole program to compile."""


@pytest.mark.parametrize("name", shared.case_names())
def test_the_first_groups_are_the_lines_to_change(name):
    function, calls, _ = shared.cases().CASES[name]()
    concrete = tf.function(function).get_concrete_function(*calls[0])
    report = rewrite(*function_request(concrete, calls[0], targets=())).report

    following = {each for group in report.groups for each in group.consequences}
    lines = [
        linecache.getline(group.source.file, group.source.line)
        for position, group in enumerate(report.groups)
        if position not in following and not group.cure.startswith("Nothing")
    ]
    named = [next((piece for piece in LINES[name] if piece in line), line) for line in lines]
    assert sorted(named) == sorted(LINES[name])
    assert bool(report.groups) == bool(LINES[name])
    if report.groups:
        first = report.groups[0].source
        assert linecache.getline(first.file, first.line) == lines[0]
