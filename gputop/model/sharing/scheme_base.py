"""The base class for a sharing scheme that does not use NVIDIA's device plugin, such as HAMi."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.model.k8s.objects import Node, Pod


class NodeGpus(NamedTuple):
    """A node's GPUs, as a scheme's labels, annotations or resources describe them. None is unknown."""

    gpu_count: int | None = None
    model: str = ""
    replicas: int | None = None
    memory_total_bytes: int | None = None
    """Of one GPU."""


class Grant(NamedTuple):
    """A share of one GPU that a scheme's scheduler gave to a pod."""

    uuid: str
    memory_mib: int


class Scheme:
    """Reads the marks that one sharing scheme leaves on nodes and pods. Override what the scheme has."""

    def describe_node(self, node: Node) -> NodeGpus | None:
        """Return the node's GPUs if this scheme manages them, and None for any other node."""
        return None

    def grants(self, pod: Pod) -> Sequence[Grant]:
        """What the scheme granted the pod. Needed where the kubelet's device ids do not name the GPU."""
        return ()
