"""Dynamic Resource Allocation (DRA). It leaves no mark on the Node, so the node's pods must show it."""

from gputop.model.k8s.objects import Pod

DRA_DRIVER = "gpu.nvidia.com"


def shows_dra(pod: Pod) -> bool:
    """True if the pod claims a GPU through DRA, or is NVIDIA's DRA driver."""
    is_driver = "dra-driver" in pod.name and ("gpu" in pod.name or "nvidia" in pod.name)
    return not pod.finished and (pod.claims_gpu or is_driver)
