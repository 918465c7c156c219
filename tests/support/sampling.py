"""Long lists of cases, of which a run takes a sample unless FULL_MATRIX is set."""

import os

import pytest

FULL = int(os.environ.get("FULL_MATRIX", "0"))
LARGEST_GRAPH = "tfnet_lstm_crf.meta"
"""It takes as long as half the corpus, so a sample has it in one test only."""


def only_in_full(covered_by):
    """For a slow test that another nearly repeats."""
    return pytest.mark.skipif(not FULL, reason=f"Without FULL_MATRIX, {covered_by} stands in.")


def sample(cases, one_in=2, start=0):
    """Tests that share a list start at different cases, so that together they cover it."""
    cases = list(cases)
    return cases if FULL else cases[start % len(cases) :: one_in]


def without_the_largest(entries):
    return [each for each in entries if FULL or each.id != LARGEST_GRAPH]
