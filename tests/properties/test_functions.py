"""Random functions give TensorFlow's results, variables and effects, step after step."""

import pytest

from graphkiln.rewrite import rewrite
from tests.properties.functions import RandomFunction
from tests.support import forms
from tests.support.functions import assert_same_steps
from tests.support.sampling import sample


def check_function(seed, variant=None):
    build = RandomFunction(seed)
    if variant:
        (result,) = variant.assert_same_steps(build, policy=build.policy)
    else:
        (result,) = assert_same_steps(build, rewrite, policy=build.policy)
    build.assert_same_log()
    assert "lowering_failed" not in {each.code for each in result.report.host_ops}


@pytest.mark.parametrize("seed", sample(range(20), one_in=4))
def test_a_random_function_behaves_as_before(seed):
    check_function(seed)


@pytest.mark.parametrize(("seed", "variant"), forms.matrix(forms.program_seeds()))
def test_a_random_function_behaves_as_before_in_every_form(seed, variant):
    check_function(seed, variant)
