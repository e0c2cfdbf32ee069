"""The fit against the real scheduler, on seeded pods that are each held to one node."""

import random

import msgspec

from gputop.model.fleet import NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.plan.fit import Placement
from tests.lab.processes import wait_for
from tests.plan.fleets import fleet

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEYS = ("kubernetes.io/hostname", "zone")


def draw_spec(draw, node):
    def selector():
        return {"matchLabels": {"app": draw.choice("xyz")}}

    def term():
        reach = draw.choice([{}, {}, {"namespaceSelector": {}}, {"namespaces": ["other"]}])
        return {REQUIRED: [{"topologyKey": draw.choice(KEYS), "labelSelector": selector()} | reach]}

    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [only]}}}
    affinity |= {kind: term() for kind in ("podAffinity", "podAntiAffinity") if draw.random() < 0.2}
    spread = {
        "maxSkew": 1,
        "topologyKey": draw.choice(KEYS),
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": selector(),
        "nodeAffinityPolicy": "Ignore",
        "nodeTaintsPolicy": draw.choice(["Honor", "Ignore"]),
    }
    ports = [{"containerPort": 80, "hostPort": 80}] if draw.random() < 0.2 else []
    resources = {
        "requests": {"cpu": draw.choice(["100m", "1"])},
        "limits": {"nvidia.com/gpu": draw.choice("012")},
    }
    return {
        "containers": [{"name": "main", "image": "none", "ports": ports, "resources": resources}],
        "affinity": affinity,
        "topologySpreadConstraints": [spread] * (draw.random() < 0.3),
        "tolerations": draw.choice([[], [{"key": "team", "operator": "Exists"}], [{"operator": "Exists"}]]),
        "nodeSelector": {"zone": "a"} if draw.random() < 0.1 else {},
    }


def test_the_fit_agrees_with_the_scheduler(cluster):
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    for number, zone in enumerate(["a", "a", "b", "b", "c", None]):
        cluster.add_node(
            f"n{number}", 12, 8, labels={"zone": zone} if zone else {}, taints=[taint] * (number == 3)
        )
    cluster.request("PATCH", "/api/v1/nodes/n1", {"spec": {"unschedulable": True}})
    wait_for(
        lambda: all(
            "not-ready" not in str(each["spec"]) for each in cluster.request("GET", "/api/v1/nodes")["items"]
        )
    )
    nodes = msgspec.convert(cluster.request("GET", "/api/v1/nodes")["items"], list[Node])
    placement = Placement(fleet(*(NodeView(name=node.name, node=node) for node in nodes)))
    draw, seen = random.Random(4), set()
    for number in range(120):
        name, node, space = (
            f"p{number}",
            draw.choice(nodes).name,
            draw.choice(["default", "default", "other"]),
        )
        labels = {"app": draw.choice("xyz")}
        made = cluster.add_pod(name, namespace=space, labels=labels, spec=draw_spec(draw, node))
        pod = msgspec.convert(made, Pod)
        fit = placement.fit(pod, node)
        held = wait_for(lambda: (held := cluster.pod(name, space))["status"].get("conditions") and held)  # noqa: B023
        assert fit.schedulable == ("nodeName" in held["spec"]), (fit, held["status"], held["spec"])
        seen.update(reason.kind for reason in fit.obstacles)
        if fit.schedulable:
            placement.add(pod, node)
        else:
            cluster.request("DELETE", cluster.path_of(made))
    assert seen == {
        "cordoned",
        "taint",
        "selector",
        "resource",
        "port",
        "pod_affinity",
        "anti_affinity",
        "spread",
    }
