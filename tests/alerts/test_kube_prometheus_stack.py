"""What gets past kube-prometheus-stack's default inhibitions, on real Prometheus and Alertmanager.

The stack is not installed. Its InfoInhibitor alert and its inhibit rules are restated here, as of chart 88.5.
"""

import json

import pytest
import yaml

from gputop.model.metrics import PREFIX
from tests.alerts.cases import CASES
from tests.alerts.test_delivery import routing_to
from tests.chart.helm import PRESETS, render
from tests.lab.mock import serve
from tests.lab.processes import wait_for
from tests.lab.prometheus import Alertmanager, Prometheus
from tools.generate.rule_tests import ALERTS, case_test, labels_of

INFO_INHIBITOR = {
    "alert": "InfoInhibitor",
    "expr": 'count by (namespace) (ALERTS{severity="info"}) '
    'unless on (namespace) ALERTS{alertstate="firing", severity=~"critical|warning"}',
    "labels": {"severity": "none"},
}
TARGETS = ("UtilizationLow", "SessionsOverTarget", "OomTargetMissed", "SchedulingSlow")


def inhibit_rules(*more_info_matchers):
    def rule(source, targets, *equal):
        return {"source_matchers": source, "target_matchers": targets, "equal": list(equal)}

    return [
        rule(["severity=critical"], ["severity=~info|warning"], "alertname", "namespace"),
        rule(["severity=warning"], ["severity=info"], "alertname", "namespace"),
        rule(["alertname=InfoInhibitor"], ["severity=info", *more_info_matchers], "namespace"),
        rule([], ["alertname=InfoInhibitor"]),
    ]


def stack_config(receiver, *more_info_matchers):
    """The stack's routing, with a receiver in place of its null one and its waits cut to a second."""
    return {
        "route": {
            "receiver": "theirs",
            "group_by": ["namespace"],
            "group_wait": "1s",
            "group_interval": "1s",
        },
        "receivers": [{"name": "theirs"} | receiver],
        "inhibit_rules": inhibit_rules(*more_info_matchers),
    }


def page_that_fires(name):
    test = case_test(next(case for case in CASES if case.alert == name), clusters=False)
    lines = [f"{series['series']} {series['values'].partition('x')[0]}\n" for series in test["input_series"]]
    return "".join([*lines, f'{PREFIX}build_info{{role="cluster"}} 1\n']).encode()


def test_each_missed_target_is_delivered_with_the_stacks_routing_and_with_ours(tmp_path):
    # tests/chart/test_render.py shows that the chart's rules are those of the plain files.
    values = {"alerts": {"rules": {f"Gputop{name}": {"for": "1s"} for name in TARGETS}}}
    rules = render(f"--values={PRESETS['kube-prometheus-stack']}", values=values)["PrometheusRule/rules"]
    groups = [*rules["spec"]["groups"], {"name": "stack", "rules": [INFO_INHIBITOR]}]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": groups}))
    page = [b""]

    with serve(lambda request: page[0]) as exporter, serve(lambda request: b"") as webhook:

        def receivers(name):
            messages = (json.loads(request.body) for request in list(webhook.requests))
            return {
                message["receiver"]
                for message in messages
                for alert in message["alerts"]
                if (alert["labels"]["alertname"], alert["status"]) == (f"Gputop{name}", "firing")
            }

        merged = routing_to(webhook.url)
        merged["inhibit_rules"] += inhibit_rules()
        with (
            Alertmanager(tmp_path, stack_config({"webhook_configs": [{"url": webhook.url}]})) as theirs,
            Alertmanager(tmp_path, merged) as ours,
        ):
            config = {
                "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
                "alerting": {
                    "alertmanagers": [{"static_configs": [{"targets": [theirs.address, ours.address]}]}]
                },
            }
            with Prometheus(
                tmp_path, config, targets=[exporter.address], rule_files=[tmp_path / "rules.yml"]
            ):
                # One at a time, since any warning without a namespace would turn InfoInhibitor off.
                for name in TARGETS:
                    page[0] = page_that_fires(name)
                    wait_for(
                        lambda name=name: len(receivers(name)) == 2, what=f"Gputop{name} at both webhooks"
                    )

    assert {name: receivers(name) for name in TARGETS} == {
        "UtilizationLow": {"theirs", "gputop-inform"},
        "SessionsOverTarget": {"theirs", "gputop-ticket"},
        "OomTargetMissed": {"theirs", "gputop-inform"},
        "SchedulingSlow": {"theirs", "gputop-ticket"},
    }


@pytest.mark.parametrize(
    ("more_info_matchers", "expected"),
    [((), {"GputopIdleHolder", "GputopXidApplication"}), (('alertname !~ "Gputop.+"',), set())],
    ids=["unchanged", "with the documented exemption"],
)
def test_with_every_alert_firing_the_stack_inhibits_only_two_info_alerts(
    more_info_matchers, expected, tmp_path
):
    ours = [
        {"alertname": f"Gputop{case.alert}"}
        | labels_of(case.labels)
        | ALERTS[f"Gputop{case.alert}"]["labels"]
        for case in CASES
    ]
    theirs = [
        {"alertname": name, "severity": severity} | place
        for name, severity in {
            "InfoInhibitor": "none",
            "TargetDown": "warning",
            "KubeAPIDown": "critical",
        }.items()
        for place in ({}, {"namespace": "vdi"})
    ]
    # Alertmanager learns of inhibiting alerts in order, so once these are inhibited it knows them all.
    last = [{"alertname": "Last", "severity": severity} for severity in ("critical", "warning")]

    with Alertmanager(tmp_path, stack_config({}, *more_info_matchers)) as manager:

        def inhibited():
            return {
                alert["labels"]["alertname"] for alert in manager.alerts() if alert["status"]["inhibitedBy"]
            }

        manager.send([{"labels": labels} for labels in (*theirs, *ours, *last)])
        wait_for(lambda: "Last" in inhibited())
        assert {alert["labels"]["alertname"] for alert in manager.alerts()} >= set(ALERTS)
        assert inhibited() & set(ALERTS) == expected
