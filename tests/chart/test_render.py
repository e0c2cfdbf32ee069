import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from gputop import __version__
from gputop.settings import load_settings
from tests.chart.helm import CHART, MANIFESTS, OPERATOR_KINDS, PRESETS, HelmError, helm, render
from tests.grafana.typescript import misfits
from tools.generate import manifests
from tools.generate.dashboards.build import files as dashboards
from tools.generate.rule_tests import ALERTS, RULES


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def node_pod(*flags, values=None):
    return pod_of(render(*flags, values=values)["DaemonSet/node"])


def rules_of(objects):
    return [rule for group in objects["PrometheusRule/rules"]["spec"]["groups"] for rule in group["rules"]]


def test_helm_lints_the_chart_whose_version_is_the_programs():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_committed_manifests_are_current():
    assert {path: path.read_text() for path in MANIFESTS.iterdir()} == manifests.files(), (
        "run `make generate`"
    )


def test_node_exporter_has_the_least_privilege_that_it_needs():
    pod = node_pod()
    (container,) = pod["containers"]
    assert pod["hostPID"]
    assert container["securityContext"] == {
        "runAsUser": 0,
        "runAsNonRoot": False,
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert [v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v] == [
        "/var/lib/kubelet/pod-resources"
    ]
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    assert "nvidia.com" not in json.dumps(container["resources"])
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "gputop"}
    assert container["image"] == f"localhost/gputop-exporter:{__version__}"
    assert "--dcgm=auto" in container["args"]


@pytest.mark.parametrize(
    ("preset", "needed"),
    [
        ("mig", '"add": ["SYS_ADMIN"]'),
        ("mig", "NVIDIA_MIG_MONITOR_DEVICES"),
        ("openshift", '"privileged": true'),
        ("gke", '"path": "/home/kubernetes/bin/nvidia"'),
        ("k3s", '"runtimeClassName": "nvidia"'),
        ("k0s", '"path": "/var/lib/k0s/kubelet/pod-resources"'),
        ("microk8s", '"path": "/var/snap/microk8s/common/var/lib/kubelet/pod-resources"'),
    ],
)
def test_preset_gives_the_node_exporter_what_its_platform_needs(preset, needed):
    assert needed in json.dumps(node_pod("--values", PRESETS[preset]))


def test_cdi_takes_the_place_of_the_runtime_class():
    template = render("--set=node.cdi=true")["DaemonSet/node"]["spec"]["template"]
    assert "runtimeClassName" not in template["spec"]
    assert "nvidia.cdi.k8s.io/container.gputop-exporter" in template["metadata"]["annotations"]


def test_in_cdi_mode_an_init_container_waits_for_the_toolkits_file_but_not_for_ever(tmp_path):
    pod = node_pod("--set=node.cdi=true")
    (init,) = pod["initContainers"]
    (mount,) = init["volumeMounts"]
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
    *command, file = init["command"]
    assert file.replace(mount["mountPath"], volume["hostPath"]["path"], 1) == (
        "/run/nvidia/validations/toolkit-ready"
    )

    def sleeps(sleep):
        (tmp_path / "sleep").write_text(f'#!/bin/sh\necho "slept $1"\n{sleep}')
        (tmp_path / "sleep").chmod(0o755)
        env = {"PATH": f"{tmp_path}:{os.defpath}"}
        printed = subprocess.check_output([*command, "ready"], cwd=tmp_path, env=env, text=True)
        return sum(map(int, re.findall(r"slept (\d+)", printed)))

    assert 590 <= sleeps("") <= 600
    assert sleeps("touch ready") == 2
    assert "initContainers" not in node_pod()
    assert "initContainers" not in node_pod("--set=node.cdi=true,node.toolkitReadyFile=")


def test_the_exporter_restarts_without_the_driver_unless_the_settings_say_otherwise():
    def restarts(values):
        (container,) = node_pod(values=values)["containers"]
        variables = {each["name"]: each["value"] for each in container["env"] if "value" in each}
        return load_settings(environ=variables).exporter.restart_without_driver

    assert restarts(None)
    assert not restarts({"settings": {"exporter": {"restart_without_driver": False}}})


def test_values_from_before_a_key_was_added_still_render():
    """`helm upgrade --reuse-values` brings no new default."""
    absent = {"node": {"toolkitReadyFile": None, "dra": None, "extraGpuNodes": None, "cdi": True}}
    assert node_pod(values=absent | {"image": {"digest": None}}) == node_pod("--set=node.cdi=true")


def test_sidecar_reads_the_dcgm_exporter_of_its_own_pod():
    exporter, dcgm_exporter = node_pod("--set=node.mode=sidecar")["containers"]
    assert f"--dcgm=http://127.0.0.1:{dcgm_exporter['ports'][0]['containerPort']}/metrics" in exporter["args"]


def test_settings_reach_the_exporter_as_written_and_restart_it(tmp_path):
    wanted = {"xids": {"109": "warning"}, "budgets": {"max": 2**34}, "thresholds": {"temperature": 88}}
    objects = render(values={"settings": wanted})
    (tmp_path / "settings.yaml").write_text(objects["ConfigMap/settings"]["data"]["settings.yaml"])
    settings = load_settings(str(tmp_path / "settings.yaml"))
    assert (settings.xids, settings.budgets.max, settings.thresholds.temperature) == (
        {109: "warning"},
        2**34,
        88,
    )
    for name in ("DaemonSet/node", "Deployment/cluster"):
        assert objects[name]["spec"]["template"] != render()[name]["spec"]["template"]


def test_without_the_operators_crds_it_creates_plain_config_instead():
    objects = render()
    assert not [
        name for name in objects if name.startswith(("PodMonitor", "PrometheusRule")) or "dashboard" in name
    ]
    assert "ConfigMap/scrape-config" in objects
    groups = yaml.safe_load(objects["ConfigMap/rules"]["data"]["gputop.rules.yml"])["groups"]
    assert [rule for group in groups for rule in group["rules"]] == RULES


def test_a_packaged_chart_holds_the_rules_and_dashboards_unchanged(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    objects = render(*OPERATOR_KINDS, chart=next(tmp_path.glob("*.tgz")))
    assert rules_of(objects) == RULES
    packaged = {
        k: v for name, obj in objects.items() if "/dashboard-" in name for k, v in obj["data"].items()
    }
    assert packaged == {path.name: text for path, text in dashboards().items()}


def test_a_chart_that_has_lost_its_links_says_so(tmp_path):
    shutil.copytree(CHART, tmp_path / "chart", ignore=shutil.ignore_patterns("files"))
    with pytest.raises(HelmError, match="symbolic link to alerts/rules"):
        render(chart=tmp_path / "chart")


def test_monitors_relabel_as_the_plain_scrape_config_does():
    values = {"monitors": {"cluster": "eu"}}
    jobs = yaml.safe_load(render(values=values)["ConfigMap/scrape-config"]["data"]["config"])[
        "scrape_configs"
    ]
    objects = render(*OPERATOR_KINDS, values=values)
    for role, job in zip(("node", "cluster"), jobs, strict=True):
        (endpoint,) = objects[f"PodMonitor/{role}"]["spec"]["podMetricsEndpoints"]
        steps = [step for step in job["relabel_configs"] if step["action"] != "keep"]
        assert endpoint["honorLabels"]
        assert endpoint["relabelings"] == json.loads(
            json.dumps(steps).replace('_label"', 'Label"').replace("_labels", "Labels")
        )


def test_monitors_and_rules_have_the_release_label_and_fit_the_operators_schema(tmp_path):
    objects = render("--values", PRESETS["kube-prometheus-stack"], "--set=monitors.cluster=eu")
    checks = {n: (f"I{obj['kind']}", obj) for n, obj in objects.items() if "coreos" in obj["apiVersion"]}
    assert [obj["metadata"]["labels"]["release"] for _, obj in checks.values()] == [
        "kube-prometheus-stack"
    ] * 3
    imports = (
        "import type { IPodMonitor, IPrometheusRule } "
        "from '@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1';"
    )
    misspelt = json.loads(json.dumps(objects["PodMonitor/node"]).replace("honorLabels", "honourLabels"))
    found = misfits(tmp_path, imports, checks | {"misspelt": ("IPodMonitor", misspelt)})
    assert set(found) == {"misspelt"}, found


def test_every_alert_can_be_turned_off():
    values = {"alerts": {"rules": {name: {"enabled": False} for name in ALERTS}}}
    assert rules_of(render(*OPERATOR_KINDS, values=values)) == [rule for rule in RULES if "record" in rule]


def test_a_change_to_one_alert_leaves_the_others():
    changes = {"GputopGpuHot": {"severity": "critical", "for": "1m"}, "GputopIdleHolder": {"enabled": False}}
    values = {
        "alerts": {"rules": changes, "runbookUrl": "https://wiki.example/gpu", "alertLabels": {"team": "gpu"}}
    }
    alerts = {rule.get("alert"): rule for rule in rules_of(render(*OPERATOR_KINDS, values=values))}
    assert set(ALERTS) - set(alerts) == {"GputopIdleHolder"}
    hot, throttled = alerts["GputopGpuHot"], alerts["GputopGpuThrottled"]
    assert (hot["for"], hot["labels"]) == ("1m", {"severity": "critical", "team": "gpu"})
    assert (throttled["for"], throttled["labels"]) == ("10m", {"severity": "warning", "team": "gpu"})
    assert hot["annotations"]["runbook_url"] == "https://wiki.example/gpu#gputopgpuhot"


def test_disabling_the_cluster_exporter_also_disables_its_alert():
    objects = render(*OPERATOR_KINDS, "--set=cluster.enabled=false")
    assert not [name for name in objects if name.endswith("/cluster")]
    assert "GputopClusterRoleMissing" not in [rule.get("alert") for rule in rules_of(objects)]


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("alerts.rules.GputopHot.enabled=false", "GputopHot"),
        ("node.mode=both", "mode"),
        ("nodes.mig=true", "nodes"),
    ],
)
def test_a_wrong_value_is_refused_by_name(flag, named):
    with pytest.raises(HelmError, match=named):
        render("--set", flag)


def test_only_the_cluster_exporter_may_read_events():
    objects = render()
    assert "events" not in json.dumps(objects["ClusterRole/exporter"])
    assert objects["ClusterRole/event-reader"]["rules"] == [
        {"apiGroups": [""], "resources": ["events"], "verbs": ["list", "watch"]}
    ]
    assert [subject["name"] for subject in objects["ClusterRoleBinding/event-reader"]["subjects"]] == [
        pod_of(objects["Deployment/cluster"])["serviceAccountName"]
    ]
    assert "ClusterRole/event-reader" not in render("--set=cluster.enabled=false")


def test_only_the_cluster_exporter_may_read_logs_and_only_when_asked():
    assert "pods/log" not in json.dumps(render()["ClusterRole/exporter"])
    assert "ClusterRole/log-reader" not in render()
    objects = render("--set=cluster.readLogs=true")
    assert "--read-logs" in pod_of(objects["Deployment/cluster"])["containers"][0]["args"]
    assert objects["ClusterRole/log-reader"]["rules"] == [
        {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}
    ]
    assert [subject["name"] for subject in objects["ClusterRoleBinding/log-reader"]["subjects"]] == [
        pod_of(objects["Deployment/cluster"])["serviceAccountName"]
    ]
