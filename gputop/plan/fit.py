"""The check that a pod fits a node, by the scheduler's filters and by the measured load of its GPUs."""

from collections.abc import Callable, Iterator
from functools import cached_property

from gputop.model.fleet import Fleet, NodeView
from gputop.model.hardware import has_encoder
from gputop.model.k8s.objects import ContainerPort, Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.resources import add_into, is_gpu_resource, is_mig_resource
from gputop.model.k8s.scheduling import Taint
from gputop.model.sharing.mode_table import SharingMode
from gputop.plan.gpu_allocation import GpuDemand, ProjectedGpus, demand_of, project_gpus, shares_memory
from gputop.plan.mig_fit import instance_fit
from gputop.plan.reasons import Fit, Reason
from gputop.plan.replacement import Replacement, replacement_of
from gputop.plan.topology import (
    Topology,
    affinity_terms,
    anti_affinity_terms,
    label_obstacles,
    tolerates,
    untolerated_taints,
)
from gputop.plan.volumes import Volumes
from gputop.util.units import format_bytes

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
STARTING_SECONDS = 60
"""For this long after it starts, a pod that uses no VRAM may be about to allocate some."""


class SimulatedNode:
    """A node, with the pods that a plan has removed from it and added to it."""

    def __init__(self, view: NodeView, node: Node, now: float) -> None:
        self.view = view
        self.node = node
        self.pods = {pod.uid or pod.key: pod for pod in view.pods if not pod.finished}
        self._now = now

    @cached_property
    def requested(self) -> dict[str, int]:
        """The total requests of the node's pods, by resource."""
        total: dict[str, int] = {}
        for pod in self.pods.values():
            add_into(total, pod.requests)
        return total

    @cached_property
    def cards(self) -> ProjectedGpus:
        """The node's GPUs as the plan leaves them."""
        return project_gpus(self.view)

    @cached_property
    def unmeasured(self) -> dict[str, Pod]:
        """The pods, by uid, whose VRAM may not be in the GPU readings yet."""
        return {pod.uid: pod for pod in self.view.gpu_pods if shares_memory(pod) and self._is_starting(pod)}

    @cached_property
    def suspect(self) -> str:
        """Why the node should get no GPU work, although the scheduler allows it; empty if healthy."""
        for gpu in self.view.gpus:
            if gpu.suspect or not gpu.up:
                return f"GPU {gpu.index} is suspect: {gpu.suspect or gpu.error or 'lost'}"
        for name, capacity in self.node.capacity.items():
            if is_gpu_resource(name) and (lost := capacity - self.node.allocatable.get(name, 0)) > 0:
                return f"a GPU is suspect: {lost} of {capacity} {name} unhealthy"
        return ""

    @cached_property
    def only_instances(self) -> bool:
        """Whether a plain GPU request gets a MIG instance here, as under the `single` MIG strategy."""
        if self.view.gpus:
            return all(gpu.mig_enabled for gpu in self.view.gpus)
        return self.view.inventory.sharing.traits.uses_mig

    @cached_property
    def lacks_encoder(self) -> bool:
        """Whether any GPU that a pod may get has no encoder. If the feed does not say, the model decides."""
        known = [
            has_encoder(gpu.model) if gpu.has_encoder is None else gpu.has_encoder for gpu in self.view.gpus
        ]
        return False in (known or [has_encoder(self.view.inventory.model)])

    def is_externally_managed(self, pod: Pod, resource: str) -> bool:
        """Whether something other than the node's allocatable accounts for this resource.

        HAMi's scheduler counts shares of memory and cores, and DRA counts its devices. No node lists those as
        allocatable.
        """
        if not resource.startswith("nvidia.com/") or self.node.allocatable.get(resource):
            return False
        if is_gpu_resource(resource):
            return pod.claims_gpu and self.view.has_dra
        return self.view.inventory.sharing.traits.reserves_memory

    def free(self, resource: str) -> int:
        """Return the allocatable amount of a resource, less what is requested."""
        used = len(self.pods) if resource == "pods" else self.requested.get(resource, 0)
        return max(self.node.allocatable.get(resource, 0) - used, 0)

    def fails_quick_check(self, pod: Pod) -> bool:
        """Whether the node selector or the resource requests rule the node out.

        These are the two most common obstacles, and checking them costs a twentieth of a full `fit`.
        """
        selector = pod.spec.node_selector
        if selector and not selector.items() <= self.node.metadata.labels.items():
            return True
        return any(amount > self.free(name) for name, amount in pod.requests.items())

    def _is_starting(self, pod: Pod) -> bool:
        if pod.status.phase == "Pending":
            return True
        since = pod.status.start_time or pod.metadata.creation_timestamp
        young = since is not None and self._now - since.timestamp() < STARTING_SECONDS
        return young and not demand_of(pod, self.view).memory_bytes


class Placement:
    """A simulated cluster, in which a plan removes and adds pods. The fleet it starts from is unchanged.

    A pod that has a node stands for its replacement in `fit` and `add`; `remove` the pod first. Preemption
    and the limits on attached volumes are not simulated.
    """

    def __init__(self, fleet: Fleet, related: PodDependencies | None = None) -> None:
        self.fleet = fleet
        self.related = related or PodDependencies()
        self.hosts = {
            name: SimulatedNode(view, view.node, fleet.now)
            for name, view in fleet.by_name.items()
            if view.node
        }
        self._anti_affinity_pods = {
            key: (host.node, pod)
            for host in self.hosts.values()
            for key, pod in host.pods.items()
            if anti_affinity_terms(pod)
        }
        self._cached_filters: tuple[Pod, Topology, Volumes] | None = None
        self._replacements: dict[str, tuple[Pod, Replacement]] = {}

    def replacement(self, pod: Pod) -> Replacement:
        """Return what the scheduler will be asked to place: the pod if it has no node, else its successor."""
        if not pod.spec.node_name:
            return Replacement(pod)
        known = self._replacements.get(pod.key)
        if known is None or not (pod is known[0] or pod is known[1].pod):
            known = self._replacements[pod.key] = pod, replacement_of(pod, self.related)
        return known[1]

    def demand(self, pod: Pod) -> GpuDemand:
        """Return what the pod was measured to use on its current node, with its replacement's slices."""
        return demand_of(self.replacement(pod).pod, self.fleet.by_name.get(pod.spec.node_name))

    def fit(self, pod: Pod, node: str, demand: GpuDemand | None = None) -> Fit:
        """Check the pod against a node. Measured VRAM and the encoder count only if `demand` is given."""
        host = self.hosts[node]
        pod, size_doubt = self.replacement(pod)
        topology, volumes = self._filters_for(pod)
        obstacles = [
            *_node_obstacles(pod, host.node),
            *_resource_obstacles(pod, host),
            *_port_obstacles(pod, host),
            *topology.obstacles(host.node),
            *volumes.obstacles(host.node),
        ]
        doubts = [*_doubts(pod, host), *topology.doubts, *volumes.doubts]
        if size_doubt:
            doubts.append(Reason("resized", "", size_doubt))
        if not host.node.ready:
            obstacles.append(Reason("not_ready", node, "is not Ready"))
        if pod.gpu_requests and host.suspect:
            obstacles.append(Reason("suspect", node, host.suspect))
        if demand is not None and pod.gpu_requests:
            memory = self._memory_fit(pod, demand, host)
            obstacles += memory.obstacles
            doubts += memory.doubts
            if (demand.encoder_sessions or demand.encoder_ratio) and host.lacks_encoder:
                obstacles.append(Reason("encoder", node, "has no encoder"))
        return Fit(tuple(obstacles), tuple(doubts))

    def _memory_fit(self, pod: Pod, demand: GpuDemand, host: SimulatedNode) -> Fit:
        view = host.view
        if view.inventory.sharing.traits.for_vms:
            return Fit()  # The resource name determines the amount of memory.
        if shares_memory(pod) and not host.only_instances:
            return _gpu_memory_fit(demand, host)
        incoming_bytes = sum(
            self.demand(other).memory_bytes or 0
            for other in host.pods.values()
            if other.gpu_requests and other.spec.node_name != view.name
        )
        return instance_fit(pod, demand, view, host.pods.values(), incoming_bytes)

    def remove(self, pod: Pod) -> None:
        """Remove a pod from the node that it is bound to."""
        host, key = self.hosts.get(pod.spec.node_name), pod.uid or pod.key
        if host is None or key not in host.pods:
            return
        add_into(host.requested, {name: -amount for name, amount in host.pods[key].requests.items()})
        del host.pods[key]
        host.unmeasured.pop(pod.uid, None)
        host.cards = host.cards.removing(host.view.uses_of(pod))
        self._anti_affinity_pods.pop(key, None)
        self._cached_filters = None

    def add(self, pod: Pod, node: str, demand: GpuDemand | None = None) -> None:
        """Add a pod to a node, so that it counts against the next one."""
        host, key, pod = self.hosts[node], pod.uid or pod.key, self.replacement(pod).pod
        add_into(host.requested, pod.requests)
        host.pods[key] = pod
        if shares_memory(pod):
            demand = demand or self.demand(pod)
            host.cards = host.cards.adding(demand)
            if demand.memory_bytes is None:
                host.unmeasured[pod.uid] = pod
        if anti_affinity_terms(pod):
            self._anti_affinity_pods[key] = (host.node, pod)
        self._cached_filters = None

    def expect(self, pod: Pod, demand: GpuDemand) -> None:
        """Count a replacement pod once, at what the evicted pod used, until it is measured to use more."""
        host = self.hosts[pod.spec.node_name]
        uses = host.view.uses_of(pod)
        for gpu, use in uses:
            host.cards = host.cards.with_expected(gpu, use, demand)
        if not uses and shares_memory(pod):
            host.cards = host.cards.adding(demand)
        host.unmeasured.pop(pod.uid, None)

    def checkpoint(self, *nodes: str) -> Callable[[], None]:
        """Return a function that undoes every later change to these nodes."""
        hosts = [self.hosts[name] for name in nodes]
        saved = [(dict(host.pods), dict(host.requested), dict(host.unmeasured), host.cards) for host in hosts]
        anti_affinity_pods = dict(self._anti_affinity_pods)

        def undo() -> None:
            for host, state in zip(hosts, saved, strict=True):
                host.pods, host.requested, host.unmeasured, host.cards = state
            self._anti_affinity_pods, self._cached_filters = anti_affinity_pods, None

        return undo

    def depends_on_others(self, pod: Pod) -> bool:
        """Whether more than its requests, selectors and tolerations decides where the pod fits."""
        spec = pod.spec
        return bool(
            self._anti_affinity_pods
            or spec.topology_spread_constraints
            or spec.resource_claims
            or affinity_terms(pod)
            or anti_affinity_terms(pod)
            or _host_ports(pod)
            or any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes)
        )

    def _filters_for(self, pod: Pod) -> tuple[Topology, Volumes]:
        """Return the topology and volume filters for a pod.

        Callers check one pod against many nodes, so the last pod's filters are cached.
        """
        if self._cached_filters is None or self._cached_filters[0] is not pod:
            hosts = self.hosts.values()
            residents = ((host.node, host.pods.values()) for host in hosts)
            self._cached_filters = (
                pod,
                Topology(pod, residents, self._anti_affinity_pods.values(), self.related.namespaces),
                Volumes(pod, self.related, (other for host in hosts for other in host.pods.values())),
            )
        return self._cached_filters[1:]


def _node_obstacles(pod: Pod, node: Node) -> Iterator[Reason]:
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


def _resource_obstacles(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    for name, needed in (*pod.requests.items(), ("pods", 1)):
        if needed > (free := host.free(name)) and not host.is_externally_managed(pod, name):
            if host.node.allocatable.get(name):
                message = (
                    f"has {_format_amount(name, free)} {name} free, "
                    f"and the pod needs {_format_amount(name, needed)}"
                )
            else:
                message = f"offers no {name}"
            yield Reason("resource", name, message, needed, free)


def _host_ports(pod: Pod) -> list[ContainerPort]:
    sidecars = (container for container in pod.spec.init_containers if container.restart_policy == "Always")
    return [
        port
        for container in (*pod.spec.containers, *sidecars)
        for port in container.ports
        if port.host_port > 0
    ]


def _port_obstacles(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    for port in _host_ports(pod):
        for other in host.pods.values():
            if any(_ports_conflict(port, taken) for taken in _host_ports(other)):
                subject = f"{port.host_port}/{port.protocol}"
                yield Reason("port", subject, f"has host port {subject} taken by {other.key}")
                break


def _ports_conflict(port: ContainerPort, other: ContainerPort) -> bool:
    addresses = {port.host_ip, other.host_ip}
    return (port.host_port, port.protocol) == (other.host_port, other.protocol) and (
        len(addresses) == 1 or not addresses.isdisjoint(("", "0.0.0.0"))
    )


def _doubts(pod: Pod, host: SimulatedNode) -> Iterator[Reason]:
    if not host.view.pods_complete:
        yield Reason("unseen", "pods", "not every pod on it is visible")
    if (scheduler := pod.spec.scheduler_name) != "default-scheduler":
        yield Reason("scheduler", scheduler, f"the pod is scheduled by {scheduler}, which has its own rules")
    for claim in pod.spec.resource_claims:
        yield Reason("claim", claim.name, f"ResourceClaim {claim.name} is allocated by its DRA driver")
    if pod.gpu_requests and pod.claims_gpu and host.view.has_dra:
        yield Reason("claim", "", "its GPU is allocated by the DRA driver")


def _mps_obstacles(demand: GpuDemand, view: NodeView) -> Iterator[Reason]:
    """Yield a reason for each GPU whose MPS limit is below the pod's largest process.

    The MPS daemon limits each client to an equal part of the GPU's VRAM, however much is free.
    """
    if view.inventory.sharing is not SharingMode.MPS:
        return
    for gpu in view.gpus:
        needed, limit = demand.largest_process_bytes, gpu.mps_part_bytes
        if limit and needed > limit:
            message = (
                f"limits an MPS client to {format_bytes(limit)} of VRAM, and "
                f"the pod uses {format_bytes(needed)}"
            )
            yield Reason("vram", f"GPU {gpu.index}", message, needed, limit)


def _gpu_memory_fit(demand: GpuDemand, host: SimulatedNode) -> Fit:
    """Check the pod's VRAM against every GPU that the device plugin may give it on the node."""
    view = host.view
    if mps_obstacle := next(_mps_obstacles(demand, view), None):
        return Fit((mps_obstacle,))
    candidates = host.cards.adding(demand).worst_reached()
    for gpu in candidates:
        if gpu.used_bytes and gpu.usable_bytes and gpu.used_bytes > gpu.usable_bytes:
            needed = int(demand.memory_bytes or 0)
            free = max(int(gpu.usable_bytes - gpu.used_bytes) + needed, 0)
            message = (
                f"has {format_bytes(free)} of VRAM free on GPU {gpu.number}, "
                f"and the pod uses {format_bytes(needed)}"
            )
            return Fit((Reason("vram", f"GPU {gpu.number}", message, needed, free),))
    if view.inventory.sharing.traits.reserves_memory:
        doubt = f"{view.inventory.sharing.traits.managed_by} reserves its VRAM"
    elif any(gpu.unified_memory for gpu in view.gpus):
        doubt = "its GPU shares the host's memory, which is not measured"
    elif not candidates or any(gpu.fill_ratio is None for gpu in candidates):
        doubt = "its VRAM has no current reading"
    elif demand.memory_bytes is None:
        doubt = "the pod's VRAM is not measured"
    elif sum(count.capacity > 0 and not is_mig_resource(name) for name, count in view.resources.items()) > 1:
        doubt = "it offers GPUs under several resource names"
    elif host.unmeasured:
        doubt = f"the VRAM of {next(iter(host.unmeasured.values())).key} on it is not measured yet"
    else:
        return Fit()
    return Fit(doubts=(Reason("vram", "", doubt),))
