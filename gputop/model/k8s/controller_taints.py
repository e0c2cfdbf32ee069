"""Recognises the taints that controllers set and remove, which nobody should tolerate or remove by hand."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import GUARD_TAINT, STEERING_TAINT, Taint, Toleration

KARPENTER = "Karpenter"
CLUSTER_AUTOSCALER = "the cluster autoscaler"


class TaintOwner(NamedTuple):
    """The controller that manages a taint, and what the taint says about its node."""

    controller: str
    """As it is named in the middle of a sentence."""
    phase: Literal["starting", "leaving", "condition", "held"]
    """The node is being set up, is being removed, has a problem, or is kept free of new pods for a while."""


_BY_KEY = {
    "karpenter.sh/unregistered": TaintOwner(KARPENTER, "starting"),
    "karpenter.sh/not-ready": TaintOwner(KARPENTER, "starting"),
    "karpenter.sh/disrupted": TaintOwner(KARPENTER, "leaving"),
    "karpenter.sh/disruption": TaintOwner(KARPENTER, "leaving"),  # Before Karpenter 1.0.
    "ToBeDeletedByClusterAutoscaler": TaintOwner(CLUSTER_AUTOSCALER, "leaving"),
    "DeletionCandidateOfClusterAutoscaler": TaintOwner(CLUSTER_AUTOSCALER, "held"),
    "node.cloudprovider.kubernetes.io/uninitialized": TaintOwner("the cloud controller manager", "starting"),
    "node.cloudprovider.kubernetes.io/shutdown": TaintOwner("the cloud controller manager", "condition"),
    "node.cluster.x-k8s.io/uninitialized": TaintOwner("Cluster API", "starting"),
    "node.cilium.io/agent-not-ready": TaintOwner("Cilium", "starting"),
    "cloud.google.com/impending-node-termination": TaintOwner("Google Cloud", "leaving"),
    "remediator.kubernetes.azure.com/unschedulable": TaintOwner("AKS", "condition"),
    "remediator.aks.microsoft.com/unschedulable": TaintOwner("AKS", "condition"),
    "NodeWithImpairedVolumes": TaintOwner("the cloud controller manager", "condition"),
    "kubevirt.io/drain": TaintOwner("KubeVirt's node drain", "held"),
    "nodewright.nvidia.com": TaintOwner("NodeWright", "starting"),
    "skyhook.nvidia.com": TaintOwner("Skyhook", "starting"),
}
# The first match wins.
_BY_PREFIX = {
    STEERING_TAINT: TaintOwner("gputop", "held"),
    GUARD_TAINT: TaintOwner("gputop's guard", "held"),
    "startup-taint.cluster-autoscaler.kubernetes.io/": TaintOwner("a start-up agent", "starting"),
    "ignore-taint.cluster-autoscaler.kubernetes.io/": TaintOwner("a start-up agent", "starting"),
    "status-taint.cluster-autoscaler.kubernetes.io/": TaintOwner("a controller", "held"),
    "readiness.k8s.io/": TaintOwner("the Node Readiness Controller", "starting"),
    "nidhogg.uswitch.com/": TaintOwner("Nidhogg", "starting"),
    "aws-node-termination-handler/": TaintOwner("the AWS Node Termination Handler", "leaving"),
}
# People put taints of their own under this prefix too, such as node.kubernetes.io/gpu.
_KUBERNETES = re.compile(
    r"node\.kubernetes\.io/(?:not-ready|unreachable|unschedulable|network-unavailable|out-of-\w+|\w+-pressure)"
)
# CNI and CSI drivers name their start-up taints alike, as in ebs.csi.aws.com/agent-not-ready.
_NOT_READY_NAME = re.compile(r"(?:(.+)/)?[^/]*(?:not-?ready|uninitiali[sz]ed)", re.IGNORECASE)
_GPU_NAME = re.compile(
    r"(?:(?:v?gpu|nvidia|accelerator|only|node|pool|workload|job|instance|dedicated|reserved|present|enabled"
    r"|shared|type|model|product|class|has|use|inference|training"
    r"|[a-z]{1,3}\d{1,4}g?(?!\d))s?[-_.]?)+"  # The last is a model, such as t4 or a10g.
)
_STATE_WORDS = re.compile(
    r"health|fault|fail|error|xid|broken|degrad|ready|start|init|install|upgrad|updat|maint|drain|evict"
    r"|reboot|reset|repair|quarantin|cordon|terminat|delet|remov|pending|unavailable|unschedulable|disabled"
    r"|fatal|burn-?in|validat",
    re.IGNORECASE,
)


def taint_owner(taint: Taint) -> TaintOwner | None:
    """Return the controller that manages the taint, or None if none is known to."""
    if owner := _BY_KEY.get(taint.key):
        return owner
    if _KUBERNETES.fullmatch(taint.key):
        return TaintOwner("Kubernetes", "condition")
    for prefix, owner in _BY_PREFIX.items():
        if taint.key.startswith(prefix):
            return owner
    if found := _NOT_READY_NAME.fullmatch(taint.key):
        return TaintOwner(f"the agent of {found[1]}" if found[1] else "a start-up agent", "starting")
    return None


def names_a_state(taint: Taint) -> bool:
    """True if the taint's words suggest a passing state, as in `example.com/gpu-unhealthy`."""
    return bool(_STATE_WORDS.search(f"{taint.key}={taint.value}".replace("default", "")))


def is_gpu_taint(taint: Taint) -> bool:
    """True for a taint that keeps a node for GPU pods, such as `nvidia.com/gpu` or `sku=gpu`."""
    name = taint.key.rpartition("/")[2].lower()
    in_key = ("gpu" in taint.key.lower() and _GPU_NAME.fullmatch(name)) or taint.key.startswith(
        "nvidia.com/mig-"
    )
    about_gpus = bool(in_key) or "gpu" in taint.value.lower()
    return about_gpus and taint_owner(taint) is None and not names_a_state(taint)


def lasting_taints(node: Node) -> list[Taint]:
    """Return the node's taints that block scheduling, except those that a controller manages."""
    return [
        taint
        for taint in node.spec.taints
        if taint.effect != "PreferNoSchedule" and taint_owner(taint) is None
    ]


def untolerated_lasting_taints(node: Node, tolerations: Sequence[Toleration]) -> list[Taint]:
    """Return those of the node's lasting taints that none of the tolerations covers."""
    return [taint for taint in lasting_taints(node) if not taint.is_tolerated_by(tolerations)]


def removed_by(node: Node) -> str:
    """Return who is removing the node from the cluster, or an empty string if nobody is."""
    for taint in node.spec.taints:
        if (owner := taint_owner(taint)) and owner.phase == "leaving":
            return owner.controller
    return "its controller" if node.metadata.deletion_timestamp else ""


def updated_by(node: Node) -> str:
    """Return who is updating or rebooting the node and will uncordon it, or an empty string if nobody is."""
    annotations = node.metadata.annotations
    if annotations.get("machineconfiguration.openshift.io/state") == "Working":
        return "OpenShift's Machine Config Operator"
    return "kured" if "weave.works/kured-reboot-in-progress" in annotations else ""
