"""Generate docs/metrics.md, and the table of alerts in docs/alerts.md."""

import re
from pathlib import Path

from gputop.model.metrics import METRICS, Metric
from tools.generate import rule_tests

DOCS = Path(__file__).parents[2] / "docs"

_METRICS_HEAD = """\
# Metrics

<!-- Made by `make generate` from gputop/model/metrics.py. -->

`gputop-exporter` and `gputop guard --listen` serve these at `/metrics`.
A figure that is unknown is an absent series, never 0.
No GPU's figure is repeated for its pods, so `sum()` over any of them means something.
`mig` is the id of a MIG instance, and is left out on a GPU without MIG.
Scrape with `honor_labels: true`, since `namespace` and `pod` name the workload: see [install](install.md).
"""
_ROLES = {"node": "Node exporter", "cluster": "Cluster exporter", "both": "Both exporters", "guard": "Guard"}
_ALERT_TABLE = re.compile(r"(?<=<!-- Made by `make generate` from alerts/rules\. -->\n)(?:\|.*\n)*")


def _metric_row(metric: Metric) -> str:
    meaning = metric.help.replace("*", r"\*")
    return f"| `{metric.name}` | {metric.kind} | {', '.join(metric.labels)} | {meaning} |\n"


def _metrics_page() -> str:
    page = _METRICS_HEAD
    for role, title in _ROLES.items():
        page += f"\n## {title}\n\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"
        page += "".join(_metric_row(metric) for metric in METRICS.values() if metric.role == role)
    return page


def _alerts_page() -> str:
    table = "| Severity | Alerts |\n|---|---|\n"
    for severity in ("critical", "warning", "info"):
        names = [name for name, rule in rule_tests.ALERTS.items() if rule["labels"]["severity"] == severity]
        links = ", ".join(f"[{name}](runbooks.md#{name.lower()})" for name in names)
        table += f"| {severity} | {links} |\n"
    return _ALERT_TABLE.sub(table, (DOCS / "alerts.md").read_text(encoding="utf-8"))


def pages() -> dict[Path, str]:
    return {DOCS / "metrics.md": _metrics_page(), DOCS / "alerts.md": _alerts_page()}
