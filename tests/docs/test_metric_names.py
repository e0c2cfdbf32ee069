import json
import re
from pathlib import Path

import pytest

from gputop.model.metrics import METRICS
from tests.alerts.cases import CASES
from tests.alerts.days import DAYS
from tools.generate.doc_pages import pages
from tools.generate.rule_tests import RULES, labels_of

ROOT = Path(__file__).parents[2]
PLACES = ("README.md", "docs/*.md", "alerts/**/*.yml", "grafana/dashboards/*.json", "exporter/chart/*.yaml")
FILES = sorted(path for place in PLACES for path in ROOT.glob(place))
HISTOGRAMS = [name for name, metric in METRICS.items() if metric.kind == "histogram"]
DECLARED = set(METRICS) | {f"{name}_{part}" for name in HISTOGRAMS for part in ("bucket", "sum", "count")}
RECORDED = {rule["record"] for rule in RULES if "record" in rule}
PACKAGES = {"gputop_exporter", "gputop_k8s"}
FROM_THE_SCRAPE = {"cluster", "job", "instance", "exported_pod", "exported_namespace"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_metric_that_is_named_is_declared(path):
    names = set(re.findall(r"\b(?:[a-z]+:gputop_\w+:\w+|gputop_\w+)", path.read_text()))
    # Prose may name a family, as in gputop_pod_*.
    families = {name for name in names if name.endswith("_") and any(m.startswith(name) for m in METRICS)}
    assert names - DECLARED - RECORDED - PACKAGES - families == set()


def test_rules_and_panels_match_on_declared_labels():
    queries = [rule["expr"] for rule in RULES]
    for path in ROOT.glob("grafana/dashboards/*.json"):
        queries += [t["expr"] for panel in json.loads(path.read_text())["panels"] for t in panel["targets"]]
    for name, matchers in re.findall(r"(?<!:)\b(gputop_\w+)\{(.*?)\}", "\n".join(queries)):
        labels = set(re.findall(r'(\w+)(?:=~?|![=~])"', matchers)) - FROM_THE_SCRAPE
        assert labels <= set(METRICS[name.removesuffix("_bucket")].labels), name


def test_rule_tests_feed_only_declared_labels():
    for name, labels in re.findall(r"(\w+)\{(.*?)\} ", "\n".join(case.series for case in (*CASES, *DAYS))):
        assert set(labels_of(labels)) - FROM_THE_SCRAPE <= set(METRICS[f"gputop_{name}"].labels), name


def test_generated_pages_are_current():
    assert all(path.read_text() == text for path, text in pages().items()), "run `make generate`"
