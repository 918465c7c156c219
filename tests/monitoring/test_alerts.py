import subprocess

import pytest
import yaml

from tests.monitoring import files
from tests.support.programs import require


@pytest.mark.parametrize(
    "command", ["check config prometheus.yml", "test rules alerts_test.yml"], ids=str
)
def test_promtool_passes(command):
    require("promtool")
    subprocess.run(["promtool", *command.split()], cwd=files.PROMETHEUS, check=True)


def test_every_alert_is_tested_both_firing_and_quiet():
    cases = yaml.safe_load((files.PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    tested = {
        (check["alertname"], bool(check["exp_alerts"]))
        for case in cases
        for check in case["alert_rule_test"]
    }
    assert tested == {(name, firing) for name in files.alerts() for firing in (True, False)}
