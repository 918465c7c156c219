"""Programs that `jit_compile=True` refuses or gets wrong, on both runtimes."""

import functools
import re

import pytest
import tensorflow as tf

from tests.support import shared
from tests.support.functions import assert_close, assert_steps_agree
from tests.support.sampling import FULL

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")


@pytest.mark.parametrize("name", shared.case_names())
def test_a_program_behaves_as_in_plain_tensorflow(name, compiled, runtime, capfd):
    function, steps = assert_steps_agree(shared.cases().CASES[name], compiled)
    assert function.calls == {runtime: steps}
    if runtime == "artifact":
        assert set(function.cluster_runs) == {"artifact"}
    # The plain step and the compiled one take turns to print.
    printed = re.findall(r"^step (\d+) loss (\S+)$", capfd.readouterr().err, re.MULTILINE)
    assert len(printed) == (2 * steps if "print" in name else 0)
    for plain, ours in zip(printed[::2], printed[1::2], strict=True):
        assert_close(*(tf.strings.to_number(each) for each in (ours, plain)))


@pytest.mark.parametrize(
    ("runtime", "policy"),
    [("artifact", "fast"), ("launch", "all")]
    + [("artifact", "all"), ("launch", "fast")] * bool(FULL),
)
@pytest.mark.parametrize("name", shared.numerics_names())
def test_what_xla_alone_gets_wrong_is_right(name, policy, compiled):
    assert_steps_agree(shared.numerics().CASES[name], functools.partial(compiled, policy=policy))


def test_a_table_is_asked_what_its_keys_are_like(compiled):
    pairs = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, [0, 0], [-1, -1])
    initial = tf.lookup.KeyValueTensorInitializer(tf.constant([1], tf.int64), [5.0])

    for table, mean in ((pairs, -1), (tf.lookup.StaticHashTable(initial, 0.0), 5)):

        @compiled
        def step(keys, table=table):
            found = table.lookup(keys, name="pairs_Lookup")
            return tf.reduce_sum(found) / tf.cast(tf.size(found), tf.float32)

        assert step(tf.ones([3, 2], tf.int64)).numpy() == mean
        assert all(each.fixed_inputs for each in step.explain().clusters) == (table is not pairs)


def test_an_explanation_has_the_proofs_of_the_entries_in_use(compiled, runtime):
    step = compiled(lambda x: tf.tanh(x @ x))
    step(tf.ones([3, 3]))
    outcomes = [proof.outcome for each in step.explain().clusters for proof in each.proofs]
    assert outcomes == (["proven"] if runtime == "artifact" else [])
