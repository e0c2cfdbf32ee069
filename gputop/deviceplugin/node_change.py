"""What a rollout does to one node, and the notes that warn of it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop.deviceplugin.profile import GPU
from gputop.deviceplugin.stranded import Cause, Offer, StrandedPod, may_strand, stranded_pods
from gputop.model.fleet import NodeView
from gputop.util.text import name_list

_STRANDED = (
    "Such a pod runs on, but the device plugin no longer counts it when it picks a GPU, and the kubelet "
    "rejects it after a reboot."
)
_CAUSES: dict[Cause, str] = {
    "mps": "The MPS control daemon restarts on {nodes}, so CUDA calls can fail in {pods}.",
    "renamed": "On {nodes}, the resource name goes away that is requested by {pods}. Change the request too.",
    "new-ids": "On {nodes}, every device ID changes, which {strands} {pods}.",
    "fewer-replicas": "On {nodes}, the higher slice numbers go away, which {strands} {pods}.",
}


class NodeChange(NamedTuple):
    """A node's sharing before and after a rollout."""

    view: NodeView
    before: Offer
    after: Offer
    profile: str
    """The name of the profile that it should select. Empty if the node is to stay as it is."""

    @property
    def stranded(self) -> list[StrandedPod]:
        """The pods that are harmed if the node's plugin reloads."""
        return stranded_pods(self.view, self.before, self.after)

    @property
    def has_hidden_risk(self) -> bool:
        """Whether a reload could harm pods that cannot be listed."""
        return not self.view.pods_complete and may_strand(self.before, self.after)

    @property
    def needs_clearing(self) -> bool:
        return bool(self.stranded) or self.has_hidden_risk


def side_effects(reloaded: Sequence[NodeChange]) -> Iterator[str]:
    """Describe how the reload of these nodes affects running pods, resource names and node labels."""
    yield from _effects_on_pods(reloaded)
    yield from effects_on_nodes(reloaded)


def effects_on_nodes(reloaded: Sequence[NodeChange]) -> Iterator[str]:
    """Like `side_effects`, without the pods that are stranded."""
    if renamed := [node.view.name for node in reloaded if node.before.resource != node.after.resource == GPU]:
        yield f"{name_list(renamed)} will advertise {GPU} instead of {GPU}.shared."
    if multi_gpu_pods := [
        pod.key
        for node in reloaded
        if node.before.replicas == 1 != node.after.replicas
        for pod in node.view.gpu_pods
        if sum(pod.gpu_requests.values()) > 1
    ]:
        yield (
            "With sharing, a request for several GPUs may get slices of the same GPU. Keep unshared nodes "
            f"for {name_list(multi_gpu_pods)}."
        )
    if relabelled := [
        node.view.name
        for node in reloaded
        if node.view.inventory.replicas and _is_marked_shared(node.before) != _is_marked_shared(node.after)
    ]:
        yield (
            f"On {name_list(relabelled)}, the label nvidia.com/gpu.product gains or loses -SHARED. Check "
            "node selectors."
        )
    if unhealthy := [
        node.view.name
        for node in reloaded
        if (count := node.view.resources.get(node.before.resource)) and count.allocatable < count.capacity
    ]:
        yield (
            f"Slices on {name_list(unhealthy)} are unhealthy. The device plugin forgets that when it "
            "reloads, and offers them again, so run `gputop doctor` first."
        )


def _is_marked_shared(offer: Offer) -> bool:
    """GPU Feature Discovery does not add -SHARED to the product of a renamed resource."""
    return offer.resource == GPU and (offer.replicas or 1) > 1


def _effects_on_pods(reloaded: Sequence[NodeChange]) -> Iterator[str]:
    groups: dict[tuple[Cause, bool], list[StrandedPod]] = {}
    for node in reloaded:
        for stranded in node.stranded:
            groups.setdefault((stranded.cause, stranded.certain), []).append(stranded)
    for (cause, certain), group in groups.items():
        note = _CAUSES[cause].format(
            nodes=name_list(dict.fromkeys(stranded.pod.spec.node_name for stranded in group)),
            pods=name_list((stranded.pod.key for stranded in group), 8),
            strands="strands" if certain else "may strand",
        )
        yield note if certain else f"{note} No reading tells which device IDs they hold."
    if any(cause != "mps" for cause, _ in groups):
        yield _STRANDED
    if hidden := [node.view.name for node in reloaded if node.has_hidden_risk]:
        yield f"The change may strand pods on {name_list(hidden)}, where not every pod can be listed."
