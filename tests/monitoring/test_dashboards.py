import itertools
import re
import subprocess
import sys

import pytest
import yaml

from graphkiln.api.metrics import SERVER_FAULTS
from tests.monitoring import files
from tests.support.programs import require

boards = pytest.mark.parametrize("board", files.dashboards(), ids=lambda board: board["uid"])


def test_the_committed_json_is_what_the_code_generates(tmp_path):
    subprocess.run([sys.executable, files.GRAFANA / "generate.py", tmp_path], check=True)
    made, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, files.GRAFANA / "dashboards")
    )
    assert len(made) == 2
    assert made == committed, "Run python deploy/grafana/generate.py."


@boards
def test_no_panels_overlap_or_leave_the_grid(board):
    cells = [
        cell
        for box in (panel["gridPos"] for panel in board["panels"])
        for cell in itertools.product(
            range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"])
        )
    ]
    assert len(cells) == len(set(cells))
    assert {x for x, _ in cells} == set(range(24))


@boards
def test_stats_are_on_top_and_time_series_below(board):
    downward = sorted(board["panels"], key=lambda panel: panel["gridPos"]["y"])
    kinds = [panel["type"] for panel in downward if panel["type"] != "row"]
    assert [kind for kind, _ in itertools.groupby(kinds)] == ["stat", "timeseries"]


@boards
def test_the_data_source_is_a_variable(board):
    (variable,) = board["templating"]["list"]
    assert (variable["name"], variable["type"]) == ("datasource", "datasource")
    users = [each for panel in files.panels() for each in (panel, *panel["targets"])]
    assert {each["datasource"]["uid"] for each in users} == {"${datasource}"}


def test_every_panel_has_a_unit_and_its_own_title_and_description():
    panels = files.panels()
    assert all(panel["fieldConfig"]["defaults"]["unit"] for panel in panels)
    for field in ("title", "description"):
        assert len({panel[field] for panel in panels}) == len(panels)


def test_panels_alerts_and_logs_agree_on_what_a_server_fault_is():
    for query in (files.queries()["Server faults", ""], files.alerts()["GraphkilnServerFaults"]):
        assert set(re.search(r'code=~"(.*?)"', query)[1].split("|")) == set(SERVER_FAULTS)


def test_queries_add_up_a_fleet_and_count_a_shared_store_once(tmp_path):
    require("promtool")
    series = {
        'store_bytes{instance="a"}': "900x10",
        'store_bytes{instance="b"}': "1000x10",
        'workers{instance="a"}': "0x10",
        'workers{instance="c"}': "2x10",
        'workers{instance="d"}': "3x10",
        'requests_total{instance="a", code="OK"}': "0+420x10",
        'requests_total{instance="b", code="INTERNAL"}': "0+60x10",
        'cache_lookups_total{instance="a", cache="request", result="hit"}': "0+180x10",
        'cache_lookups_total{instance="b", cache="request", result="miss"}': "0+60x10",
        'cache_lookups_total{instance="b", cache="executable", result="miss"}': "0+60x10",
        'compiled_ops_total{instance="c"}': "0+120x10",
        'host_ops_total{instance="c", reason="string"}': "0+60x10",
        'host_ops_total{instance="d", reason="guard"}': "0+60x10",
    }
    expected = {
        "Store": 1000,
        "Workers": 5,
        "Requests": 8,
        "Server faults": 0.125,
        "Request hits": 0.75,
        "Ops compiled": 0.5,
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"graphkiln_{name}", "values": values} for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": files.queries()[title, ""],
                "eval_time": "10m",
                "exp_samples": [{"labels": "{}", "value": value}],
            }
            for title, value in expected.items()
        ],
    }
    (tmp_path / "fleet.yml").write_text(yaml.safe_dump({"tests": [case]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "fleet.yml"], check=True)
