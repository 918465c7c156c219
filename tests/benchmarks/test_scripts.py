"""The benchmarks are long and rarely run, so a change of a name could break one unnoticed."""

import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks import coverage
from tests.support import shared


@pytest.mark.parametrize("name", [each.name for each in pkgutil.iter_modules(benchmarks.__path__)])
def test_a_benchmark_has_a_description_and_imports(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__


@pytest.mark.parametrize("entry", shared.corpus_entries()[:1])
def test_coverage_finds_the_ops_of_a_cluster(entry):
    assert coverage.our_choice(entry, "fast").compiled
