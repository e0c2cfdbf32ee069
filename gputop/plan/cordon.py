"""The plans of cordon and uncordon, and what they mean to the GPU Operator's driver upgrades."""

from collections.abc import Iterable, Sequence

from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import UPGRADE_STATE, driver_changing
from gputop.model.k8s.cordon import cordon_note, cordon_record
from gputop.model.k8s.objects import Node
from gputop.plan.simulated_node import SimulatedNode
from gputop.plan.steps import Step
from gputop.plan.why import Why
from gputop.util.text import name_list

_UPGRADE_SKIP = "nvidia.com/gpu-driver-upgrade.skip"
_UPGRADE_ENABLED = "nvidia.com/gpu-driver-upgrade-enabled"


def cordon_starts_upgrade(node: Node) -> bool:
    """Whether the node waits for a driver upgrade, which the operator begins as soon as it is cordoned."""
    labels = node.metadata.labels
    return (
        not node.spec.unschedulable
        and labels.get(UPGRADE_STATE) == "upgrade-required"
        and labels.get(_UPGRADE_SKIP) != "true"
        and node.metadata.annotations.get(_UPGRADE_ENABLED) != "false"
    )


def cordon_step(node: Node) -> Step:
    if node.spec.unschedulable:
        why = Why(f"already cordoned {cordon_note(node)}".strip(), "already_cordoned")
    elif cordon_starts_upgrade(node):
        why = Why(
            "will be unschedulable; its driver upgrade starts, and removes its GPU pods", "starts_upgrade"
        )
    else:
        why = Why("will be unschedulable; its pods stay", "requested")
    return Step("cordon", node, why, skipped=node.spec.unschedulable)


def cordon_warnings(nodes: Iterable[Node], ref: ClusterRef) -> list[Why]:
    """Return a warning if cordoning these nodes starts driver upgrades."""
    if not (names := [node.name for node in nodes if cordon_starts_upgrade(node)]):
        return []
    hold = ref.join("kubectl", "label", "node", "--overwrite", *names, f"{_UPGRADE_SKIP}=true")
    text = (
        f"A cordon starts the driver upgrade that is waiting on {name_list(names)}, whatever the GPU "
        "Operator's maxParallelUpgrades and maxUnavailable are. The operator then removes the GPU pods, and "
        f"uncordons the node when it is done. To hold the upgrade back, first run: {hold}"
    )
    return [Why(text, "starts_upgrade")]


def why_unfit_for_pods(node: Node, fleet: Fleet) -> Why | None:
    """Return why GPU pods should not be let onto the node yet, or None if nothing is known against it."""
    if driver_changing(node):
        return Why("its driver upgrade or MIG change is not finished", "driver_changing")
    if node.metadata.labels.get(UPGRADE_STATE) == "upgrade-failed":
        return Why("its driver upgrade has failed", "upgrade_failed")
    view = fleet.by_name.get(node.name) or NodeView(name=node.name)
    suspect = SimulatedNode(view, node, fleet.now).suspect
    return Why(suspect, "gpu_suspect") if suspect else None


def uncordon_step(node: Node, fleet: Fleet, *, is_wanted: bool) -> Step:
    """Plan one uncordon.

    `is_wanted` means that the node was named, or --force was given. Otherwise it only matched a selector,
    and stays cordoned if there is a reason for that.
    """
    if not node.spec.unschedulable:
        return Step("uncordon", node, Why("already uncordoned", "already_uncordoned"), skipped=True)
    note, record, unfit = cordon_note(node), cordon_record(node), why_unfit_for_pods(node, fleet)
    held = Why(f"cordoned {note}", "has_reason") if record and record.reason else unfit
    if held and not is_wanted:
        why = Why(f"skipped: {held}. Name it, or use --force", held.code)
        return Step("uncordon", node, why, skipped=True)
    text = f"will be schedulable, although {unfit}" if unfit else "will be schedulable"
    text += f"; was cordoned {note}" if note else ""
    return Step("uncordon", node, Why(text, unfit.code if unfit else "requested"))


def uncordon_warnings(steps: Sequence[Step]) -> list[Why]:
    """Return a warning for each kind of node that is opened although it is unfit for GPU pods."""
    causes = {
        "driver_changing": "while a driver upgrade or MIG change is under way",
        "upgrade_failed": "although the driver upgrade has failed there",
        "gpu_suspect": "although a GPU there is still lost or suspect",
    }
    return [
        Why(f"Pods can be scheduled on {name_list(names)} {cause}.", code)
        for code, cause in causes.items()
        if (names := [step.target.name for step in steps if step.why.code == code and not step.skipped])
    ]
