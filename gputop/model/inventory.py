"""Read a node's GPUs from its Node object. Where its labels and its capacity disagree, the capacity wins."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import force_setattr

from gputop.model.base import Record
from gputop.model.gpu_marks import has_other_accelerator, nvidia_mark
from gputop.model.k8s.free_names import freely_named_gpus
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.resources import GPUSHARE_COUNT, add_into, is_gpu_resource, is_mig_resource
from gputop.model.operator_state import DRIVER_UPGRADE
from gputop.model.sharing.mode_table import SCHEMES, SharingMode
from gputop.model.withdrawn import renamed_to
from gputop.util.units import MIB, parse_count

GPU_NODE_LABEL = "gputop.io/gpu-node"
"""Set to `true` by users, on a GPU node that has no other mark. The chart's DaemonSet runs there."""
_GPU_NODE_LABELS = (
    GPU_NODE_LABEL,
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
)
_NO = ("false", "off", "no", "0", "none")
_VENDOR_LABELS = ("accelerator", "kubernetes.azure.com/accelerator", "gpu-type")
PRODUCT_LABEL = "nvidia.com/gpu.product"
EXPECTED_ANNOTATION = "gputop.io/expected-gpus"
UPGRADE_STATE = DRIVER_UPGRADE.state_label
_IDLE_UPGRADE_STATES = ("", "upgrade-done", "upgrade-required", "upgrade-failed")
_GPU_WORD = re.compile(r"gpu|cuda", re.IGNORECASE)
_OTHER_VENDOR = re.compile(r"(?:intel|amd)\.com/")


class SliceCount(Record, frozen=True, kw_only=True):
    """A count of slices, as the scheduler sees them.

    `used` and `free` are None for a user who cannot list every pod.
    """

    capacity: int = 0
    allocatable: int = 0
    used: int | None = 0
    free: int | None = 0


class Inventory(Record, frozen=True, kw_only=True):
    """A node's GPUs as its Node object describes them: their count, model, replicas and sharing mode."""

    cards: int | None = None
    model: str = ""
    replicas: int | None = None
    memory_total_bytes: int | None = None
    """Of one GPU."""
    sharing: SharingMode = SharingMode.UNKNOWN
    warning: str = ""
    """Set when the labels and the capacity disagree."""

    def __post_init__(self) -> None:
        if not isinstance(self.sharing, SharingMode):
            force_setattr(self, "sharing", SharingMode(self.sharing))


def gpu_capacity(node: Node) -> dict[str, int]:
    """The node's capacity of each GPU resource. That of a name which a rename has left behind is 0."""
    freely_named = freely_named_gpus(node)
    return {
        name: 0 if renamed_to(node, name) else count
        for name, count in node.capacity.items()
        if is_gpu_resource(name) or name in freely_named
    }


def unknown_gpu_resources(node: Node) -> list[str]:
    """The resources by which a sharing scheme that gputop does not know may offer NVIDIA GPUs."""
    known = gpu_capacity(node)
    return sorted(
        name
        for name, count in node.allocatable.items()
        if count and _GPU_WORD.search(name) and name not in known and not _OTHER_VENDOR.search(name)
    )


def offers_gpus(node: Node) -> bool:
    return any(gpu_capacity(node).values())


def is_gpu_node(node: Node) -> bool:
    """True if the node offers a GPU resource, or has a label or a taint that marks it as a GPU node."""
    labels = node.metadata.labels
    return (
        offers_gpus(node)
        or bool(node.capacity.get(GPUSHARE_COUNT))
        or any(labels.get(label, "false").lower() not in _NO for label in _GPU_NODE_LABELS)
        or (labels.get("gpu", "false").lower() not in _NO and not has_other_accelerator(node))
        or bool(nvidia_mark(node))
        or any(labels.get(label, "").startswith("nvidia") for label in _VENDOR_LABELS)
    )


def stated_gpus(node: Node) -> int | None:
    """How many GPUs the node's annotation says that it should have, if it has that annotation."""
    text = node.metadata.annotations.get(EXPECTED_ANNOTATION, "")
    return int(text) if text.isdecimal() and len(text) < 5 else None


def driver_paused(node: Node) -> bool:
    """Whether the GPU Operator has asked the driver's clients on this node to release the driver."""
    return any(
        key.startswith("nvidia.com/gpu.deploy.") and "paused" in value
        for key, value in node.metadata.labels.items()
    )


def driver_changing(node: Node) -> bool:
    """Whether a driver upgrade or a new MIG layout is under way."""
    labels = node.metadata.labels
    return (
        driver_paused(node)
        or labels.get(UPGRADE_STATE, "") not in _IDLE_UPGRADE_STATES
        or labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
    )


def count_slices(node: Node, pods: Iterable[Pod] | None) -> dict[str, SliceCount]:
    """Count the node's slices by resource name.

    `pods` are the pods bound to the node, or None if not all of them can be listed.
    """
    used: dict[str, int] = {}
    for pod in pods or ():
        if not pod.finished and pod.status.extended_resource_claim_status is None:
            add_into(used, pod.gpu_requests)
    capacity = gpu_capacity(node)
    counts = {}
    for name in sorted(capacity.keys() | used.keys()):
        allocatable, requested = node.allocatable.get(name, 0), used.get(name, 0)
        counts[name] = SliceCount(
            capacity=capacity.get(name, 0),
            allocatable=allocatable,
            used=None if pods is None else requested,
            free=None if pods is None else max(allocatable - requested, 0),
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
    """Describe a node's GPUs from a third-party scheme, GPU Feature Discovery's labels or GKE's."""
    labels = node.metadata.labels
    capacity = {name: count for name, count in gpu_capacity(node).items() if count}
    for mode, scheme in SCHEMES:
        if (gpus := scheme.describe_node(node)) is not None:
            return Inventory(
                cards=gpus.gpu_count,
                model=gpus.model,
                replicas=gpus.replicas,
                memory_total_bytes=gpus.memory_total_bytes,
                sharing=mode,
            )
    if "nvidia.com/gpu.count" in labels:
        return _from_gfd_labels(labels, capacity)
    if "cloud.google.com/gke-accelerator" in labels:
        return _from_gke_labels(labels, sum(capacity.values()))
    return Inventory(model=labels.get("nvidia.com/gpu.product", ""))


def _from_gfd_labels(labels: Mapping[str, str], capacity: Mapping[str, int]) -> Inventory:
    count = parse_count(labels["nvidia.com/gpu.count"])
    replicas = parse_count(labels.get("nvidia.com/gpu.replicas"))
    memory = parse_count(labels.get("nvidia.com/gpu.memory"))
    memory_bytes = memory * MIB if memory else None
    strategy = labels.get("nvidia.com/gpu.sharing-strategy", "")
    model, is_mig, _ = labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED").partition("-MIG-")
    model = model.replace("-", " ")
    renamed = any(name.endswith(".shared") for name in capacity)
    if is_mig or any(map(is_mig_resource, capacity)):
        prefixes = ("nvidia.com/mig-", "nvidia.com/gpu.") if is_mig else ("nvidia.com/mig-",)
        sliced = renamed or any(
            key.startswith(prefixes) and key.endswith(".replicas") and (parse_count(value) or 0) > 1
            for key, value in labels.items()
        )
        sliced |= strategy == "time-slicing"
        # Under the `single` strategy the labels count and describe instances, not GPUs.
        return Inventory(
            cards=None if is_mig else count,
            model=model,
            sharing=SharingMode.MIG_TIME_SLICING if sliced else SharingMode.MIG,
        )
    total, warning = sum(capacity.values()), ""
    if count and total and replicas is None:
        replicas = total // count if total % count == 0 else None
    elif count and total and replicas and count * replicas not in (total, *capacity.values()):
        warning = f"labels say {count} × {replicas}, but the capacity is {total}"
        if replicas == 1 and (renamed or not strategy) and total % count == 0:
            warning += ": GPU Feature Discovery is not reading the device plugin's config"
            replicas = total // count
        elif total > count * replicas and total % replicas == 0:
            warning += f", which suggests {total // replicas} GPUs, perhaps of different models"
            count = replicas = memory_bytes = None
        else:
            replicas = None
    return Inventory(
        cards=count,
        model=model,
        replicas=replicas,
        memory_total_bytes=memory_bytes,
        sharing=_plugin_mode(strategy, replicas, renamed=renamed),
        warning=warning,
    )


def _plugin_mode(strategy: str, replicas: int | None, *, renamed: bool = False) -> SharingMode:
    """The mode of a node without MIG, from its sharing-strategy label or else from its replica count."""
    if strategy == "mps":
        return SharingMode.MPS
    if strategy == "time-slicing" or renamed or (replicas or 0) > 1:
        return SharingMode.TIME_SLICING
    return SharingMode.NONE if replicas == 1 else SharingMode.UNKNOWN


def _from_gke_labels(labels: Mapping[str, str], total: int) -> Inventory:
    model = labels["cloud.google.com/gke-accelerator"].replace("-", " ").upper().replace("TESLA", "Tesla")
    replicas = parse_count(labels.get("cloud.google.com/gke-max-shared-clients-per-gpu")) or 1
    if "cloud.google.com/gke-gpu-partition-size" in labels:
        return Inventory(
            model=model, sharing=SharingMode.MIG_TIME_SLICING if replicas > 1 else SharingMode.MIG
        )
    strategy = labels.get("cloud.google.com/gke-gpu-sharing-strategy", "")
    return Inventory(
        cards=total // replicas if total and total % replicas == 0 else None,
        model=model,
        replicas=replicas,
        sharing=_plugin_mode(strategy, replicas),
    )
