"""The commands that doctor's checks of nodes and pods print, run in a shell against a real API server."""

import pytest

from gputop.model.k8s.pod_spec import DRIVER_CAPABILITIES
from tests.advice.objects import (
    GPU,
    TAINT,
    Doctor,
    bare_node,
    dcgm_exporter,
    needs_one_of,
    node,
    operator_plugin,
    owned_by,
    plain_plugin,
    plugin_pod,
    pod,
    policy,
    thing,
    with_pod_spec,
)
from tests.chart.helm import CHART, helm
from tests.lab.controlplane import is_ready
from tests.lab.exporter import GpuNode
from tests.lab.processes import wait_for
from tests.lab.shell import Shell


@pytest.fixture
def shell(cluster, tmp_path):
    """Run a line as a user would. An install is confirmed, and not waited for."""
    users = Shell(tmp_path, cluster.kubeconfig)

    def run(line, allowed_error=None):
        done = users.run(line.replace(" install -n", " install --yes --no-wait -n"), check=False)
        assert done.returncode == 0 or (allowed_error and allowed_error in done.stderr), (line, done.stderr)
        return done.stdout

    return run


@pytest.fixture
def with_policy(cluster):
    cluster.add_crd("nvidia.com", "ClusterPolicy", "clusterpolicies", "Cluster")
    yield
    cluster.request("DELETE", "/apis/nvidia.com/v1/clusterpolicies")


def fixes(cluster, check, *flags):
    found = Doctor("--kubeconfig", cluster.kubeconfig, *flags).findings
    return [finding["fix"] for finding in found if finding["check"] == check and not finding["skipped"]]


def test_the_server_takes_the_command_of_each_other_finding(cluster, shell, with_policy):
    cluster.run_controllers(False)
    stopped, down = node("stopped", 4), node("down", labels={f"{GPU}-driver-upgrade-state": "upgrade-failed"})
    stopped["status"]["allocatable"] = stopped["status"]["capacity"] | {GPU: "0"}
    down["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    barred = node("barred", taints=[{"key": "team", "effect": "NoSchedule"}])
    untainted = node("untainted", labels={"nvidia.com/mig.config.state": "failed"}, taints=())
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
    old_plugin = operator_plugin()
    old_plugin["spec"]["template"]["spec"]["containers"][0]["image"] = "example/k8s-device-plugin:v0.11.0"
    cluster.load(
        [
            *(stopped, down, barred, untainted, policy(state="notReady"), old_plugin),
            *(plugin_pod("stopped"), plugin_pod("stopped", "other-nvidia-device-plugin")),
            pod("rejected", "barred", status=rejected),
            pod("greedy", "stopped", slices=2),
            pod("web-1", "stopped", limits={}, meta=owned_by("Deployment", "web")),
            pod(
                "gpu-operator-1",
                "stopped",
                namespace="gpu-operator",
                slices=0,
                meta={"labels": {"app": "gpu-operator"}},
            ),
        ]
    )
    cluster.add_deployment("web", namespace="team", wait=False)
    cluster.add_deployment("gpu-operator", namespace="gpu-operator", wait=False)
    found = Doctor("--kubeconfig", cluster.kubeconfig).findings
    commands = [finding for finding in found if finding["fix"].startswith("kubectl")]
    assert {finding["check"] for finding in commands} >= {
        *("node", "operator", "pods", "plugin-version", "toleration", "taint", "admission", "unhealthy"),
        *("driver-upgrade", "mig-config", "many-slices", "memory-limit"),
    }
    for command in dict.fromkeys(finding["fix"] for finding in commands):
        # These nodes have no kubelet, so a request for logs ends when the server looks for one.
        shell(command, allowed_error="no preferred addresses found" if " logs " in command else None)
    assert fixes(cluster, "admission") == fixes(cluster, "taint") == []


def test_the_label_gives_a_daemonset_that_matched_no_node_its_pod(cluster, shell):
    terms = ("feature.node.kubernetes.io/pci-10de.present", "In", "true"), (f"{GPU}.present", "In", "true")
    machine = bare_node("talos", {"extensions.talos.dev/nvidia-container-toolkit-lts": "570"}, [TAINT])
    cluster.load([machine, bare_node("cpu"), with_pod_spec(plain_plugin(), affinity=needs_one_of(*terms))])
    [fix] = fixes(cluster, "plugin-daemonset")
    shell(fix)
    [started] = wait_for(
        lambda: [p for p in cluster.pods(namespace="kube-system") if p["spec"].get("nodeName")]
    )
    assert (started["spec"]["nodeName"], fixes(cluster, "plugin-daemonset")) == ("talos", [])


def test_the_fix_for_a_streaming_deployment_gives_its_pods_video(cluster, shell):
    cluster.add_node("n")
    container = {
        "name": "player",
        "image": "example/jellyfin",
        "env": [{"name": DRIVER_CAPABILITIES, "value": "compute,utility"}],
        "resources": {"limits": {GPU: "1"}},
    }
    cluster.add_deployment("media", spec={"containers": [container]})
    [fix] = fixes(cluster, "video")
    shell(fix)

    def values():
        return [pod["spec"]["containers"][0]["env"][0]["value"] for pod in cluster.pods("app=media")]

    wait_for(lambda: values() == ["compute,utility,video"])
    assert fixes(cluster, "video") == []


def test_the_fixes_that_tell_dcgm_exporter_a_resource_name(cluster, shell, with_policy):
    cluster.load([node("n", 4, resource=f"{GPU}.shared"), dcgm_exporter()])
    [fix] = fixes(cluster, "dcgm-resource")
    shell(fix)
    assert fixes(cluster, "dcgm-resource") == []
    shell("kubectl -n gpu-operator delete daemonset nvidia-dcgm-exporter")
    managed, other = policy(), {"name": "DCGM_EXPORTER_INTERVAL", "value": "5000"}
    managed["spec"]["dcgmExporter"] = {"env": [other]}
    cluster.load([managed, operator_plugin(), dcgm_exporter(owned_by("ClusterPolicy", "cluster-policy"))])
    [fix] = fixes(cluster, "dcgm-resource")
    shell(fix)
    spec = cluster.request("GET", "/apis/nvidia.com/v1/clusterpolicies/cluster-policy")["spec"]
    assert spec["dcgmExporter"]["env"] == [other, {"name": "NVIDIA_RESOURCE_NAMES", "value": f"{GPU}.shared"}]


def exporter_pod(cluster, namespace, check=lambda pod: True):
    """Wait until the node exporter has one pod, which is in this namespace and passes the check."""

    def only_pod():
        pods = cluster.pods("gputop.io/exporter=node", namespace)
        return len(pods) == 1 and is_ready(pods[0]) and check(pods[0]) and pods[0]

    return wait_for(only_pod)


@pytest.mark.long
def test_each_fix_for_an_exporter_without_the_driver_works_on_the_chart(
    cluster, shell, with_policy, tmp_path
):
    cluster.add_namespace("watch")
    cluster.add_namespace("gpu-operator")
    with GpuNode(tmp_path, "gpu-1", cluster) as machine:
        machine.apply(state="absent")
        flags = "--exporter", machine.start().url
        values = {"cluster": {"enabled": False}, "port": 9999}
        helm("install", "gpus", CHART, "-n", "watch", values=values, kubeconfig=cluster.kubeconfig)

        def apply_fix():
            [fix] = fixes(cluster, "nvml", *flags)
            shell(fix)
            return fix

        exporter_pod(cluster, "watch")
        cluster.apply(thing("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
        apply_fix()
        exporter_pod(cluster, "watch", lambda pod: pod["spec"].get("runtimeClassName") == "nvidia")
        apply_fix()
        exporter_pod(
            cluster, "watch", lambda pod: pod["spec"]["containers"][0]["securityContext"]["privileged"]
        )
        with_nri = policy()
        with_nri["spec"]["cdi"] = {"enabled": True, "nriPluginEnabled": True}
        cluster.apply(with_nri)
        shell("kubectl delete runtimeclass nvidia")
        assert "runtimeClassName=nvidia" not in apply_fix()
        # No garbage collector runs here.
        shell("kubectl -n watch delete pods --all --wait=false")
        moved = exporter_pod(cluster, "gpu-operator")
        assert "nvidia.cdi.k8s.io/container.gputop-exporter" in moved["metadata"]["annotations"]
        assert "runtimeClassName" not in moved["spec"]
        assert moved["spec"]["containers"][0]["ports"][0]["containerPort"] == 9999
        wait_for(lambda: not cluster.pods(namespace="watch"))
        apply_fix()
        exporter_pod(cluster, "gpu-operator", lambda pod: pod["metadata"]["uid"] != moved["metadata"]["uid"])
