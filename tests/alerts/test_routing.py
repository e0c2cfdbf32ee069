"""The routes and inhibitions on real Alertmanager, fed with what the rules really fire."""

import re
import subprocess

import pytest
import yaml

from tests.alerts.days import Day
from tests.lab.processes import wait_for
from tests.lab.prometheus import Alertmanager
from tests.lab.tools import tool
from tools.generate.rule_tests import ALERTS, ALERTS_FOLDER, day_test, suite

CONFIG = ALERTS_FOLDER / "alertmanager.yml"
CARD = {"gpu": "0", "uuid": "GPU-a"}

_DEAD_GPU = """
    build_info{role=cluster} 1
    node_exporter_info{NODE} 1
    node_gpus_expected{NODE} 1
    gpu_up{CARD} 1x9 0x50
    gpu_xid_last_timestamp_seconds{CARD,xid=48,class=hardware} _x10 600x50
    gpu_xid_last_timestamp_seconds{CARD,xid=79,class=hardware} _x10 600x50
    gpu_ecc_errors_total{CARD,kind=uncorrected} 0x9 1 stale
    gpu_slices{CARD,state=unhealthy} 0x9 8x50
    node_slices_oversubscribed{NODE,resource=r} 0x9 3x50"""
_FOLLOWERS = {"XidHardware": CARD, "EccUncorrected": CARD, "SlicesUnhealthy": CARD, "Oversubscribed": {}}


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    with Alertmanager(tmp_path_factory.mktemp("routing"), CONFIG) as manager:
        yield manager


def alert(name, cluster, node="gpu-1", **labels):
    name = "Gputop" + name
    return {"labels": {"alertname": name, "cluster": cluster, "node": node} | ALERTS[name]["labels"] | labels}


def uninhibited(manager, alerts):
    manager.send(alerts)
    sent = [sent_alert["labels"] for sent_alert in alerts]
    return {
        tuple(received["labels"][key].removeprefix("Gputop") for key in ("alertname", "cluster", "node"))
        for received in manager.alerts()
        if received["labels"] in sent and not received["status"]["inhibitedBy"]
    }


@pytest.mark.parametrize(
    ("cause", "labels", "nvml", "followers"),
    [
        ("GpuLost", CARD, "1", _FOLLOWERS),
        ("DriverDown", {}, "1x9 0x50", _FOLLOWERS | {"SourceDown": {}}),
    ],
)
def test_one_dead_gpu_pages_once(cause, labels, nvml, followers, manager, tmp_path):
    test = day_test(Day(cause, 60, f"{_DEAD_GPU}\nsource_up{{NVML}} {nvml}", (cause, *followers)))
    # Nothing else is firing unless the cause has been for a minute, which outlasts the route's group_wait.
    others, first = (f'ALERTS{{alertstate="firing", alertname{op}"Gputop{cause}"}}' for op in ("!=", "="))
    alone = f"max_over_time(({others} unless on () {first} offset 1m)[1h:1m])"
    test["promql_expr_test"].append({"expr": alone, "eval_time": "60m", "exp_samples": []})
    (tmp_path / "dead.yml").write_text(suite([test], rules=str(ALERTS_FOLDER / "rules")))
    done = subprocess.run(
        [tool("promtool"), "test", "rules", tmp_path / "dead.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    alerts = [alert(name, cause, **more) for name, more in ({cause: labels} | followers).items()]
    wait_for(lambda: uninhibited(manager, alerts) == {(cause, cause, "gpu-1")})


def test_a_dead_node_inhibits_nothing_on_another_node_or_in_another_cluster(manager):
    alerts = [
        alert("NodeNotReady", "eu"),
        alert("DriverDown", "eu"),
        alert("DriverDown", "eu", "gpu-2"),
        alert("DriverDown", "us"),
    ]
    expected = {("NodeNotReady", "eu", "gpu-1"), ("DriverDown", "eu", "gpu-2"), ("DriverDown", "us", "gpu-1")}
    wait_for(lambda: uninhibited(manager, alerts) == expected)


def test_a_lost_gpu_inhibits_nothing_on_its_neighbour(manager):
    alerts = [
        alert("GpuLost", "lab", **CARD),
        alert("GpuHot", "lab", **CARD),
        alert("XidHardware", "lab", uuid="GPU-b"),
    ]
    wait_for(lambda: {name for name, *_ in uninhibited(manager, alerts)} == {"GpuLost", "XidHardware"})


@pytest.mark.parametrize(
    ("name", "severity", "receiver"),
    [
        ("GputopGpuLost", "critical", "gputop-page"),
        ("GputopGpuHot", "warning", "gputop-ticket"),
        ("GputopIdleHolder", "info", "gputop-inform"),
        ("GputopUtilizationLow", "warning", "gputop-inform"),
        ("GputopUtilizationLow", "info", "gputop-inform"),
        ("GputopOomTargetMissed", "warning", "gputop-inform"),
        ("GputopOomTargetMissed", "critical", "gputop-page"),
        ("KubeNodeNotReady", "critical", "their-pager"),
        ("Watchdog", "none", "theirs"),
    ],
)
def test_merged_into_another_config_it_routes_our_alerts_alone(name, severity, receiver, tmp_path):
    config = yaml.safe_load(CONFIG.read_text())
    other_route = {"matchers": ["severity = critical"], "receiver": "their-pager"}
    config["route"] = {"receiver": "theirs", "routes": [*config["route"]["routes"], other_route]}
    config["receivers"] += [{"name": "theirs"}, {"name": "their-pager"}]
    (tmp_path / "merged.yml").write_text(yaml.safe_dump(config))
    command = ["config", "routes", "test", f"--config.file={tmp_path / 'merged.yml'}"]
    found = subprocess.check_output(
        [tool("amtool"), *command, f"alertname={name}", f"severity={severity}"], text=True
    )
    assert found.strip() == receiver


def test_a_missed_fleet_target_is_grouped_by_cluster_and_name(manager):
    manager.send([alert(name, "grouped") for name in ("UtilizationLow", "OomTargetMissed")])

    def groups():
        found = manager.client.get("/api/v2/alerts/groups", params={"filter": "cluster=grouped"}).json()
        return len(found) == 2 and sorted(found, key=lambda group: group["labels"]["alertname"])

    assert [(group["receiver"]["name"], group["labels"]) for group in wait_for(groups)] == [
        ("gputop-inform", {"cluster": "grouped", "alertname": name})
        for name in ("GputopOomTargetMissed", "GputopUtilizationLow")
    ]


def test_inhibitions_name_only_alerts_that_exist():
    for rule in yaml.safe_load(CONFIG.read_text())["inhibit_rules"]:
        for side in ("source_matchers", "target_matchers"):
            pattern = re.fullmatch(r'alertname =~? "(Gputop.*)"', rule[side][0])[1]
            matched = " ".join(name for name in ALERTS if re.fullmatch(pattern, name))
            assert all(word in matched for word in re.findall(r"\w+", pattern)), pattern
