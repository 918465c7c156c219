"""Reads the committed dashboards and alerts."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
GRAFANA = ROOT / "deploy/grafana"
PROMETHEUS = ROOT / "deploy/prometheus"


def dashboards():
    return [json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))]


def panels():
    return [panel for board in dashboards() for panel in board["panels"] if panel["type"] != "row"]


def queries():
    """By panel and legend, with Grafana's variables filled in."""
    return {
        (panel["title"], target.get("legendFormat", "")): target["expr"]
        .replace("$__rate_interval", "10m")
        .replace("$__range", "10m")
        for panel in panels()
        for target in panel["targets"]
    }


def alerts():
    groups = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}
