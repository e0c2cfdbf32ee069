"""The check that a pod fits a node, by the scheduler's filters and by the measured load of its GPUs."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from gputop.model.fleet import Fleet
from gputop.model.k8s.free_names import freely_named_gpus, with_gpu_names
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.pod_spec import ContainerPort
from gputop.model.k8s.resources import GPUSHARE_MEMORY, VOLCANO_VGPU, WHOLE_GPU, add_into, is_gpu_resource
from gputop.model.k8s.scheduling import Taint
from gputop.plan.fractions import lacks_gpus_for_vgpus
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpus, demand_of, shares_memory
from gputop.plan.mig_fit import instance_fit
from gputop.plan.pod_affinity import Affinities, affinity_terms, anti_affinity_terms
from gputop.plan.reasons import Fit, Reason
from gputop.plan.replacement import Replacement, replacement_of
from gputop.plan.residents import Residents, resident_key
from gputop.plan.simulated_node import SimulatedNode, requested_by
from gputop.plan.topology import count_prefer_no_schedule, label_obstacles, tolerates, untolerated_taints
from gputop.plan.topology_spread import Spread
from gputop.plan.volumes import Volumes
from gputop.plan.vram_fit import vram_fit
from gputop.util.text import plural
from gputop.util.units import format_bytes

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class PodFilters(NamedTuple):
    """The filters of one pod that depend on other pods and on volumes, worked out once for all nodes."""

    affinities: Affinities
    spreads: list[Spread]
    volumes: Volumes


class Placement:
    """A simulated cluster, in which a plan removes and adds pods. The fleet it starts from is unchanged.

    A pod that has a node stands for its replacement in `fit` and `add`; `remove` the pod first. Preemption
    and the limits on attached volumes are not simulated.
    """

    def __init__(self, fleet: Fleet, related: PodDependencies | None = None) -> None:
        self.fleet = fleet
        self.related = related or PodDependencies()
        policies = self.related.allocation_policies
        self.hosts = {
            name: SimulatedNode(view, view.node, fleet.now, policies.get(name, "distributed"))
            for name, view in fleet.by_name.items()
            if view.node
        }
        self.residents = Residents(self.hosts.values(), self.related.namespaces)
        self.contested: set[int] = set()
        """The positions of the nodes that have rivals."""
        self._cached_filters: tuple[Pod, PodFilters] | None = None
        self._replacements: dict[str, tuple[Pod, Replacement]] = {}

    def replacement(self, pod: Pod) -> Replacement:
        """Return what the scheduler will be asked to place: the pod if it has no node, else its successor."""
        if not pod.spec.node_name:
            return Replacement(pod)
        known = self._replacements.get(pod.key)
        if known is None or not (pod is known[0] or pod is known[1].pod):
            host = self.hosts.get(pod.spec.node_name)
            counted = with_gpu_names(pod, freely_named_gpus(host.node)) if host else pod
            known = self._replacements[pod.key] = pod, replacement_of(counted, self.related)
        return known[1]

    def demand(self, pod: Pod) -> GpuDemand:
        """Return what the pod was measured to use on its current node, with its replacement's slices."""
        return demand_of(self.replacement(pod).pod, self.fleet.by_name.get(pod.spec.node_name))

    def fit(self, pod: Pod, node: str, demand: GpuDemand | None = None) -> Fit:
        """Check the pod against a node. Measured VRAM and the encoder count only if `demand` is given."""
        host, new = self.hosts[node], self.replacement(pod).pod
        load = self.load_fit(new, host, demand)
        return Fit(
            (*self.scheduler_obstacles(pod, node), *load.obstacles),
            (*node_doubts(new, host), *self.doubts_on_every_node(pod), *load.doubts),
        )

    def scheduler_obstacles(self, pod: Pod, node: str) -> Iterator[Reason]:
        """Yield the ways in which the node fails the scheduler's filters. `NodeSieve` follows this order."""
        host, pod = self.hosts[node], self.replacement(pod).pod
        affinities, spreads, volumes = self.filters_for(pod)
        yield from node_obstacles(pod, host.node)
        yield from resource_obstacles(pod, host)
        yield from _port_obstacles(pod, host)
        yield from affinities.obstacles(host.node)
        for spread in spreads:
            yield from spread.obstacles(host.node)
        yield from volumes.obstacles(host.node)

    def doubts_on_every_node(self, pod: Pod) -> list[Reason]:
        """Return the doubts about the pod's affinities, volumes and size."""
        pod, size_doubt = self.replacement(pod)
        affinities, _, volumes = self.filters_for(pod)
        return [
            *affinities.doubts,
            *volumes.doubts,
            *([Reason("resized", "", size_doubt)] if size_doubt else ()),
        ]

    def load_fit(self, pod: Pod, host: SimulatedNode, demand: GpuDemand | None) -> Fit:
        """Check a replacement against what the scheduler ignores: the node's health, VRAM and encoder."""
        node, obstacles, memory = host.view.name, [], Fit()
        if not host.node.ready:
            obstacles.append(Reason("not_ready", node, "is not Ready"))
        if pod.slice_count and host.suspect:
            obstacles.append(Reason("suspect", node, host.suspect))
        if demand is not None and pod.slice_count:
            memory = self._memory_fit(pod, demand, host) if pod.gpu_requests else Fit()
            obstacles += memory.obstacles
            if (demand.encoder_sessions or demand.encoder_ratio) and host.lacks_encoder:
                obstacles.append(Reason("encoder", node, "has no encoder"))
        return Fit(tuple(obstacles), memory.doubts)

    def _memory_fit(self, pod: Pod, demand: GpuDemand, host: SimulatedNode) -> Fit:
        fit, *if_packed = (self._memory_fit_under(gpus, pod, demand, host) for gpus in host.projections)
        if if_packed and if_packed[0].obstacles and not fit.obstacles:
            doubt = (
                "the device plugin's allocation policy cannot be read, and if it is packed the node "
                + if_packed[0].obstacles[0].message
            )
            return Fit(doubts=(Reason("vram", "", doubt), *fit.doubts))
        return fit

    def _memory_fit_under(self, gpus: ProjectedGpus, pod: Pod, demand: GpuDemand, host: SimulatedNode) -> Fit:
        view = host.view
        if view.inventory.sharing.traits.for_vms:
            return Fit()  # The resource name determines the amount of memory.
        if shares_memory(pod) and not host.only_instances:
            return vram_fit(demand, view, gpus, host.unmeasured.values())
        incoming_bytes = sum(
            self.demand(other).memory_bytes or 0
            for other in host.pods.values()
            if other.gpu_requests and other.spec.node_name != view.name
        )
        return instance_fit(pod, demand, view, host.pods.values(), incoming_bytes, packed=gpus.packed)

    def remove(self, pod: Pod) -> None:
        """Remove a pod from the node that it is bound to."""
        host, key = self.hosts.get(pod.spec.node_name), resident_key(pod)
        if host is None or key not in host.pods:
            return
        add_into(host.requested, {name: -amount for name, amount in host.pods[key].requests.items()})
        self.residents.remove(pod.spec.node_name, key)
        host.unmeasured.pop(pod.uid, None)
        host.projections = tuple(gpus.removing(host.view.uses_of(pod)) for gpus in host.projections)
        self._cached_filters = None

    def add(self, pod: Pod, node: str, demand: GpuDemand | None = None) -> None:
        """Add a pod to a node, so that it counts against the next one."""
        host, pod = self.hosts[node], self.replacement(pod).pod
        add_into(host.requested, host.requests_of(pod))
        self.residents.add(node, pod)
        if shares_memory(pod):
            demand = demand or self.demand(pod)
            host.projections = tuple(gpus.adding(demand) for gpus in host.projections)
            if demand.memory_bytes is None:
                host.unmeasured[pod.uid] = pod
        self._cached_filters = None

    def add_pending(self, pod: Pod, node: str) -> None:
        """Give room on a node to a pod that is Pending now. Its GPU load is unknown, so none is added."""
        host = self.hosts[node]
        projections = host.projections
        self.add(pod, node)
        host.projections = projections
        host.queued += (pod,)

    def add_rival(self, pod: Pod, node: str) -> None:
        """Note a Pending pod that may take room on a node, but is not counted there."""
        self.hosts[node].rivals += (pod,)
        self.contested.add(self.residents.positions[node])

    def expect(self, pod: Pod, demand: GpuDemand) -> None:
        """Count a replacement pod once, at what the evicted pod used, until it is measured to use more."""
        host = self.hosts[pod.spec.node_name]
        uses = host.view.uses_of(pod)
        for gpu, use in uses:
            host.projections = tuple(gpus.with_expected(gpu, use, demand) for gpus in host.projections)
        if not uses and shares_memory(pod):
            host.projections = tuple(gpus.adding(demand) for gpus in host.projections)
        host.unmeasured.pop(pod.uid, None)

    def checkpoint(self, *nodes: str) -> Callable[[], None]:
        """Return a function that undoes every later change to these nodes."""
        hosts = [self.hosts[name] for name in nodes]
        saved = [(dict(host.requested), dict(host.unmeasured), host.projections) for host in hosts]
        restore_pods = self.residents.checkpoint(*nodes)

        def undo() -> None:
            restore_pods()
            for host, state in zip(hosts, saved, strict=True):
                host.requested, host.unmeasured, host.projections = state
            self._cached_filters = None

        return undo

    def depends_on_others(self, pod: Pod) -> bool:
        """Whether more than its requests, selectors and tolerations decides where the pod fits."""
        spec = pod.spec
        return bool(
            self.residents.repeller_count
            or spec.topology_spread_constraints
            or spec.resource_claims
            or affinity_terms(pod)
            or anti_affinity_terms(pod)
            or host_ports(pod)
            or any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes)
        )

    def setup_cost(self, pod: Pod) -> int:
        """Return how many other pods, at most, the next `fit` of this pod looks at before the node."""
        if self._cached_filters is not None and self._cached_filters[0] is pod:
            return 0
        if pod.spec.topology_spread_constraints or affinity_terms(pod) or anti_affinity_terms(pod):
            return sum(len(host.pods) for host in self.hosts.values())
        return self.residents.repeller_count

    def filters_for(self, pod: Pod) -> PodFilters:
        """Return the filters of a replacement, or of a pod without a node.

        Callers check one pod against many nodes, so the last pod's filters are cached.
        """
        if self._cached_filters is None or self._cached_filters[0] is not pod:
            residents = self.residents
            volumes = Volumes(pod, self.related, residents.sharing_pvcs_with(pod))
            self._cached_filters = pod, PodFilters(residents.affinities(pod), residents.spreads(pod), volumes)
        return self._cached_filters[1]


def scheduler_rank(pod: Pod, host: SimulatedNode) -> tuple[bool, int, float]:
    """Return a sort key that puts first the node that the scheduler is most likely to pick.

    A pod with a ResourceClaim needs a node with DRA. After that, the scheduler avoids PreferNoSchedule
    taints, and then prefers free CPU and memory.
    """
    allocatable = host.node.allocatable
    free = sum(host.free(name) / allocatable[name] for name in ("cpu", "memory") if allocatable.get(name))
    return pod.claims_gpu and not host.view.has_dra, count_prefer_no_schedule(pod, host.node), -free


def shape_of(pod: Pod, *, gpus_only: bool = False) -> Hashable:
    """Return a key that is equal for pods with the same requests, selectors, affinities and tolerations.

    With `gpus_only`, other requests than those for GPUs may differ.
    """
    spec = pod.spec
    affinity = repr(spec.affinity) if spec.affinity else ""
    requests = pod.gpu_requests if gpus_only else pod.requests
    return (
        *requests.items(),
        pod.gpu_fraction,
        *(spec.node_selector or {}).items(),
        affinity,
        spec.tolerations,
    )


def node_obstacles(pod: Pod, node: Node) -> Iterator[Reason]:
    cordoned = node.spec.unschedulable and not tolerates(pod, CORDON_TAINT)
    if cordoned:
        yield Reason("cordoned", node.name, "is cordoned")
    for taint in untolerated_taints(pod, node):
        if not (cordoned and taint.key == CORDON_TAINT.key):
            yield Reason("taint", str(taint), f"has the taint {taint}, which the pod does not tolerate")
    yield from label_obstacles(pod, node)
    if not pod.spec.node_name:
        for gate in pod.spec.scheduling_gates:
            yield Reason("gate", gate.name, f"the pod is blocked by the scheduling gate {gate.name}")


def _format_amount(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount / 1000:g}"
    return format_bytes(amount) if resource in ("memory", "ephemeral-storage") else str(amount)


def _room_noun(resource: str) -> str:
    if resource == "pods":
        return "last pod slot"
    return "slice" if is_gpu_resource(resource) else resource


def resource_obstacles(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    if host.node.allocatable.get(VOLCANO_VGPU) and lacks_gpus_for_vgpus(pod, host.view):
        gpu_count = host.view.inventory.cards or 0
        message = f"has {plural(gpu_count, 'GPU')}, and each vGPU of a container needs its own"
        yield Reason("resource", VOLCANO_VGPU, message, pod.gpu_requests[VOLCANO_VGPU], gpu_count)
    for name, needed, free in host.shortages(pod):
        takers = [other for other in host.queued if requested_by(other, name)]
        if takers and needed <= free + sum(requested_by(other, name) for other in takers):
            message = f"the Pending pod {takers[0].key} takes the {_room_noun(name)} first"
        elif name == WHOLE_GPU and (fraction := pod.gpu_fraction) and host.node.allocatable.get(name):
            count = "no GPU" if fraction.devices == 1 else f"fewer than {fraction.devices} GPUs"
            message = f"has {count} with room for {fraction}"
        elif host.node.allocatable.get(name):
            where = " on one GPU" if name == GPUSHARE_MEMORY and free < host.free(name) else ""
            message = (
                f"has {_format_amount(name, free)} {name} free{where}, "
                f"and the pod needs {_format_amount(name, needed)}"
            )
        else:
            message = f"offers no {name}"
        yield Reason("resource", name, message, needed, free)


def host_ports(pod: Pod) -> list[ContainerPort]:
    return [
        port for container in pod.containers_and_sidecars() for port in container.ports if port.host_port > 0
    ]


def _port_obstacles(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    for port in host_ports(pod):
        for other in host.pods.values():
            if any(ports_conflict(port, taken) for taken in host_ports(other)):
                subject = f"{port.host_port}/{port.protocol}"
                yield Reason("port", subject, f"has host port {subject} taken by {other.key}")
                break


def ports_conflict(port: ContainerPort, other: ContainerPort) -> bool:
    addresses = {port.host_ip, other.host_ip}
    return (port.host_port, port.protocol) == (other.host_port, other.protocol) and (
        len(addresses) == 1 or not addresses.isdisjoint(("", "0.0.0.0"))
    )


def node_doubts(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    if host.rivals and host.has_room(pod):
        for name, _, _ in host.shortages(pod, after_rivals=True):
            rival = next(other.key for other in host.rivals if requested_by(other, name))
            yield Reason("pending", rival, f"the Pending pod {rival} may take the {_room_noun(name)} first")
            break
    if not host.view.pods_complete:
        yield Reason("unseen", "pods", "not every pod on it is visible")
    if (scheduler := pod.spec.scheduler_name) != "default-scheduler":
        yield Reason("scheduler", scheduler, f"the pod is scheduled by {scheduler}, which has its own rules")
    elif GPUSHARE_MEMORY in pod.gpu_requests:
        yield Reason("scheduler", "gpushare", "gpushare must find all of the pod's VRAM on one GPU")
    for claim in pod.spec.resource_claims:
        yield Reason("claim", claim.name, f"ResourceClaim {claim.name} is allocated by its DRA driver")
    if pod.gpu_requests and pod.claims_gpu and host.view.has_dra:
        yield Reason("claim", "", "its GPU is allocated by the DRA driver")
