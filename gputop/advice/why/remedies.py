"""What would have to change for a waiting pod to fit one node."""

from collections.abc import Iterator
from shlex import quote

from msgspec.structs import replace

from gputop.model.base import Record
from gputop.model.k8s.objects import Container, Pod, Resources
from gputop.model.k8s.resources import is_gpu_resource
from gputop.plan.fit import Placement, SimulatedNode
from gputop.plan.reasons import Reason
from gputop.util.text import name_list, plural
from gputop.util.units import MIB, format_duration

PRODUCT_LABEL = "nvidia.com/gpu.product"

# How much each kind of change asks of people. A slip in the pod's spec comes first, and ending work last.
_EFFORT = {
    "wait": 0,
    "ungate": 1,
    "rename": 1,
    "reselect": 1,
    "tolerate": 1,
    "uncordon": 2,
    "evict_idle": 3,
    "lower": 4,
    "intrude": 5,
    "replace_resource": 5,
    "unselect": 5,
    "relax": 6,
    "free": 7,
    "mend": 12,
    "impossible": 100,
}


class Remedy(Record, frozen=True, kw_only=True):
    kind: str
    text: str
    subject: str = ""
    """The resource, label key or taint concerned."""
    value: str = ""
    pods: tuple[str, ...] = ()
    command: str = ""


def effort(changes: tuple[Remedy, ...]) -> float:
    return sum(_EFFORT[change.kind] + len(change.pods) / 10 for change in changes)


def remedies_for(pod: Pod, placement: Placement, node: str) -> tuple[Remedy, ...]:
    host, renames = placement.hosts[node], []
    for name in pod.gpu_requests:
        if not host.node.capacity.get(name) and (rename := _other_resource(name, host)):
            renames.append(rename)
            pod = _asking_for(pod, name, rename.value)
    # Under its new resource name, the pod may find the slices taken.
    obstacles = [reason for reason in placement.fit(pod, node).obstacles if reason.by_scheduler]
    changes = [*renames, *(_change(reason, pod, host) for reason in obstacles)]
    if not host.node.ready:
        changes.append(_mend(host, "is not Ready"))
    elif pod.gpu_requests and host.suspect:
        changes.append(_mend(host, "has a suspect card"))
    mends = [change for change in changes if change.kind == "mend"]
    return tuple(change for change in changes if change not in mends) + tuple(mends[:1])


def _other_resource(name: str, host: SimulatedNode) -> Remedy | None:
    offered = [each for each, count in host.node.allocatable.items() if count and is_gpu_resource(each)]
    twins = [each for each in offered if each.removesuffix(".shared") == name.removesuffix(".shared")]
    if not offered:
        return None
    other = max(twins or offered, key=host.free)
    kind = "rename" if twins else "replace_resource"
    return Remedy(kind=kind, subject=name, value=other, text=f"ask for {other} in place of {name}")


def _asking_for(pod: Pod, old: str, new: str) -> Pod:
    def renamed(container: Container) -> Container:
        requests, limits = (
            {new if name == old else name: amount for name, amount in quantities.items()}
            for quantities in (container.resources.requests, container.resources.limits)
        )
        return replace(container, resources=Resources(requests, limits))

    spec = replace(
        pod.spec,
        containers=tuple(map(renamed, pod.spec.containers)),
        init_containers=tuple(map(renamed, pod.spec.init_containers)),
    )
    return Pod(pod.metadata, spec, pod.status)


def _mend(host: SimulatedNode, trouble: str) -> Remedy:
    return Remedy(kind="mend", text=f"mend {host.node.name}, which {trouble}", command="gputop doctor")


def _change(reason: Reason, pod: Pod, host: SimulatedNode) -> Remedy:
    node, subject = host.node.name, reason.subject
    match reason.kind:
        case "cordoned":
            return Remedy(kind="uncordon", text=f"uncordon {node}", command=f"gputop uncordon {quote(node)}")
        case "taint" if subject.startswith("node.kubernetes.io/"):
            return _mend(host, f"has the taint {subject}")
        case "taint":
            # Any other taint keeps the node for someone else.
            kind = "tolerate" if "gpu" in subject.lower() else "intrude"
            return Remedy(kind=kind, subject=subject, text=f"give the pod a toleration for {subject}")
        case "selector":
            return _selector(subject, host)
        case "affinity" if shared := _affinity_slip(pod, host):
            text = f"add {shared} to the values of {PRODUCT_LABEL} in the pod's node affinity"
            return Remedy(kind="reselect", subject=PRODUCT_LABEL, value=shared, text=text)
        case "resource" if is_gpu_resource(subject):
            return _slices(reason, host)
        case "resource":
            return _request(reason, host)
        case "gate":
            text = f"have the controller that owns the scheduling gate {subject} lift it"
            return Remedy(kind="ungate", subject=subject, text=text)
    what = {"port": "host port", "volume": "volume", "spread": "topology spread", "affinity": "node affinity"}
    text = f"change the {what.get(reason.kind, 'pod affinity rules')}: {node} {reason.message}"
    return Remedy(kind="relax", subject=subject, text=text)


def _same_product(one: str, other: str) -> bool:
    return one.removesuffix("-SHARED") == other.removesuffix("-SHARED")


def _selector(pair: str, host: SimulatedNode) -> Remedy:
    key, _, wanted = pair.partition("=")
    has = host.node.metadata.labels.get(key)
    if has is not None and _same_product(has, wanted):
        text = f"select {key}={has} in place of {wanted}: the suffix -SHARED comes and goes with sharing"
        return Remedy(kind="reselect", subject=key, value=has, text=text)
    differs = "" if has is None else f" ({host.node.name} has {has})"
    return Remedy(kind="unselect", subject=key, text=f"drop {pair} from the pod's nodeSelector{differs}")


def _affinity_slip(pod: Pod, host: SimulatedNode) -> str:
    """The node's product, if its suffix is all that keeps the node outside the pod's affinity."""
    labels, affinity = host.node.metadata.labels, pod.spec.affinity
    has = labels.get(PRODUCT_LABEL, "")
    other = has.removesuffix("-SHARED") if has.endswith("-SHARED") else has + "-SHARED"
    required = affinity.node_affinity.required if affinity and affinity.node_affinity else None
    if not has or required is None:
        return ""
    barred = any(
        need.operator == "NotIn" and has in need.values
        for term in required.node_selector_terms
        for need in term.match_expressions
    )
    return has if not barred and required.matches(host.node.name, labels | {PRODUCT_LABEL: other}) else ""


def _request(reason: Reason, host: SimulatedNode) -> Remedy:
    name, free, node = reason.subject, reason.free or 0, host.node.name
    if not host.node.allocatable.get(name):
        return Remedy(kind="impossible", subject=name, text=f"add a node that offers {name}")
    in_bytes = name in ("memory", "ephemeral-storage")
    if name == "pods" or free < (MIB if in_bytes else 1):
        return Remedy(kind="free", subject=name, text=f"move other pods off {node}, which has no {name} left")
    value = f"{free}m" if name == "cpu" else f"{free // MIB}Mi" if in_bytes else str(free)
    return Remedy(kind="lower", subject=name, value=value, text=f"lower the pod's {name} request to {value}")


def _slices(reason: Reason, host: SimulatedNode) -> Remedy:
    name, needed, node = reason.subject, reason.needed or 0, host.node
    offered = node.allocatable.get(name, 0)
    if not offered:
        if node.capacity.get(name):
            return _mend(host, f"has no healthy {name}")
        return Remedy(kind="impossible", subject=name, text=f"add a node that offers {name}")
    if needed > offered and not reason.free:
        return Remedy(kind="impossible", subject=name, text=f"add a node with {needed} of {name}")
    short = host.requested.get(name, 0) + needed - offered
    holders = [pod for pod in host.pods.values() if name in pod.gpu_requests]
    leaving = [pod for pod in holders if pod.terminating]
    short -= sum(pod.gpu_requests[name] for pod in leaving)
    if short <= 0:
        keys = tuple(pod.key for pod in leaving)
        return Remedy(kind="wait", subject=name, pods=keys, text=f"wait for {name_list(keys)} to shut down")
    if idle := _fewest_idle(host, [pod for pod in holders if not pod.terminating], name, short):
        return Remedy(
            kind="evict_idle",
            subject=name,
            pods=tuple(pod.key for pod, _ in idle),
            text="end " + name_list(f"{pod.key} (idle for {format_duration(quiet)})" for pod, quiet in idle),
            command="; ".join(f"gputop evict {quote(pod.key)}" for pod, _ in idle),
        )
    if reason.free:
        text = f"ask for {reason.free} of {name} in place of {needed}"
        return Remedy(kind="lower", subject=name, value=str(reason.free), text=text)
    keys = tuple(pod.key for pod in holders)
    text = f"free {plural(short, 'slice')} on {node.name}, held by {name_list(keys)}, or raise its replicas"
    return Remedy(kind="free", subject=name, pods=keys, text=text, command="gputop advise")


def _fewest_idle(host: SimulatedNode, holders: list[Pod], name: str, short: int) -> list[tuple[Pod, float]]:
    """Idle pods that hold `short` slices between them; none if all of them hold fewer."""
    idle = sorted(_idle(host, holders), key=lambda pair: (-min(pair[0].gpu_requests[name], short), -pair[1]))
    for count, (pod, _) in enumerate(idle, 1):
        short -= pod.gpu_requests[name]
        if short <= 0:
            return idle[:count]
    return []


def _idle(host: SimulatedNode, holders: list[Pod]) -> Iterator[tuple[Pod, float]]:
    for pod in holders:
        uses = [use for _, use in host.view.uses_of(pod)]
        if uses and all(use.state == "idle" for use in uses):
            yield pod, min(use.quiet_seconds or 0 for use in uses)
