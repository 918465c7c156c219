"""The ops' records agree with TensorFlow's own registry."""

import subprocess
import sys
from pathlib import Path

import pytest

from graphkiln.ops import registry
from graphkiln.ops.records import OpInfo
from graphkiln.tf_bridge import definitions


def test_every_record_is_of_an_op_that_tensorflow_has():
    assert set(registry.OPS) - set(definitions.op_registry()) == set()


def test_no_op_has_two_records():
    with pytest.raises(ValueError, match="The op Neg has two records"):
        registry.by_name([OpInfo("Abs Neg"), OpInfo("Neg")])


def test_what_is_copied_from_tensorflow_is_current():
    script = Path(__file__).parents[2] / "scripts/generate_xla_registrations.py"
    subprocess.run([sys.executable, script, "--check"], check=True)


def test_the_ops_that_draw_are_random_and_no_others():
    assert registry.OPS["StatefulUniform"].random
    assert registry.OPS["StatefulStandardNormalV2"].random
    assert not registry.OPS["RandomGammaGrad"].random
