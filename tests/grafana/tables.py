"""Table panels as Grafana's own transformations and formatters make them, from npm's `@grafana/data`."""

import json
import os
import subprocess
from pathlib import Path

from tests.grafana.typescript import node_modules
from tools.generate.dashboards.panels import PLACEHOLDER


def without_placeholder(result):
    return [series for series in result if PLACEHOLDER not in series["metric"].values()]


def _frame(result, letter, value_name):
    """What Grafana's Prometheus data source makes of an instant query in the table format."""
    labels = dict.fromkeys(label for series in result for label in sorted(series["metric"]))
    fields = [
        ("Time", "time", [series["value"][0] * 1000 for series in result]),
        *((label, "string", [series["metric"].get(label, "") for series in result]) for label in labels),
        (value_name, "number", [series["value"][1] for series in result]),
    ]
    return {
        "refId": letter,
        "length": len(result),
        "fields": [
            {"name": name, "type": kind, "config": {}, "values": values} for name, kind, values in fields
        ],
    }


def draw(tables):
    """`tables` pairs each panel with its queries' results.

    Returns for each its `rows`, as texts by column title, and the `seconds` that its transformations took.
    """
    jobs = []
    for panel, results in tables:
        letters = [target["refId"] for target in panel["targets"]]
        names = [f"Value #{letter}" for letter in letters] if len(letters) > 1 else ["Value"]
        jobs.append({"panel": panel, "frames": list(map(_frame, results, letters, names))})
    env = os.environ | {"NODE_PATH": str(node_modules("@grafana/data@12.4.10"))}
    command = ["node", Path(__file__).with_suffix(".cjs")]
    done = subprocess.run(command, input=json.dumps(jobs), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
