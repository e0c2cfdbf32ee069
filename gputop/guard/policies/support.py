"""Which policies a node's readings can support."""

from collections import Counter

from gputop.guard.policies.situation import Situation
from gputop.model.fleet import NodeView
from gputop.model.guard import Policy
from gputop.util.text import plural

_NEEDS_EXPORTER = "the feed has no {} per pod, which needs gputop's node exporter"


def support_for(policy: Policy, situation: Situation) -> tuple[int, str]:
    """Return on how many nodes the policy can work, and what it lacks on any of them."""
    verdicts = Counter(_support_on(policy, view) for view, _ in situation.observed())
    notes = [
        f"{'limited' if works else 'not supported'} on {plural(count, 'node')}: {text}"
        for (works, text), count in verdicts.most_common()
        if text
    ]
    unknown = sum(each == "unknown" for each in situation.seen.allocation_policies.values())
    if policy == "placement" and unknown and not situation.settings.guard.placement.packed:
        notes.append(
            f"the device plugin's config cannot be read for {plural(unknown, 'node')}, so if its allocation "
            "policy is packed, set guard.placement.packed"
        )
    if unread := len(situation.fleet.nodes) - verdicts.total():
        notes.append(f"no current reading of {plural(unread, 'node')}")
    return sum(count for (works, _), count in verdicts.items() if works), "; ".join(notes)


def _support_on(policy: Policy, view: NodeView) -> tuple[bool, str]:
    can = view.capabilities
    if can.measures_pods:
        has_gap = policy in ("pressure", "idle") and not can.has_history
        return True, "durations count only from the guard's start" if has_gap else ""
    uses = [use for gpu in view.gpus for use in gpu.pods]
    has_pod_vram = any(use.memory_used_bytes is not None for use in uses)
    match policy:
        case "placement":
            return True, "the feed has no NVENC sessions"
        case "faults":
            return True, "the feed shows XIDs, but no lost GPU or dead driver"
        case "idle" if uses:
            return True, "a pod is idle only while its whole GPU is, counted from the guard's start"
        case "budgets" | "pressure" if has_pod_vram:
            return True, "every pod on a GPU whose encoder is in use counts as a stream"
    return False, _NEEDS_EXPORTER.format("use" if policy == "idle" else "VRAM")
