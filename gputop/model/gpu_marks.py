"""Recognise a node with NVIDIA GPUs before it advertises any, by its cloud's labels or its taint."""

import re

from gputop.model.k8s.objects import Node

STARTUP_SECONDS = 900
"""How long a node may take to advertise its GPUs. Building and loading the driver takes several minutes."""

_MANUFACTURER_LABELS = (
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
    "karpenter.azure.com/sku-gpu-manufacturer",
    "doks.digitalocean.com/gpu-brand",
)
_MODEL_LABELS = (
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "aliyun.accelerator/nvidia_name",
)
_OTHER_MODELS = re.compile(
    r"amd|radeon|\bmi\d|\bv[567]\d0|neuron|inferentia|trainium|gaudi|tpu", re.IGNORECASE
)
_OTHER_RESOURCES = ("amd.com/", "aws.amazon.com/neuron", "habana.ai/", "google.com/tpu")
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_AWS_SIZE = r"\.(?:nano|micro|small|medium|\d*x?large|metal[-\w]*)"
_NVIDIA_TYPES = re.compile(
    r"(?:ml\.)?(?!g4ad)(?:gr?[3-9]|p[2-9])[-\w]*\.(?:\d*x?large|metal)"  # AWS; g4ad has AMD GPUs
    r"|standard_n(?!v\d+a\w*_v4|\w*_(?:mi\d|v\d{3}))[cdv]\w+"  # Azure; NVv4, MI300X and V710 are AMD's
    r"|a[2-4]x?-\w+gpu-[-\w]+|g[24]-standard-\d+"  # Google Cloud
    r"|(?:vm|bm)\.gpu(?!\.mi)[-.\w]+"  # Oracle Cloud
    r"|ecs\.(?:ebm)?gn\d[-.\w]+",  # Alibaba Cloud
    re.IGNORECASE,
)
# On AWS and Azure the instance type settles whether there is a GPU. Elsewhere one can be attached.
# Names such as m1.large and g2.xlarge are left out, since OpenStack clouds use them for any kind of machine.
_FIXED_TYPES = re.compile(
    rf"(?:ml\.)?(?:[a-z]+[3-9]|t2|a1|x[12]|z1d|vt1|u-)[-\w]*{_AWS_SIZE}|(?:inf|trn|dl)\d.*|standard_\w+",
    re.IGNORECASE,
)


def instance_type(node: Node) -> str:
    return node.metadata.labels.get(_type_label(node), "")


def _type_label(node: Node) -> str:
    return next((key for key in _TYPE_LABELS if key in node.metadata.labels), "")


def has_other_accelerator(node: Node) -> bool:
    """True if the node's accelerators are known to be another vendor's, such as AMD GPUs or AWS Neuron."""
    labels = node.metadata.labels
    return (
        any(labels.get(key, "nvidia").lower() != "nvidia" for key in _MANUFACTURER_LABELS)
        or any(_OTHER_MODELS.search(labels[key]) for key in _MODEL_LABELS if key in labels)
        or any(name.startswith(_OTHER_RESOURCES) for name in node.status.capacity)
    )


def nvidia_mark(node: Node) -> str:
    """Describe the cloud label or the taint that shows the node to have NVIDIA GPUs, if there is one."""
    # NVIDIA's device plugin does not run on Windows.
    if node.metadata.labels.get("kubernetes.io/os") == "windows" or has_other_accelerator(node):
        return ""
    if key := _gpu_label(node):
        return f"the label {key}={node.metadata.labels[key]}"
    taint = next((taint for taint in node.spec.taints if taint.key.startswith("nvidia.com/gpu")), None)
    # A node pool with several instance types puts its taint on those without a GPU too.
    return f"the taint {taint}" if taint and not lacks_gpu(node) else ""


def _gpu_label(node: Node) -> str:
    """Return the key of the cloud's label that shows a GPU, if there is one."""
    for key in (*_MANUFACTURER_LABELS, *_MODEL_LABELS):
        if node.metadata.labels.get(key, "").lower() not in ("", "false", "none"):
            return key
    return nvidia_type_label(node)


def nvidia_type_label(node: Node) -> str:
    """Return the key of the node's instance type label, if every machine of that type has NVIDIA GPUs."""
    return _type_label(node) if _NVIDIA_TYPES.fullmatch(instance_type(node)) else ""


def lacks_gpu(node: Node) -> bool:
    """True if the node's labels show that it has no NVIDIA GPU."""
    on_gke = "cloud.google.com/gke-nodepool" in node.metadata.labels  # GKE labels each node that has a GPU.
    return not _gpu_label(node) and (on_gke or bool(_FIXED_TYPES.fullmatch(instance_type(node))))


def ships_device_plugin(node: Node) -> bool:
    """True if the node's operating system runs a device plugin of its own, as a service and not in a pod."""
    image = node.status.node_info.os_image.lower()
    return node.metadata.labels.get("eks.amazonaws.com/compute-type") == "auto" or (
        image.startswith("bottlerocket") and "nvidia" in image
    )


def startup_age(node: Node, now: float) -> float | None:
    """Return the seconds since the node joined or became Ready. None if that is long ago, or unknown."""
    times = [node.metadata.creation_timestamp]
    if node.ready:
        times += [entry.last_transition_time for entry in node.status.conditions if entry.type == "Ready"]
    age = min((now - time.timestamp() for time in times if time), default=None)
    # The node's clock may be a little ahead of ours.
    return max(age, 0) if age is not None and abs(age) < STARTUP_SECONDS else None
