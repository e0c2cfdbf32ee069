"""The chart's guard: its permissions, and its pod's command on a real API server."""

import signal
import subprocess

import msgspec
import pytest

from gputop.feeds.discovery import exporter_port
from gputop.guard.permissions import write_permissions
from gputop.model.guard import POLICIES
from gputop.model.k8s.objects import Pod
from tests.actions.rig import add_nodes, events, fill
from tests.chart.helm import HelmError, render
from tests.chart.test_server import install
from tests.guard.rig import LOST, NodeCards
from tests.lab.exporter import BIN
from tests.lab.mock import serve
from tests.lab.processes import free_port, wait_for


def writes_granted(objects):
    rules = (rule for name, each in objects.items() if "Role/guard" in name for rule in each["rules"])
    return {
        (verb, resource, name)
        for rule in rules
        for verb in set(rule["verbs"]) - {"get", "list", "watch"}
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }


@pytest.mark.parametrize("act", [[], *([policy] for policy in POLICIES)], ids=str)
def test_it_may_write_exactly_what_its_acting_policies_need(act):
    objects = render(values={"guard": {"enabled": True, "act": act, "suspendNamespaces": ["lab"]}})
    needed = {
        (verb, at.rbac_resource.partition(".")[0], at.name)
        for verb, at in write_permissions(act)
        if verb != "get"
    }
    suspends = objects.pop("ClusterRole/guard-suspend", None)
    assert writes_granted(objects) == needed
    assert (suspends is not None) == (act == ["idle"])
    assert "ClusterRoleBinding/guard-suspend" not in objects
    assert exporter_port(msgspec.convert(objects["Deployment/guard"]["spec"]["template"], Pod)) is None


def test_values_that_could_not_work_are_refused():
    with pytest.raises(HelmError, match=r"guard\.suspendNamespaces"):
        render(values={"guard": {"enabled": True, "act": ["idle"]}})
    with pytest.raises(HelmError, match="turns it off"):
        render(
            values={
                "guard": {"enabled": True, "act": ["faults"]},
                "settings": {"guard": {"faults": {"enabled": False}}},
            }
        )


def test_its_pod_reads_the_exporters_directly_ignores_an_impostor_and_acts_with_the_charts_rbac(
    cluster, netns, tmp_path
):
    add_nodes(cluster, "bad", "good")
    fill(cluster, {"bad": [1000], "good": [1000]})
    cards, port = NodeCards(cluster), free_port()
    cards.facts = LOST
    settings = {"guard": {"faults": {"evict_after": "1ms", "max_cordoned": 1}}}
    nowhere = {"nodeSelector": {"no": "node"}}
    values = {
        "guard": {"enabled": True, "act": ["faults"]},
        "settings": settings,
        "node": nowhere,
        "port": port,
    }
    install(cluster, values=values)
    spec = {
        "containers": [
            {"name": "main", "image": "none", "ports": [{"name": "gputop", "containerPort": port}]}
        ]
    }
    cluster.add_pod("exporter", "bad", namespace="gputop", ip="192.0.2.10", spec=spec)
    cluster.add_pod("impostor", "good", namespace="tenant", ip="192.0.2.11", spec=spec)

    pod = cluster.request("GET", "/apis/apps/v1/namespaces/gputop/deployments/gputop-guard")["spec"][
        "template"
    ]["spec"]
    stored = cluster.request("GET", "/api/v1/namespaces/gputop/configmaps/gputop-settings")["data"]
    (config := tmp_path / "settings.yaml").write_text(stored["settings.yaml"])
    kubeconfig = cluster.write_kubeconfig({"token": cluster.token_for(pod["serviceAccountName"], "gputop")})
    (container,) = pod["containers"]
    words = [BIN / container["command"][0], *container["command"][1:], *container["args"]]
    words += [f"--kubeconfig={kubeconfig}", f"--config={config}", f"--listen=127.0.0.1:{port}"]

    def snapshot(node):
        return lambda request: msgspec.json.encode(cards.snapshot(node, cluster.pods()))

    with (
        serve(snapshot("bad"), "192.0.2.10", port),
        serve(snapshot("good"), "192.0.2.11", port) as impostor,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as guard,
    ):
        try:
            wait_for(lambda: guard.poll() is not None or "Evicted" in dict(events(cluster)))
        finally:
            guard.send_signal(signal.SIGTERM)
            said = guard.communicate(timeout=60)[0]
    assert [(reason, name[:3]) for reason, name in events(cluster)] == [
        ("Cordoned", "bad"),
        ("Evicted", "bad"),
    ], said
    assert (guard.returncode, impostor.requests) == (0, [])
    assert "namespace tenant are ignored" in said
    assert "Forbidden" not in said
