"""What a Node object says about its cards: its labels are a hint, and its capacity is the truth."""

import json
import re
from collections.abc import Iterable, Mapping

from gputop.model.base import Record
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.resources import add_into, is_gpu_resource
from gputop.util.units import MIB

HAMI_NODE_ANNOTATION = "hami.io/node-nvidia-register"

_MARKS = (
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "gpu",
)
_VENDOR_MARKS = ("accelerator", "kubernetes.azure.com/accelerator", "gpu-type")
_CHIP = re.compile(r"[A-Z]{2}\d{3}[A-Z]*_(\w+)", re.ASCII)
_VGPU_PROFILE = re.compile(r"(?:NVIDIA|GRID)_(\w+)(?:-\d+)+[ABCQ]", re.ASCII)
_UPGRADE_AT_REST = ("", "upgrade-done", "upgrade-required", "upgrade-failed")


class SliceCount(Record, frozen=True, kw_only=True):
    """Slices as the scheduler counts them. What is used is unknown to someone who cannot see every pod."""

    capacity: int = 0
    allocatable: int = 0
    used: int | None = 0
    free: int | None = 0


class Inventory(Record, frozen=True, kw_only=True):
    cards: int | None = None
    model: str = ""
    replicas: int | None = None
    memory_total_bytes: int | None = None
    """Of one card."""
    sharing: str = "unknown"
    warning: str = ""
    """Set when the labels and the capacity disagree."""


def gpu_capacity(node: Node) -> dict[str, int]:
    return {name: count for name, count in node.capacity.items() if is_gpu_resource(name)}


def offers_gpus(node: Node) -> bool:
    return any(gpu_capacity(node).values())


def is_gpu_node(node: Node) -> bool:
    labels = node.metadata.labels
    return (
        offers_gpus(node)
        or any(
            labels.get(mark, "false").lower() not in ("false", "off", "no", "0", "none") for mark in _MARKS
        )
        or any(labels.get(mark, "").startswith("nvidia") for mark in _VENDOR_MARKS)
    )


def driver_paused(node: Node) -> bool:
    """Whether the GPU Operator has asked the driver's clients on this node to let go of it."""
    return any(
        key.startswith("nvidia.com/gpu.deploy.") and "paused" in value
        for key, value in node.metadata.labels.items()
    )


def driver_changing(node: Node) -> bool:
    """Whether a driver upgrade or a new MIG layout is under way."""
    labels = node.metadata.labels
    return (
        driver_paused(node)
        or labels.get("nvidia.com/gpu-driver-upgrade-state", "") not in _UPGRADE_AT_REST
        or labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
    )


def shows_dra(pod: Pod) -> bool:
    """Whether a pod is a sign that DRA hands out its node's cards, where no device plugin does."""
    return not pod.finished and (pod.claims_gpu or "dra-driver-gpu" in pod.name)


def count_slices(node: Node, pods: Iterable[Pod] | None) -> dict[str, SliceCount]:
    """Count by resource. `pods` are those bound to the node, or None where not all can be seen."""
    used: dict[str, int] = {}
    for pod in pods or ():
        if not pod.finished and pod.status.extended_resource_claim_status is None:
            add_into(used, pod.gpu_requests)
    capacity = gpu_capacity(node)
    counts = {}
    for name in sorted(capacity.keys() | used.keys()):
        allocatable, held = node.allocatable.get(name, 0), used.get(name, 0)
        counts[name] = SliceCount(
            capacity=capacity.get(name, 0),
            allocatable=allocatable,
            used=None if pods is None else held,
            free=None if pods is None else max(allocatable - held, 0),
        )
    return counts


def total_slices(counts: Iterable[SliceCount]) -> SliceCount:
    counts = list(counts)
    known = all(count.used is not None for count in counts)
    return SliceCount(
        capacity=sum(count.capacity for count in counts),
        allocatable=sum(count.allocatable for count in counts),
        used=sum(count.used or 0 for count in counts) if known else None,
        free=sum(count.free or 0 for count in counts) if known else None,
    )


def read_inventory(node: Node) -> Inventory:
    labels = node.metadata.labels
    capacity = {name: count for name, count in gpu_capacity(node).items() if count}
    if register := node.metadata.annotations.get(HAMI_NODE_ANNOTATION):
        return _hami(register)
    # Feature discovery's labels outlast a node's change to virtual machines.
    for_pods = any(name.startswith(("nvidia.com/gpu", "nvidia.com/mig-")) for name in capacity)
    if not for_pods and (inventory := _for_machines(labels, capacity)):
        return inventory
    if "nvidia.com/gpu.count" in labels:
        return _feature_discovery(labels, capacity)
    if "cloud.google.com/gke-accelerator" in labels:
        return _gke(labels, sum(capacity.values()))
    return Inventory(model=labels.get("nvidia.com/gpu.product", ""))


def _for_machines(labels: Mapping[str, str], capacity: Mapping[str, int]) -> Inventory | None:
    """KubeVirt's resources name a chip and a model, as `GA102GL_A10`, or a profile, as `NVIDIA_A10-12Q`."""
    workload = labels.get("nvidia.com/gpu.workload.config", "")
    kinds = [name.partition("/")[2] for name in capacity]
    chips = [_CHIP.fullmatch(kind) for kind in kinds]
    profiles = [_VGPU_PROFILE.fullmatch(kind) for kind in kinds]
    models = {found[1].replace("_", " ") for found in (*chips, *profiles) if found}
    model = models.pop() if len(models) == 1 else ""
    if workload == "vm-vgpu" or (any(profiles) and workload != "vm-passthrough"):
        return Inventory(model=model, sharing="vgpu")
    if workload == "vm-passthrough" or kinds == ["pgpu"] or any(chips):
        return Inventory(cards=sum(capacity.values()) or None, model=model, replicas=1, sharing="passthrough")
    return None


def _whole_number(text: object) -> int | None:
    digits = str(text)
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def _feature_discovery(labels: Mapping[str, str], capacity: Mapping[str, int]) -> Inventory:
    count = _whole_number(labels["nvidia.com/gpu.count"])
    replicas = _whole_number(labels.get("nvidia.com/gpu.replicas"))
    memory = _whole_number(labels.get("nvidia.com/gpu.memory"))
    memory_bytes = memory * MIB if memory else None
    strategy = labels.get("nvidia.com/gpu.sharing-strategy", "")
    model, is_mig, _ = labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED").partition("-MIG-")
    model = model.replace("-", " ")
    renamed = any(name.endswith(".shared") for name in capacity)
    if is_mig or any("/mig-" in name for name in capacity):
        sliced = renamed or any(
            key.startswith(("nvidia.com/mig-", "nvidia.com/gpu.") if is_mig else "nvidia.com/mig-")
            and key.endswith(".replicas")
            and (_whole_number(value) or 0) > 1
            for key, value in labels.items()
        )
        sliced |= strategy == "time-slicing"
        # Under the `single` strategy the labels count and describe instances, not cards.
        return Inventory(
            cards=None if is_mig else count, model=model, sharing="mig-time-slicing" if sliced else "mig"
        )
    total, warning = sum(capacity.values()), ""
    if count and total and replicas is None:
        replicas = total // count if total % count == 0 else None
    elif count and total and replicas and count * replicas not in (total, *capacity.values()):
        warning = f"labels say {count} × {replicas}, but the capacity is {total}"
        if replicas == 1 and (renamed or not strategy) and total % count == 0:
            warning += ": feature discovery is not reading the device plugin's config"
            replicas = total // count
        elif total > count * replicas and total % replicas == 0:
            warning += f", which suggests {total // replicas} cards, perhaps of different models"
            count = replicas = memory_bytes = None
        else:
            replicas = None
    if strategy not in ("mps", "time-slicing"):
        shared = renamed or (replicas or 0) > 1
        strategy = "time-slicing" if shared else "none" if replicas == 1 else "unknown"
    return Inventory(
        cards=count,
        model=model,
        replicas=replicas,
        memory_total_bytes=memory_bytes,
        sharing=strategy,
        warning=warning,
    )


def _gke(labels: Mapping[str, str], total: int) -> Inventory:
    model = labels["cloud.google.com/gke-accelerator"].replace("-", " ").upper().replace("TESLA", "Tesla")
    replicas = _whole_number(labels.get("cloud.google.com/gke-max-shared-clients-per-gpu")) or 1
    if "cloud.google.com/gke-gpu-partition-size" in labels:
        return Inventory(model=model, sharing="mig-time-slicing" if replicas > 1 else "mig")
    mps = labels.get("cloud.google.com/gke-gpu-sharing-strategy") == "mps"
    return Inventory(
        cards=total // replicas if total and total % replicas == 0 else None,
        model=model,
        replicas=replicas,
        sharing="mps" if mps else "time-slicing" if replicas > 1 else "none",
    )


def _hami(register: str) -> Inventory:
    """HAMi lists its cards as `uuid,count,MiB,cores,model,…:`, or as JSON in later versions."""
    try:
        cards = [(card["count"], card["devmem"], card["type"]) for card in json.loads(register)]
    except (ValueError, TypeError, KeyError, RecursionError):
        entries = [entry.split(",") for entry in register.split(":")]
        cards = [(fields[1], fields[2], fields[4]) for fields in entries if len(fields) >= 5]
    if not cards:
        return Inventory(sharing="hami")
    replicas, memory, model = cards[0]
    return Inventory(
        cards=len(cards),
        model=str(model).removeprefix("NVIDIA-"),
        replicas=_whole_number(replicas),
        memory_total_bytes=(_whole_number(memory) or 0) * MIB or None,
        sharing="hami",
    )
