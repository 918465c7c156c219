"""Writes the dashboards' JSON: `python deploy/grafana/generate.py [FOLDER]`."""

import itertools
import string
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from panels import BOARDS, Board, Chart, Stat

_DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAGS = ["graphkiln"]
_COLUMNS = 24


def build(board: Board) -> dashboard.Dashboard:
    siblings = dashboard.DashboardLink("Dashboards").type(models.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(board.title)
        .uid(board.uid)
        .tags(_TAGS)
        .readonly()
        .refresh("30s")
        .time("now-3h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.tags(_TAGS).keep_time(True).include_vars(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    ids = itertools.count(1)
    for each in board.stats:
        built.with_panel(_stat(each).id(next(ids)).span(_COLUMNS // len(board.stats)).height(4))
    for title, charts in board.rows.items():
        built.with_row(dashboard.Row(title).id(next(ids)))
        for chart in charts:
            built.with_panel(_chart(chart).id(next(ids)).span(_COLUMNS // 2).height(8))
    return built


def _stat(shown: Stat) -> stat.Panel:
    steps = [models.Threshold(color="text")]
    if shown.red_from is not None:
        steps = [models.Threshold(color="green"), models.Threshold(shown.red_from, "red")]
    elif shown.red_below is not None:
        steps = [models.Threshold(color="red"), models.Threshold(shown.red_below, "green")]
    return (
        stat.Panel()
        .title(shown.title)
        .description(shown.description)
        .unit(shown.unit)
        .no_value("-")
        .datasource(_DATASOURCE)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .color_mode(kinds.BigValueColorMode.VALUE)
        .orientation(kinds.VizOrientation.AUTO)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(_query(shown.query, "A").instant())
    )


def _chart(shown: Chart) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(kinds.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(shown.title)
        .description(shown.description)
        .unit(shown.unit)
        .min(0)
        .datasource(_DATASOURCE)
        .fill_opacity(10)
        .legend(legend.display_mode(kinds.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(kinds.SortOrder.DESCENDING))
    )
    for letter, (name, query) in zip(string.ascii_uppercase, shown.queries.items(), strict=False):
        panel.with_target(_query(query, letter).range().legend_format(name))
    return panel


def _query(expression: str, letter: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_DATASOURCE).expr(expression).ref_id(letter)


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards"
    for board in BOARDS:
        text = JSONEncoder(sort_keys=True, indent=2).encode(build(board).build())
        (folder / f"{board.uid}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
