"""The ClusterRoles for users, tested with the real commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.chart.helm import ROOT
from tests.chart.node import exporter, shared_gpu
from tests.chart.test_server import install
from tests.lab.processes import wait_for

PEOPLE = {"viewers": [{"kind": "User", "name": "ann"}], "operators": [{"kind": "Group", "name": "oncall"}]}


def gputop(kubeconfig, *args):
    command = [Path(sys.executable).with_name("gputop"), "--kubeconfig", kubeconfig, *args]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)


def may(cluster, user, *what):
    return cluster.kubectl("auth", "can-i", *what, f"--as={user}", check=False).returncode == 0


def test_a_viewer_reads_the_exporters_through_the_proxy_and_changes_nothing(cluster, netns, tmp_path):
    with shared_gpu(tmp_path, cluster) as gpu_node:
        install(cluster, values={"people": PEOPLE, "node": {"podAnnotations": {"lab/ip": "192.0.2.10"}}})
        viewer, flags = cluster.kubeconfig_for("ann"), [*gpu_node.flags, f"--kubeconfig={cluster.kubeconfig}"]

        def memory():
            (node,) = json.loads(gputop(viewer, "status", "-o", "json").stdout)["nodes"]
            return {pod["name"]: pod["memory_used_bytes"] for gpu in node["gpus"] for pod in gpu["pods"]}

        with exporter(tmp_path, *flags, address="192.0.2.10:9450", env=gpu_node.env):
            wait_for(lambda: memory() == {"desk-0": 2**30, "desk-1": 2**31})

    findings = gputop(viewer, "doctor", "-o", "json").stdout
    assert "findings" in json.loads(findings)
    assert "Forbidden: context" not in findings
    assert gputop(viewer, "cordon", "gpu-1", "--yes").returncode == 1
    assert not cluster.node("gpu-1")["spec"].get("unschedulable")
    assert not may(cluster, "ann", "get", "pods", "--subresource=proxy", "-n", "vdi")
    assert not may(cluster, "ann", "get", "secrets", "-n", "gputop")
    assert not may(cluster, "ann", "get", "pods", "--subresource=portforward", "-n", "gputop")


def test_port_forwards_are_allowed_on_request_and_only_where_the_proxy_is(api_server):
    api_server.add_namespace("monitoring")
    people = PEOPLE | {"portForward": True, "proxyNamespaces": ["monitoring"]}
    install(api_server, values={"people": people, "cluster": {"enabled": False}, "node": {"mode": "patch"}})

    def may_forward(verb, namespace):
        return may(api_server, "ann", verb, "pods", "--subresource=portforward", "-n", namespace)

    wait_for(lambda: may_forward("get", "gputop") and may_forward("create", "monitoring"))
    assert may(api_server, "ann", "get", "services", "-n", "monitoring")
    assert not may_forward("get", "default")


def test_only_operators_read_logs_and_they_suspend_only_where_asked(api_server):
    api_server.add_namespace("monitoring")
    people = PEOPLE | {"suspendNamespaces": ["monitoring", "absent"]}
    install(api_server, values={"people": people, "cluster": {"enabled": False}, "node": {"mode": "patch"}})
    oncall = "--as-group=oncall"
    wait_for(lambda: may(api_server, "bob", "patch", "deployments", "-n", "monitoring", oncall))
    assert not may(api_server, "bob", "patch", "deployments", "-n", "kube-system", oncall)
    assert not may(api_server, "ann", "patch", "deployments", "-n", "monitoring")
    wait_for(lambda: may(api_server, "bob", "get", "pods", "--subresource=log", oncall))
    wait_for(lambda: may(api_server, "ann", "list", "horizontalpodautoscalers"))
    assert not may(api_server, "ann", "get", "pods", "--subresource=log")


def test_the_manuals_example_installs_although_one_of_its_namespaces_is_missing(api_server):
    manual = (ROOT / "docs/install.md").read_text()
    (example,) = re.findall(r"```yaml\n(people:.*?)```", manual, re.DOTALL)
    # Other tests leave namespaces of the example's own names behind.
    values = yaml.safe_load(example.replace("gpu-operator", "absent"))
    api_server.add_namespace("monitoring")
    notes = install(api_server, values=values)
    assert "No role was bound in absent" in notes
    member = "--as-group=gpu-users"
    wait_for(lambda: may(api_server, "ann", "get", "pods", "--subresource=proxy", "-n", "monitoring", member))
    assert not may(api_server, "ann", "patch", "nodes", member)
    assert may(api_server, "bob", "patch", "nodes", "--as-group=gpu-oncall")


def test_an_operator_rebalances_drains_and_uncordons(cluster):
    labels = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "12"}
    cluster.add_node("gpu-1", gpus=12, labels=labels)
    cluster.add_deployment("web", replicas=9)
    cluster.add_node("gpu-2", gpus=12, labels=labels)
    install(cluster, values={"people": PEOPLE, "cluster": {"enabled": False}, "node": {"mode": "patch"}})
    operator = cluster.kubeconfig_for("bob", ["oncall"])

    def on_first():
        return sum(pod["spec"].get("nodeName") == "gpu-1" for pod in cluster.pods("app=web"))

    def run(*args):
        done = gputop(operator, *args, "--yes")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Forbidden: context" not in done.stdout + done.stderr

    run("rebalance", "--by", "slices", "--include-streaming")
    wait_for(lambda: on_first() == 8)
    run("drain", "gpu-1")
    assert on_first() == 0
    run("uncordon", "gpu-1")
    assert not cluster.node("gpu-1")["spec"].get("unschedulable")
