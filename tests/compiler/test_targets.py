import subprocess
import sys

import pytest

from graphkiln.compiler import targets
from graphkiln.compiler.fingerprints import fingerprint
from graphkiln.errors import InvalidInput


@pytest.mark.parametrize(
    ("names", "parsed"),
    [
        ([], ("cpu",)),
        (["none"], ()),
        (["none", "none"], ()),
        (["cuda:sm_90", "cpu", "cuda:sm_80", "cpu"], ("cpu", "cuda:sm_80", "cuda:sm_90")),
    ],
)
def test_targets_are_put_in_one_order(names, parsed):
    assert targets.parse_targets(names) == parsed


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cuda:sm90"], r"Unknown target 'cuda:sm90'.*Did you mean 'cuda:sm_90'"),
        ([""], "the choices are cpu, cuda:sm_75, .*, cuda:sm_100, none"),
        (["none", "cpu"], "cannot be combined"),
    ],
)
def test_bad_targets_are_refused(names, message):
    with pytest.raises(InvalidInput, match=message):
        targets.parse_targets(names)


def test_a_target_without_its_compiler_names_the_extra(monkeypatch):
    monkeypatch.setattr(targets, "_CPU_PACKAGES", ("jaxlib", "graphkiln-absent-plugin"))
    with pytest.raises(InvalidInput, match=r"needs graphkiln-absent-plugin\..*`cuda` extra"):
        targets.parse_targets(["cuda:sm_90"])


def test_fingerprints_tell_targets_and_flags_apart(monkeypatch):
    plain = [fingerprint(target) for target in targets.TARGETS]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    flagged = [fingerprint(target) for target in targets.TARGETS]
    assert len({*plain, *flagged}) == 2 * len(targets.TARGETS)


def test_only_the_cpu_fingerprint_describes_the_host():
    assert "\nmachine: " in fingerprint("cpu")
    assert "\nmachine: " not in fingerprint("cuda:sm_90")
    assert "\nnvidia-cuda-nvcc: " in fingerprint("cuda:sm_90")


def test_another_process_has_the_same_fingerprint_without_importing_jax():
    program = (
        "import sys; from graphkiln.compiler.fingerprints import fingerprint;"
        "sys.stdout.write(fingerprint('cpu')); assert 'jaxlib' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == fingerprint("cpu")
