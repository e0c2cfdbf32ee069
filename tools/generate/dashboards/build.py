"""Renders the dashboards as JSON files."""

import json
from pathlib import Path

from tools.generate.dashboards.fleet import FLEET
from tools.generate.dashboards.namespaces import WASTE
from tools.generate.dashboards.node import NODE
from tools.generate.dashboards.pods import PODS
from tools.generate.dashboards.streaming import STREAMING

FOLDER = Path(__file__).parents[3] / "grafana/dashboards"


def files() -> dict[Path, str]:
    """Return the content of each file in grafana/dashboards, by path."""
    return {
        FOLDER / f"{dashboard['uid']}.json": json.dumps(dashboard, indent=1, ensure_ascii=False) + "\n"
        for dashboard in (FLEET, NODE, PODS, STREAMING, WASTE)
    }
