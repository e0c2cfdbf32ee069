"""The changes that would let a Pending pod fit a node."""

from shlex import quote

from msgspec.structs import replace

from gputop.advice.silent_nodes import has_unadvertised_gpus
from gputop.advice.why.fixes import Stopper
from gputop.advice.why.fractions import fraction_remedy
from gputop.advice.why.idle_holders import fewest_idle, idle_pods, stop_idle
from gputop.advice.why.new_nodes import STARTUP_MINUTES, NewNodes, Startup
from gputop.model.base import Record
from gputop.model.inventory import PRODUCT_LABEL as PRODUCT_LABEL
from gputop.model.inventory import driver_changing
from gputop.model.k8s.controller_taints import is_gpu_taint, removed_by, taint_owner, updated_by
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_spec import Container, Resources
from gputop.model.k8s.resources import GPUSHARE_MEMORY, WHOLE_GPU, is_gpu_resource
from gputop.model.k8s.scheduling import Taint
from gputop.model.operator_state import DRIVER_UPGRADE, failed_changes, turned_off_by
from gputop.plan.fit import Placement
from gputop.plan.reasons import Reason
from gputop.plan.simulated_node import SimulatedNode
from gputop.util.text import name_list, plural
from gputop.util.units import MIB

# The relative effort of each kind of change. Fixing a mistake in the pod's spec is cheap, and stopping other
# pods' work is expensive.
_EFFORT = {
    "wait": 0,
    "wait_for_node": 0,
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
    "wait_for_controller": 8,
    "mend": 12,
    "other_node": 50,
    "impossible": 100,
}


class Remedy(Record, frozen=True, kw_only=True):
    """One change to the pod or the cluster that removes an obstacle to scheduling."""

    kind: str
    text: str
    subject: str = ""
    """The resource, label key or taint concerned."""
    value: str = ""
    pods: tuple[str, ...] = ()
    command: str = ""


def effort(changes: tuple[Remedy, ...]) -> float:
    """Score how much work the changes are, for ranking nodes. Lower is easier."""
    return sum(_EFFORT[change.kind] + len(change.pods) / 10 for change in changes)


def remedies_for(
    pod: Pod,
    placement: Placement,
    node: str,
    new_nodes: NewNodes | None = None,
    stopper: Stopper | None = None,
) -> tuple[Remedy, ...]:
    """Return all the changes that the pod needs to fit this node, once no scheduling gate holds it."""
    host, renames = placement.hosts[node], []
    for name in pod.gpu_requests:
        if driver_changing(host.node):
            break  # What the node advertises now is not what it will.
        if not host.node.capacity.get(name) and (rename := _resource_name_remedy(name, host)):
            renames.append(rename)
            pod = _with_resource_renamed(pod, name, rename.value)
    # Check the fit after renaming, since the slices of the other resource may all be in use.
    obstacles = [reason for reason in placement.fit(pod, node).obstacles if reason.kind != "gate"]
    startup = (new_nodes or NewNodes(placement.fleet)).startup_of(host.node)
    passing = [reason for reason in obstacles if startup and startup.will_pass(reason, pod)]
    lasting = [reason for reason in obstacles if reason not in passing]
    stopper = stopper or Stopper(placement.fleet)
    changes = [
        *renames,
        *(_remedy_for(reason, pod, host, stopper) for reason in lasting if reason.by_scheduler),
    ]
    if startup is None and _is_stuck(host):
        stuck = _fix_node(host, "is a GPU node but advertises no GPU")
        changes = [
            stuck if (each.kind, each.subject) == ("impossible", WHOLE_GPU) else each for each in changes
        ]
    if remover := removed_by(host.node):
        text = f"wait for another node, or add one: {remover} is removing {node}"
        impossible = tuple(change for change in changes if change.kind == "impossible")
        return impossible or (Remedy(kind="other_node", subject=node, text=text),)
    if startup and passing:
        changes.append(_startup_remedy(startup, passing[0], host))
    elif not host.node.ready:
        changes.append(_fix_node(host, "is not Ready"))
    if pod.gpu_requests and host.suspect:
        changes.append(_fix_node(host, "has a suspect GPU"))
    node_fixes = [change for change in changes if change.kind == "mend"]
    return tuple(change for change in dict.fromkeys(changes) if change not in node_fixes) + tuple(
        node_fixes[:1]
    )


def _is_stuck(host: SimulatedNode) -> bool:
    """True if a device plugin should be advertising the node's GPUs, and none does."""
    is_left_out = host.view.sharing.traits.managed_by or turned_off_by(host.view.labels)
    return has_unadvertised_gpus(host.node) and not is_left_out


def _resource_name_remedy(name: str, host: SimulatedNode) -> Remedy | None:
    """Suggest a GPU resource that the node advertises instead of `name`. None if it has none."""
    offered = [
        resource for resource, count in host.node.allocatable.items() if count and is_gpu_resource(resource)
    ]
    variants = [
        resource for resource in offered if resource.removesuffix(".shared") == name.removesuffix(".shared")
    ]
    # An amount of VRAM cannot stand in for a number of GPUs.
    if not offered or GPUSHARE_MEMORY in (name, *offered):
        return None
    other = max(variants or offered, key=host.free)
    kind = "rename" if variants else "replace_resource"
    return Remedy(kind=kind, subject=name, value=other, text=f"request {other} instead of {name}")


def _with_resource_renamed(pod: Pod, old: str, new: str) -> Pod:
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


def _fix_node(host: SimulatedNode, problem: str) -> Remedy:
    name = host.node.name
    return Remedy(kind="mend", text=f"fix {name}, which {problem}", command=f"gputop doctor {quote(name)}")


def _remedy_for(reason: Reason, pod: Pod, host: SimulatedNode, stopper: Stopper) -> Remedy:
    node, subject = host.node.name, reason.subject
    withdrawn = (
        reason.kind == "resource" and is_gpu_resource(subject) and not host.node.allocatable.get(subject)
    )
    if (withdrawn or reason.kind == "cordoned") and (remedy := _node_change_remedy(reason, host)):
        return remedy
    match reason.kind:
        case "cordoned":
            return Remedy(kind="uncordon", text=f"uncordon {node}", command=f"gputop uncordon {quote(node)}")
        case "taint":
            return _taint_remedy(
                next(taint for taint in host.node.spec.taints if str(taint) == subject), host
            )
        case "selector":
            return _selector_remedy(subject, host)
        case "affinity" if shared := _product_missing_from_affinity(pod, host):
            text = f"add {shared} to the values of {PRODUCT_LABEL} in the pod's node affinity"
            return Remedy(kind="reselect", subject=PRODUCT_LABEL, value=shared, text=text)
        case "resource" if is_gpu_resource(subject):
            if found := fraction_remedy(reason, pod, host):
                return Remedy(kind=found[0], subject=subject, text=found[1], pods=found[2])
            return _slice_remedy(reason, host, stopper)
        case "resource":
            return _request_remedy(reason, host)
    what = {"port": "host port", "volume": "volume", "spread": "topology spread", "affinity": "node affinity"}
    text = f"change the {what.get(reason.kind, 'pod affinity rules')}: {node} {reason.message}"
    return Remedy(kind="relax", subject=subject, text=text)


def _node_change_remedy(reason: Reason, host: SimulatedNode) -> Remedy | None:
    """Return the remedy for a cordon or for missing GPUs that a controller's change of the node explains."""
    node, cordoned = host.node, reason.kind == "cordoned"
    for change in failed_changes(node.metadata.labels):
        if change is DRIVER_UPGRADE or not cordoned:  # No other change cordons the node.
            return _fix_node(host, f"has a failed {change.name}")
    if driver_changing(node):
        text = f"wait for the GPU Operator, which is changing the driver or the MIG layout of {node.name}"
    elif cordoned and (updater := updated_by(node)):
        text = f"wait for {updater}, which has cordoned {node.name} to update it"
    else:
        return None
    return Remedy(kind="wait_for_controller", text=text)


def _startup_remedy(startup: Startup, first: Reason, host: SimulatedNode) -> Remedy:
    if not startup.overdue:
        return Remedy(kind="wait_for_node", text=f"wait for {host.node.name} to finish starting")
    problem = f"has the start-up taint {first.subject}" if first.kind == "taint" else first.message
    return _fix_node(host, f"joined more than {STARTUP_MINUTES} minutes ago and still {problem}")


def _taint_remedy(taint: Taint, host: SimulatedNode) -> Remedy:
    """Advise a toleration only for a taint that keeps the node for GPU pods."""
    node, subject, owner = host.node.name, str(taint), taint_owner(taint)
    if is_gpu_taint(taint):
        return Remedy(kind="tolerate", subject=subject, text=f"give the pod a toleration for {subject}")
    if owner is None:
        text = f"ask whoever set the taint {subject} whether the pod may use {node}: it is unknown to gputop"
        return Remedy(kind="intrude", subject=subject, text=text)
    if owner.phase == "condition":
        return _fix_node(host, f"has the taint {subject}")
    text = f"wait for {owner.controller} to take the taint {subject} off {node}"
    return Remedy(kind="wait_for_controller", subject=subject, text=text)


def _same_product(first: str, second: str) -> bool:
    return first.removesuffix("-SHARED") == second.removesuffix("-SHARED")


def _selector_remedy(pair: str, host: SimulatedNode) -> Remedy:
    key, _, wanted = pair.partition("=")
    actual = host.node.metadata.labels.get(key)
    if actual is not None and _same_product(actual, wanted):
        text = (
            f"select {key}={actual} instead of {wanted}: the -SHARED suffix depends on the node's "
            "sharing config"
        )
        return Remedy(kind="reselect", subject=key, value=actual, text=text)
    differs = "" if actual is None else f" ({host.node.name} has {actual})"
    return Remedy(kind="unselect", subject=key, text=f"remove {pair} from the pod's nodeSelector{differs}")


def _product_missing_from_affinity(pod: Pod, host: SimulatedNode) -> str:
    """Return the node's product label if only its -SHARED suffix makes the pod's node affinity fail."""
    labels, affinity = host.node.metadata.labels, pod.spec.affinity
    product = labels.get(PRODUCT_LABEL, "")
    toggled = product.removesuffix("-SHARED") if product.endswith("-SHARED") else product + "-SHARED"
    required = affinity.node_affinity.required if affinity and affinity.node_affinity else None
    if not product or required is None:
        return ""
    excluded = any(
        requirement.operator == "NotIn" and product in requirement.values
        for term in required.node_selector_terms
        for requirement in term.match_expressions
    )
    return (
        product
        if not excluded and required.matches(host.node.name, labels | {PRODUCT_LABEL: toggled})
        else ""
    )


def _request_remedy(reason: Reason, host: SimulatedNode) -> Remedy:
    """Return the remedy for a shortage of a resource other than GPUs, such as CPU or memory."""
    name, free, node = reason.subject, reason.free or 0, host.node.name
    if not host.node.allocatable.get(name):
        return Remedy(kind="impossible", subject=name, text=f"add a node that advertises {name}")
    in_bytes = name in ("memory", "ephemeral-storage")
    if name == "pods" or free < (MIB if in_bytes else 1):
        return Remedy(kind="free", subject=name, text=f"move other pods off {node}, which has no {name} left")
    if name == "cpu":
        value = f"{free}m"
    elif in_bytes:
        value = f"{free // MIB}Mi"
    else:
        value = str(free)
    return Remedy(kind="lower", subject=name, value=value, text=f"lower the pod's {name} request to {value}")


def _slice_remedy(reason: Reason, host: SimulatedNode, stopper: Stopper) -> Remedy:
    """Return the remedy for a shortage of slices."""
    name, needed, node = reason.subject, reason.needed or 0, host.node
    offered = node.allocatable.get(name, 0)
    if not offered:
        if node.capacity.get(name):
            return _fix_node(host, f"has no healthy {name}")
        return Remedy(kind="impossible", subject=name, text=f"add a node that advertises {name}")
    if needed > offered and not reason.free:
        return Remedy(kind="impossible", subject=name, text=f"add a node with {needed} of {name}")
    shortfall = host.requested.get(name, 0) + needed - offered
    holders = [pod for pod in host.pods.values() if name in pod.gpu_requests]
    terminating = [pod for pod in holders if pod.terminating]
    shortfall -= sum(pod.gpu_requests[name] for pod in terminating)
    if shortfall <= 0:
        keys = tuple(pod.key for pod in terminating)
        return Remedy(kind="wait", subject=name, pods=keys, text=f"wait for {name_list(keys)} to terminate")
    evictable = [pod for pod in holders if not (pod.terminating or pod.mirror)]
    if idle := fewest_idle(idle_pods(host.view, evictable), name, shortfall):
        step, keys = stop_idle(idle, stopper), tuple(pod.key for pod, _ in idle)
        return Remedy(kind="evict_idle", subject=name, pods=keys, text=step.text, command=step.command)
    if reason.free:
        text = f"request {reason.free} of {name} instead of {needed}"
        return Remedy(kind="lower", subject=name, value=str(reason.free), text=text)
    keys = tuple(pod.key for pod in holders)
    text = (
        f"free {plural(shortfall, 'slice')} on {node.name}, held by {name_list(keys)}, or raise its replicas"
    )
    return Remedy(kind="free", subject=name, pods=keys, text=text, command="gputop advise")
