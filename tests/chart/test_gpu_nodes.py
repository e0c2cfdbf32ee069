"""Which nodes the chart's DaemonSet runs on, as the real controller and scheduler decide."""

import msgspec
import pytest

from gputop.model import gpu_marks, inventory
from gputop.model.k8s.objects import Node, Pod
from tests.advice.objects import thing
from tests.chart.test_server import install
from tests.lab.controlplane import is_ready
from tests.lab.processes import wait_for

UNLABELLED = {"nvidia.com/gpu.present": None}


def exporter_nodes(cluster):
    return {pod["spec"]["nodeName"] for pod in cluster.pods("gputop.io/exporter=node") if is_ready(pod)}


def test_with_helm_alone_it_runs_on_each_node_that_has_a_gpu_resource_or_a_label_that_gputop_knows(cluster):
    labels = dict.fromkeys((*inventory._GPU_NODE_LABELS, "gpu"), "true")
    labels |= dict.fromkeys((*inventory._VENDOR_LABELS, *gpu_marks._MANUFACTURER_LABELS), "nvidia")
    # The models' labels of Karpenter and EKS come with the manufacturer's.
    labels |= {key: "nvidia-l4" for key in gpu_marks._MODEL_LABELS if not key.endswith("-gpu-name")}
    for number, (key, value) in enumerate(labels.items()):
        cluster.add_node(f"labelled-{number}", gpus=0, labels={key: value})
    resources = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb", "aliyun.com/gpu-mem")
    for number, resource in enumerate(resources):
        cluster.add_node(f"offers-{number}", resource=resource, labels=UNLABELLED)
    cluster.add_node("mislabelled", labels={"nvidia.com/gpu.present": "false"})
    cluster.add_node("reserved", taints=[{"key": "dedicated", "value": "vdi", "effect": "NoSchedule"}])
    cluster.add_node("cpu", gpus=0, labels={"gpu": "false"})
    cluster.add_node("nic", resource="nvidia.com/hostdev", labels=UNLABELLED)
    cluster.add_node("amd", resource="amd.com/gpu", labels=UNLABELLED)
    nodes = msgspec.convert(cluster.request("GET", "/api/v1/nodes")["items"], list[Node])
    gpu_nodes = {node.name for node in nodes if inventory.is_gpu_node(node)}
    assert {node.name for node in nodes} - gpu_nodes == {"cpu", "nic", "amd"}

    install(cluster)
    wait_for(lambda: exporter_nodes(cluster) == gpu_nodes)


def test_a_users_own_selection_is_not_widened(cluster):
    cluster.add_node("chosen", labels={"pool": "vdi"})
    cluster.add_node("bare", labels=UNLABELLED)
    install(cluster, values={"node": {"gpuNodes": [{"key": "pool", "operator": "In", "values": ["vdi"]}]}})
    wait_for(lambda: exporter_nodes(cluster))
    daemonset = cluster.request("GET", "/apis/apps/v1/namespaces/gputop/daemonsets/gputop-node")
    assert (exporter_nodes(cluster), daemonset["status"]["desiredNumberScheduled"]) == ({"chosen"}, 1)


@pytest.mark.parametrize("operand", ["dcgm-exporter-dra", "dra-validator"])
def test_in_dra_mode_it_claims_every_gpu_takes_none_and_leaves_for_a_driver_upgrade(cluster, operand):
    version, driver = "resource.k8s.io/v1", "gpu.nvidia.com"
    cluster.add_node("dra", gpus=0, labels={"nvidia.com/gpu.present": "true"})
    pool = {"name": "dra", "generation": 1, "resourceSliceCount": 1}
    devices = {
        "driver": driver,
        "nodeName": "dra",
        "pool": pool,
        "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}],
    }
    cluster.apply(thing(version, "DeviceClass", driver, spec={}))
    cluster.apply(thing(version, "ResourceSlice", "dra", spec=devices))
    cluster.apply(
        thing("v1", "Namespace", "gputop", meta={"labels": {"resource.kubernetes.io/admin-access": "true"}})
    )
    install(cluster, "--set=node.dra=true")
    wait_for(lambda: exporter_nodes(cluster) == {"dra"})

    (claim,) = cluster.request("GET", f"/apis/{version}/namespaces/gputop/resourceclaims")["items"]
    results = claim["status"]["allocation"]["devices"]["results"]
    assert {(each["device"], each["adminAccess"]) for each in results} == {("gpu-0", True), ("gpu-1", True)}
    (pod,) = cluster.pods("gputop.io/exporter=node")
    assert "runtimeClassName" not in pod["spec"]
    assert msgspec.convert(pod, Pod).monitors_gpus

    paused = {f"nvidia.com/gpu.deploy.{operand}": "paused-for-driver-upgrade"}
    cluster.request("PATCH", "/api/v1/nodes/dra", {"metadata": {"labels": paused}})
    wait_for(lambda: not exporter_nodes(cluster))
