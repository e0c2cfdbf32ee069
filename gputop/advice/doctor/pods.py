"""Checks of the pods that use the cards. Pods of one workload with the same fault make one finding."""

from collections.abc import Iterator, Sequence
from shlex import quote

from msgspec.structs import replace

from gputop.advice.why.remedies import PRODUCT_LABEL
from gputop.deviceplugin.install import PluginInstall, install_on
from gputop.model.finding import Finding, info, skipped, warning
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import MPS_MEMORY_LIMIT, VISIBLE_DEVICES, Pod
from gputop.model.settings import Settings
from gputop.model.sharing.modes import SharingMode
from gputop.plan.topology import untolerated_taints
from gputop.render.notes import can_reach_gpu
from gputop.util.text import name_list
from gputop.util.units import format_bytes

_ALLOW = "or list it under pods.allow_without_slice in the settings"


def check_pods(
    fleet: Fleet, installs: Sequence[PluginInstall], settings: Settings, namespace: str | None
) -> Iterator[Finding]:
    if not fleet.pods_complete:
        yield skipped("pod", "pods", "only some can be seen" if fleet.context else "there is no cluster")
    alike: dict[tuple[object, ...], list[tuple[Pod, Finding]]] = {}

    def note(pod: Pod, findings: Iterator[Finding]) -> None:
        for finding in findings if namespace in (None, pod.namespace) and not pod.finished else ():
            alike.setdefault((pod.namespace, pod.workload, finding.check), []).append((pod, finding))

    for view in fleet.nodes:
        install = install_on(view, installs)
        for pod in view.pods:
            note(
                pod, _holder(pod, view, install) if pod.wants_gpu else _possible_intruder(pod, view, settings)
            )
        yield from _intruders(view, settings, namespace)
    for pod in fleet.unbound:
        if pod.wants_gpu:
            note(pod, _waiting(pod, fleet))
    for (_, first), *others in alike.values():
        more = f" The same goes for {name_list(pod.key for pod, _ in others)}." if others else ""
        yield replace(first, message=first.message + more)


def _edit(pod: Pod, how: str) -> str:
    kind, name = pod.workload
    target = f"-n {quote(pod.namespace)} {quote(f'{kind.lower()}/{name}')}"
    if kind in ("Pod", "Job"):
        return f"kubectl get {target} -o yaml  # recreate it: {how}"
    return f"kubectl edit {target}  # {how}"


def _holder(pod: Pod, view: NodeView, install: PluginInstall | None) -> Iterator[Finding]:
    subject, sharing = f"pod {pod.key}", view.inventory.sharing
    whole = pod.spec.resources is not None and "memory" in pod.spec.resources.limits
    if not whole and (
        free := [each.name for each in pod.spec.containers if "memory" not in each.resources.limits]
    ):
        message = f"Container {name_list(free)} has no memory limit, so it can run the node out of RAM."
        yield warning("memory-limit", subject, message, _edit(pod, "set resources.limits.memory"))
    asked = sum(pod.gpu_requests.values())
    doubled = any((use.slice_count or 0) > 1 for _, use in view.uses_of(pod))
    unplaced = not view.uses_of(pod) and asked > 1 and sharing.traits.is_shared
    if (doubled or unplaced) and not sharing.traits.reserves_memory:
        profile = install.profile_of(view.labels) if install else None
        refused = profile is not None and profile.refuses_many
        sure = doubled or asked > (view.inventory.cards or asked)
        message = f"It holds {asked} slices, " + (
            "more than one on the same card" if sure else "perhaps on the same card"
        )
        message += ". A second slice buys no more time or VRAM, and keeps another pod out."
        message += " Its node's profile refuses such a request at the next start." if refused else ""
        yield warning("many-slices", subject, message, _edit(pod, "ask for 1"))
    modes = {gpu.sharing for gpu, _ in view.uses_of(pod)} or {sharing}
    if any(each.variable(MPS_MEMORY_LIMIT) for each in pod.spec.containers) and modes.isdisjoint(
        (SharingMode.MPS, SharingMode.UNKNOWN)
    ):
        message = (
            f"It sets {MPS_MEMORY_LIMIT}, but {view.name} does not run MPS, so the driver ignores the limit."
        )
        yield warning(
            "mps-limit", subject, message, "gputop enforce --dry-run  # or share the node by sharing.mps"
        )


def _possible_intruder(pod: Pod, view: NodeView, settings: Settings) -> Iterator[Finding]:
    reach = can_reach_gpu(pod)
    if reach == "no" or view.uses_of(pod) or settings.pods.allows(pod.namespace, pod.name):
        return
    measured = bool(view.gpus) and all(gpu.blind is False for gpu in view.gpus)
    fix = _edit(pod, f"ask for a slice, or set {VISIBLE_DEVICES}=void; {_ALLOW}")
    if reach == "yes":
        message = (
            f"It sets {VISIBLE_DEVICES} and requests no GPU, so it can reach the cards of {view.name} unseen."
        )
        yield warning("no-request", f"pod {pod.key}", message, fix)
    elif not measured:
        message = (
            f"It runs under the NVIDIA runtime with no GPU request; its image may set {VISIBLE_DEVICES}."
        )
        yield info("no-request", f"pod {pod.key}", message, fix)


def _intruders(view: NodeView, settings: Settings, namespace: str | None) -> Iterator[Finding]:
    pods = {pod.key: pod for pod in view.pods}
    for gpu in view.gpus:
        for use in gpu.pods:
            allowed = use.allowed or settings.pods.allows(use.namespace, use.name)
            if not use.holds_slice and not allowed and namespace in (None, use.namespace):
                message = (
                    f"It uses {format_bytes(use.memory_used_bytes)} on {gpu.title} of {view.name}, and holds "
                    "no slice."
                )
                how = f"ask for a slice, {_ALLOW}"
                fix = _edit(pods[use.key], how) if use.key in pods else how.capitalize()
                yield warning("no-request", f"pod {use.key}", message, fix)


def _waiting(pod: Pod, fleet: Fleet) -> Iterator[Finding]:
    subject, why = f"pod {pod.key}", f"gputop why {quote(pod.key)}"
    nodes = [view.node for view in fleet.nodes if view.node]
    offering = [node for node in nodes if all(node.capacity.get(name) for name in pod.gpu_requests)]
    product = (pod.spec.node_selector or {}).get(PRODUCT_LABEL)
    products = {node.metadata.labels.get(PRODUCT_LABEL) for node in nodes}
    if pod.spec.scheduling_gates or pod.terminating:
        return
    if nodes and not offering:
        offers = sorted(
            {name for view in fleet.nodes for name, count in view.resources.items() if count.capacity}
        )
        message = (
            f"It waits for {name_list(pod.gpu_requests)}, which no node offers. They offer "
            f"{name_list(offers) or 'no GPU'}."
        )
        yield warning("waiting", subject, message, why)
    elif offering and all(untolerated_taints(pod, node) for node in offering):
        taint = untolerated_taints(pod, offering[0])[0]
        message = f"It waits, and lacks a toleration for {taint}; every node that would do has a taint."
        yield warning("toleration", subject, message, why)
    elif product not in products and f"{product}-SHARED" in products:
        yield warning("waiting", subject, f"It waits for {product}, and the nodes say {product}-SHARED.", why)
    else:
        scheduled = pod.condition("PodScheduled")
        said = f" The scheduler says: {scheduled.message[:300]}" if scheduled and scheduled.message else ""
        yield warning("waiting", subject, f"It waits for a node.{said}", why)
