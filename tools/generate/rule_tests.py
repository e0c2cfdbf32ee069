"""Write the cases and days as files for `promtool test rules`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from gputop.model.metrics import PREFIX
from tests.alerts.cases import CASES, Case
from tests.alerts.days import DAYS, Day

ALERTS_FOLDER = Path(__file__).parents[2] / "alerts"
RULE_FILES = sorted(ALERTS_FOLDER.glob("rules/*.yml"))

_GROUPS = [group for file in RULE_FILES for group in yaml.safe_load(file.read_text())["groups"]]
RULES = [rule for group in _GROUPS for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}

_SHORT = {
    "NODE": "node=gpu-1",
    "CARD": "node=gpu-1,gpu=0,uuid=GPU-a",
    "CARD2": "node=gpu-1,gpu=1,uuid=GPU-b",
    "NVML": "node=gpu-1,role=node,source=nvml",
    "DESK": "namespace=vdi,pod=desk",
    "OTHER": "namespace=vdi,pod=other",
}


def labels_of(text: str) -> dict[str, str]:
    pairs = ",".join(_SHORT.get(part, part) for part in text.split(",")).split(",")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs) if name}


def _input(lines: str, minutes: int, column: int, extra: dict[str, str]) -> list[dict[str, str]]:
    series = []
    for name, labels, text in re.findall(r"(\w+)\{(.*?)\} (.*)", lines):
        columns = text.split(" | ")
        values = columns[column if len(columns) > 1 else 0]
        if values != "-":
            selector = ",".join(f'{key}="{value}"' for key, value in (extra | labels_of(labels)).items())
            constant = re.fullmatch(r"[\d.]+", values)
            series.append(
                {
                    "series": f"{PREFIX}{name}{{{selector}}}",
                    "values": f"{values}x{minutes}" if constant else values,
                }
            )
    return series


def case_test(
    case: Case, *, clusters: bool = True, copies: Sequence[dict[str, str]] = ({},)
) -> dict[str, Any]:
    """Without `clusters`, the firing column alone, with no cluster label. `copies` each scrape it all."""
    name = "Gputop" + case.alert
    count = max(line.count(" | ") for line in case.series.splitlines()) + 1
    places = [{"cluster": f"quiet-{column}" if column else "fires"} for column in range(count)]
    places = places if clusters else [{}]
    expected = {
        "exp_labels": places[0] | labels_of(case.labels) | ALERTS[name]["labels"],
        "exp_annotations": {
            "summary": case.summary,
            "command": case.command,
            "runbook_url": f"docs/runbooks.md#{name.lower()}",
        },
    }
    return {
        "name": name,
        "interval": "1m",
        "input_series": [
            series
            for column, place in enumerate(places)
            for copy in copies
            for series in _input(case.series, case.minute, column, place | copy)
        ],
        "alert_rule_test": [{"eval_time": f"{case.minute}m", "alertname": name, "exp_alerts": [expected]}],
    }


def day_test(day: Day) -> dict[str, Any]:
    fired = f'group by (alertname) (count_over_time(ALERTS{{alertstate="firing"}}[{day.minutes}m]))'
    samples = [{"labels": f'{{alertname="Gputop{name}"}}', "value": 1} for name in day.fired]
    return {
        "name": day.name,
        "interval": "1m",
        "input_series": _input(day.series, day.minutes, 0, {}),
        "promql_expr_test": [{"expr": fired, "eval_time": f"{day.minutes}m", "exp_samples": samples}],
    }


def suite(tests: list[dict[str, Any]], rules: str = "../rules") -> str:
    recording_first = sorted(_GROUPS, key=lambda group: "alert" in group["rules"][0])
    content = {
        "rule_files": [f"{rules}/{file.name}" for file in RULE_FILES],
        "group_eval_order": [group["name"] for group in recording_first],
        "evaluation_interval": "1m",
        "tests": tests,
    }
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=400, allow_unicode=True)
    return "# Made by `make generate` from tests/alerts. Run with `promtool test rules`.\n" + text


def files() -> dict[Path, str]:
    return {
        ALERTS_FOLDER / "tests/alerts.yml": suite([case_test(case) for case in CASES]),
        ALERTS_FOLDER / "tests/days.yml": suite([day_test(day) for day in DAYS]),
    }
