import json
from pathlib import Path

from grafana.source.fleet import FLEET
from grafana.source.node import NODE
from grafana.source.pods import PODS
from grafana.source.streaming import STREAMING
from grafana.source.waste import WASTE

FOLDER = Path(__file__).parents[1] / "dashboards"


def files() -> dict[Path, str]:
    return {
        FOLDER / f"{board['uid']}.json": json.dumps(board, indent=1, ensure_ascii=False) + "\n"
        for board in (FLEET, NODE, PODS, STREAMING, WASTE)
    }
