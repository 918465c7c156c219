"""Generated programs give plain TensorFlow's results, and would not without the mends."""

import pytest

from tests.compositions import comparing

PREPARED = ("expand", "forward-handles", "fold")
WITHOUT_FENCES = (*PREPARED, "stable-forms", "guards", "cluster:fences=false", "launch")
WITHOUT_STABLE_FORMS = (*PREPARED, "guards", "cluster", "launch")


def test_generated_programs_give_tensorflows_results():
    count, found = comparing.faults(range(60))
    assert count > 50
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("seed", "passes"),
    [
        *((each, WITHOUT_FENCES) for each in (15, 37, 157)),
        *((each, WITHOUT_STABLE_FORMS) for each in (89, 145, 161)),
    ],
)
def test_the_generator_finds_a_fault_whose_mend_is_taken_out(seed, passes):
    assert comparing.faults([seed], ["launch"], passes=passes)[1]
    assert comparing.faults([seed], ["launch"]) == (1, [])
