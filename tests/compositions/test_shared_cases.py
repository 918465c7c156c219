"""The programs of ../shared/cases/numerics.py, as jaxlib executables and in the lazy form."""

import pytest

from graphkiln.rewrite import rewrite
from tests.compositions.executables import load_with_executables
from tests.support import shared
from tests.support.functions import Rewritten, assert_same_steps, assert_steps_agree


@pytest.mark.parametrize("policy", ["fast", "all"])
@pytest.mark.parametrize("name", shared.numerics_names())
def test_jaxlibs_executables_give_tensorflows_results(name, policy):
    def wrap(function):
        def load(graph, name):
            return lambda inputs: load_with_executables(rewritten.results[-1])(inputs)

        rewritten = Rewritten(function, rewrite, load, policy=policy)
        return rewritten

    assert_steps_agree(shared.numerics().CASES[name], wrap)


@pytest.mark.parametrize("name", shared.numerics_names())
def test_the_lazy_form_gives_tensorflows_results(name):
    assert_same_steps(shared.numerics().CASES[name], rewrite, policy="all", form="lazy")
