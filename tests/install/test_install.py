"""`gputop install` with the real Helm, on a real API server with its controllers and the scheduler."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
import yaml

from gputop import __version__
from tests.advice.objects import Doctor, thing
from tests.chart.helm import CHART, MANIFESTS, helm, render
from tests.lab.processes import Process, wait_for
from tests.lab.shell import Shell
from tests.lab.tools import tool

IMAGE = "registry.example.com/gputop-exporter:7"
UNLABELLED = {"nvidia.com/gpu.present": None}


@pytest.fixture
def namespace():
    """The lab keeps namespaces, and their labels, from one test to the next."""
    return f"ns-{uuid4().hex[:6]}"


@pytest.fixture
def shell(cluster, tmp_path):
    return Shell(tmp_path, cluster.kubeconfig)


def stored_values(cluster, namespace, release="gputop"):
    return json.loads(
        helm("get", "values", release, "-n", namespace, "-o=json", kubeconfig=cluster.kubeconfig)
    )


def exporters(cluster):
    return {pod["spec"].get("nodeName"): pod["spec"] for pod in cluster.pods("gputop.io/exporter=node")}


def namespace_labels(cluster, name):
    return cluster.request("GET", f"/api/v1/namespaces/{name}", check=False)["metadata"].get("labels")


def quoted_commands(text):
    return re.findall(r"`([^`]+)`", text)


def test_it_installs_on_every_gpu_node_and_an_upgrade_keeps_the_users_values_and_chooses_anew(
    cluster, shell, namespace
):
    cluster.add_node("cpu", gpus=0)
    cluster.add_node("bare", labels=UNLABELLED)
    cluster.add_node("reserved", taints=[{"key": "team", "value": "ml", "effect": "NoExecute"}])
    first = shell.run(
        f"gputop install -n {namespace} --image {IMAGE} --set 'port=9999,alerts.rules.GputopGpuHot.for=1m' -y"
    )
    assert "DaemonSet gputop-node: 2 of 2 Ready" in first
    assert re.search(r"gputop doctor\n(.|\n)* errors?, \d+ warnings?", first)
    assert exporters(cluster).keys() == {"bare", "reserved"}
    assert exporters(cluster)["bare"]["containers"][0]["image"] == IMAGE
    assert "runtimeClassName" not in exporters(cluster)["bare"]
    assert namespace_labels(cluster, namespace)["pod-security.kubernetes.io/enforce"] == "privileged"

    # A node joins that nothing selects, and doctor says so instead of advising a first install.
    cluster.add_node("later", labels=UNLABELLED)
    findings = Doctor("--kubeconfig", cluster.kubeconfig).findings
    (finding,) = (each for each in findings if "does not select" in each["message"])
    assert finding["subject"] == "node later"
    shell.run(finding["fix"])
    wait_for(lambda: "later" in exporters(cluster))

    # A value is changed with Helm alone, a node goes down, and the cluster gains a RuntimeClass.
    by_helm = ["--reuse-values", "--set=monitors.interval=30s"]
    helm("upgrade", "gputop", CHART, "-n", namespace, *by_helm, kubeconfig=cluster.kubeconfig)
    (stuck,) = (pod for pod in cluster.pods("gputop.io/exporter=node") if pod["spec"]["nodeName"] == "later")
    cluster.annotate_pod(stuck["metadata"]["name"], {"lab/hold": "true"}, namespace)
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    cluster.request("PATCH", "/api/v1/nodes/later/status", down)
    cluster.apply(thing("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
    cluster.request("DELETE", "/api/v1/nodes/reserved")
    printed = yaml.safe_load(shell.run(f"gputop install -n {namespace} -o yaml"))
    assert "Upgrade gputop-" in shell.run(f"gputop install -n {namespace} -y --no-wait")
    values = stored_values(cluster, namespace)
    assert printed == {key: value for key, value in values.items() if key != "chosenByInstall"}
    assert (values["port"], values["monitors"]["interval"], values["image"]["tag"]) == (9999, "30s", "7")
    assert values["alerts"]["rules"] == {"GputopGpuHot": {"for": "1m"}}
    assert values["node"]["runtimeClassName"] == "nvidia"
    assert "tolerations" not in values["node"]
    assert "DaemonSet/node" in render(values=printed)

    shell.run(f"gputop install -n {namespace} -y --no-wait --reset-values")
    values = stored_values(cluster, namespace)
    assert ("port" in values, values["image"]["tag"]) == (False, "7")


def test_prometheus_selects_what_it_installs_as_doctor_sees_it(cluster, shell, namespace):
    kinds = {"Prometheus": "prometheuses", "PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"}
    crds = [cluster.add_crd("monitoring.coreos.com", *names) for names in kinds.items()]
    try:
        release, monitored = {"matchLabels": {"release": "kps"}}, {"matchLabels": {"monitored": "true"}}
        spec = {"podMonitorSelector": release, "podMonitorNamespaceSelector": monitored}
        spec |= {"ruleSelector": release, "ruleNamespaceSelector": {}}
        cluster.apply(thing("monitoring.coreos.com/v1", "Prometheus", "kps", "monitoring", spec=spec))

        def findings():
            found = Doctor("--kubeconfig", cluster.kubeconfig).findings
            return [each for each in found if each["check"] == "prometheus"]

        (missing,) = findings()
        shell.run(f"{missing['fix']} -n {namespace} --image {IMAGE} -y --no-wait")
        assert findings() == []
    finally:
        cluster.kubectl("delete", *crds)


def test_the_wait_passes_over_a_node_that_is_down(cluster, shell, namespace):
    cluster.add_node("up")
    cluster.add_node("down", memory="1Mi")  # Its pod stays Pending.
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    cluster.request("PATCH", "/api/v1/nodes/down/status", down)
    printed = shell.run(f"gputop install -n {namespace} --image {IMAGE} -y", check=False).stdout
    assert "DaemonSet gputop-node: 1 of 1 Ready\n" in printed
    assert "gputop doctor\n" in printed


@pytest.mark.long
def test_a_release_made_with_helm_alone_keeps_its_name_its_values_and_its_image(cluster, shell, namespace):
    cluster.add_namespace(namespace)
    own = {"node": {"runtimeClassName": "mine"}, "settings": {"xids": {"109": "warning"}}}
    helm("install", "gpus", CHART, "-n", namespace, values=own, kubeconfig=cluster.kubeconfig)
    elsewhere = shell.run(f"gputop install -n {namespace}-2 --image {IMAGE} -y", check=False)
    assert (elsewhere.returncode, f"add -n {namespace}." in elsewhere.stderr) == (1, True)

    shell.run(f"gputop install -n {namespace} -y --no-wait")
    values = stored_values(cluster, namespace, "gpus")
    assert (values["node"]["runtimeClassName"], values["settings"]) == ("mine", own["settings"])
    assert values["image"] == {"repository": "localhost/gputop-exporter", "tag": __version__}

    # A move that is refused or not confirmed leaves the release where it is.
    assert shell.run(f"gputop install -n {namespace}-2 --move", check=False).returncode == 1
    assert cluster.kubectl("get", "daemonsets", "-A", "-o=jsonpath={..metadata.namespace}") == namespace
    shell.run(f"gputop install -n {namespace}-2 --move -y --no-wait")
    assert stored_values(cluster, f"{namespace}-2", "gpus")["settings"] == own["settings"]
    assert cluster.kubectl("get", "daemonsets,secrets", "-n", namespace, "-o=name") == ""


@pytest.mark.long
def test_later_runs_change_one_value_at_a_time_whatever_else_has_happened(cluster, shell, namespace):
    def values_after(flags):
        shell.run(f"gputop install -n {namespace} -y --no-wait {flags}")
        return stored_values(cluster, namespace)

    variables = [{"name": "A", "value": "a"}, {"name": "B", "value": "b"}]
    own = {"node": {"extraEnv": variables, "nodeSelector": None}, "port": 9999, "cluster": None}
    (shell.folder / "own.yaml").write_text(yaml.safe_dump(own | {"settings": {"budgets": {"max": 2**34}}}))
    assert "digest" in values_after(f"--image {IMAGE}@sha256:{'0' * 64} -f own.yaml")["image"]
    shell.run(f"kubectl -n {namespace} set resources daemonset/gputop-node --limits=memory=1Gi")
    values = values_after("--set 'node.extraEnv[1].value=c,image.tag=v8,settings.interval=5'")
    assert values["node"]["extraEnv"] == [variables[0], {"name": "B", "value": "c"}]
    assert values["image"] == {"repository": IMAGE.partition(":")[0], "tag": "v8"}
    values = values_after("--unset port --set settings.interval=null")
    assert ("port" in values, values["node"]["nodeSelector"]) == (False, None)
    assert values["settings"] == {"budgets": {"max": 2**34}}

    # The history of an uninstalled release does not excuse a second install.
    helm("uninstall", "gputop", "-n", namespace, "--keep-history", kubeconfig=cluster.kubeconfig)
    shell.run(f"gputop install -n {namespace}-2 --release two --image {IMAGE} -y --no-wait")
    assert "count everything twice" in shell.run(f"gputop install -n {namespace} -y", check=False).stderr


def test_a_signal_stops_helm_says_so_and_leaves_no_file(cluster, shell, namespace, tmp_path):
    (shell.bin / "helm").unlink()
    hangs = f'if [ "$1" = upgrade ]; then touch started; exec sleep 600; fi; exec {tool("helm")} "$@"'
    (shell.bin / "helm").write_text(f"#!/bin/sh\n{hangs}\n")
    (shell.bin / "helm").chmod(0o755)
    command = [shell.bin / "gputop", "install", "-n", namespace, "--image", IMAGE, "-y"]
    with Process(command, tmp_path / "log", env=shell.env | {"TMPDIR": tmp_path}, cwd=tmp_path) as process:
        process.wait_until((tmp_path / "started").exists)
        assert process.stop(signal.SIGTERM) == 1
    assert "Some objects may have been written" in process.output()
    assert not list(tmp_path.glob("gputop-install-*"))


def test_nothing_is_written_without_consent_helm_an_image_or_valid_values(cluster, shell, namespace):
    cluster.add_node("a")
    install = f"gputop install -n {namespace}"
    (shell.folder / "lower-case.yaml").write_text("node: {onlyWhile: [{key: a, operator: in}]}")
    for line, said in {
        f"{install} --image {IMAGE}": "Add --yes",
        f"{install} --image {IMAGE} -y --readonly": "read-only",
        f"{install} -y": "gputop bundle gputop-bundle\n  docker build",
        f"{install} --image {IMAGE} -y --set node.mode=both": "node/mode",
        f"{install} --image {IMAGE} -y --set nodes": '"nodes" has no value',
        f"{install} --image {IMAGE} -y --set node=3": "must be a mapping",
        f"{install} --image {IMAGE} -y --set settings.targets.utilisation.min=0.5": "Did you mean",
        f"{install} --image {IMAGE} -y -f lower-case.yaml": "NotIn",
        f"PATH=/nowhere {shell.bin}/{install} --image {IMAGE} -y": "Helm is not on the PATH",
    }.items():
        done = shell.run(line, check=False)
        assert (done.returncode, said in done.stderr.replace("node.mode", "node/mode")) == (1, True), (
            done.stderr
        )
    for flag in ("--dry-run", "--dry-run=server"):
        assert "nothing was changed" in shell.run(f"{install} --image {IMAGE} {flag}")
    assert namespace_labels(cluster, namespace) is None


def test_a_missing_permission_is_named_before_anything_is_written(cluster, shell, namespace):
    cluster.add_node("a")
    install = f"gputop install -n {namespace} --image {IMAGE} --as ann -y --no-wait"
    cluster.grant("ann", "get list watch", "nodes pods")
    assert "'list' on 'secrets'" in shell.run(install, check=False).stderr
    assert "extraGpuNodes" not in shell.run(f"{install} -o yaml")

    cluster.grant("ann", "get list create update patch", "secrets namespaces configmaps serviceaccounts")
    for group in ("apps", "node.k8s.io", "monitoring.coreos.com"):
        cluster.grant("ann", "get list create patch", "*", group=group)
    rbac = {
        "resources": "clusterroles clusterrolebindings roles rolebindings",
        "group": "rbac.authorization.k8s.io",
    }
    cluster.grant("ann", "get list create patch", **rbac)
    refused = shell.run(install, check=False)
    assert re.search(r"missing the RBAC permission to .*'get' on 'persistentvolumeclaims'", refused.stderr)
    assert namespace_labels(cluster, namespace) is None

    cluster.grant("ann", "escalate bind", **rbac)
    # What gputop asked about is enough for Helm, which goes to the same cluster whatever its variables say.
    assert "is at revision 1" in shell.run(f"HELM_KUBEAPISERVER=https://127.0.0.1:1 {install}")


@pytest.mark.long
def test_it_leaves_alone_what_another_chart_tool_or_person_owns(cluster, shell, namespace, tmp_path):
    def refusal(flags=f"-n {namespace}"):
        done = shell.run(f"gputop install --image {IMAGE} -y --no-wait {flags}", check=False)
        assert (done.returncode, "nothing was changed" in done.stderr) == (1, True), done.stderr
        return done.stderr

    strict = {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}
    cluster.apply(thing("v1", "Namespace", namespace, meta=strict))
    (relabel,) = quoted_commands(refusal())
    shell.run(relabel)

    (tmp_path / "platform").mkdir()
    (tmp_path / "platform/Chart.yaml").write_text("{apiVersion: v2, name: platform, version: 1.0.0}")
    helm("install", "all", tmp_path / "platform", "-n", namespace, kubeconfig=cluster.kubeconfig)
    assert "is of the chart platform-1.0.0" in refusal(f"-n {namespace} --release all")

    cluster.add_namespace("gputop")
    objects = [
        obj
        for obj in yaml.safe_load_all((MANIFESTS / "gputop.yaml").read_text())
        if obj["kind"] != "Namespace"
    ]
    cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(objects))
    (delete,) = quoted_commands(refusal())
    tracked = "argocd.argoproj.io/tracking-id=gpus:rbac/ClusterRoleBinding:gputop/gputop-exporter"
    cluster.kubectl("annotate", "clusterrolebinding", "gputop-exporter", tracked)
    assert "Argo CD Application gpus" in refusal()
    shell.run(f"{delete} --wait=false")
    shell.run(f"gputop install --image {IMAGE} -y --no-wait -n {namespace}")


@pytest.mark.long
def test_an_image_that_cannot_be_pulled_ends_the_wait_with_what_to_do(cluster, shell, namespace):
    cluster.add_node("a")
    (shell.folder / "manual.yaml").write_text("node: {podAnnotations: {lab/manual: 'true'}}")
    manual = "-f manual.yaml"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(
            shell.run, f"gputop install -n {namespace} --image {IMAGE} -y {manual}", check=False
        )
        (pod,) = wait_for(
            lambda: [pod for pod in cluster.pods("gputop.io/exporter=node") if "nodeName" in pod["spec"]]
        )
        container = {
            "name": "gputop-exporter",
            "image": IMAGE,
            "imageID": "",
            "ready": False,
            "restartCount": 0,
        }
        status = {"containerStatuses": [container | {"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
        cluster.request(
            "PATCH",
            f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}/status",
            {"status": status},
        )
        done = running.result()
    assert (done.returncode, f"node a cannot get the image {IMAGE}" in done.stderr) == (1, True)

    # The next run does not blame the pod that it found, but says at its timeout what that waits for.
    late = shell.run(f"gputop install -n {namespace} -y --timeout 1s", check=False)
    assert (late.returncode, "not Ready after 1" in late.stderr, "ImagePullBackOff" in late.stderr) == (
        1,
        True,
        True,
    )
    for command in quoted_commands(late.stderr):
        shell.run(command)
