"""The scheduler's filters, applied to all nodes at once. `Placement.fit` applies them to one."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_spec import ContainerPort
from gputop.model.k8s.resources import GPUSHARE_MEMORY, VOLCANO_VGPU
from gputop.model.k8s.selector import Requirement
from gputop.model.sharing.gpushare import needs_one_gpu
from gputop.plan.fit import Placement, host_ports, node_obstacles, ports_conflict, resource_obstacles
from gputop.plan.node_sets import Grouping, NodeSet, first_member, group, singles, union
from gputop.plan.pod_affinity import Affinities
from gputop.plan.reasons import Reason
from gputop.plan.simulated_node import SimulatedNode
from gputop.plan.topology import NODE_NAME, node_requirements_of, node_rules_of
from gputop.plan.topology_spread import Spread
from gputop.plan.volumes import Volumes


class Refusal(NamedTuple):
    """The nodes that fail one check. A node is in as many refusals as it has scheduler obstacles."""

    nodes: NodeSet
    parts: Iterable[NodeSet] | None = None
    """The parts of `nodes` that each have one message, if there are several. It can be read once."""
    by_label: bool = False
    """Whether the check is of the pod's node selector or node affinity."""


class NodeSieve:
    """The nodes of a `Placement`, in groups that a filter cannot tell apart. No pod may be removed later."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._residents = placement.residents
        self._hosts = placement.residents.hosts
        self._all: NodeSet = (1 << len(self._hosts)) - 1
        self._by_label: dict[str, dict[str | None, NodeSet]] = {}
        self._by_rules: dict[Hashable, list[Refusal]] = {}
        self._by_free: dict[str, Grouping[tuple[int, Hashable]]] = {}
        self._by_shortages: dict[Hashable, Grouping[tuple[Reason, ...]]] = {}
        self._by_port: dict[int, dict[ContainerPort, NodeSet]] | None = None
        self._port_changes_seen = 0

    def refusals(self, pod: Pod) -> list[Refusal]:
        """Return the checks that some node fails, in the order in which `Placement.fit` reports them."""
        pod = self._placement.replacement(pod).pod
        affinities, spreads, volumes = self._placement.filters_for(pod)
        return [
            *self._node_refusals(pod),
            *self._resource_refusals(pod),
            *self._port_refusals(pod),
            *self._affinity_refusals(affinities),
            *(refusal for spread in spreads for refusal in self._spread_refusals(spread)),
            *self._volume_refusals(volumes),
        ]

    def _node_refusals(self, pod: Pod) -> list[Refusal]:
        spec = pod.spec
        kind = node_rules_of(pod), spec.tolerations, () if spec.node_name else spec.scheduling_gates
        if kind not in self._by_rules:
            # Groups that fail the same check as their Nth are merged, which keeps each node's order.
            merged: dict[tuple[int, Reason], NodeSet] = {}
            for node, nodes in self._alike_in(node_requirements_of(pod), self._by_taints):
                for number, reason in enumerate(node_obstacles(pod, node)):
                    key = number, reason._replace(subject="")
                    merged[key] = merged.get(key, 0) | nodes
            self._by_rules[kind] = [
                Refusal(nodes, by_label=reason.kind in ("selector", "affinity"))
                for (_, reason), nodes in sorted(merged.items(), key=lambda item: item[0][0])
            ]
        return self._by_rules[kind]

    def _resource_refusals(self, pod: Pod) -> Iterator[Refusal]:
        if pod.gpu_fraction or GPUSHARE_MEMORY in pod.gpu_requests or VOLCANO_VGPU in pod.gpu_requests:
            yield from self._share_refusals(pod)
            return
        for name, needed in (*pod.requests.items(), ("pods", 1)):
            if name not in self._by_free:
                self._by_free[name] = self._group_by_free(name)
            short = [
                nodes
                for (free, special), nodes in self._by_free[name].groups().items()
                if needed > free
                and not (special and self._hosts[first_member(nodes)].is_externally_managed(pod, name))
            ]
            if short:
                yield Refusal(union(short), short)

    def _group_by_free(self, resource: str) -> Grouping[tuple[int, Hashable]]:
        """Group the nodes by how much of a resource is free, and by all else that a shortage depends on."""

        def key_of(host: SimulatedNode) -> tuple[int, Hashable]:
            if host.queued:
                return host.free(resource), host.view.name
            if host.node.allocatable.get(resource):
                return host.free(resource), None
            return 0, (host.view.has_dra, host.view.inventory.sharing)

        return Grouping(self._residents, key_of)

    def _share_refusals(self, pod: Pod) -> Iterator[Refusal]:
        """Check a pod that needs room on single GPUs, which a node's free amounts do not tell."""
        vgpus = [each.resources.requested().get(VOLCANO_VGPU, 0) for each in pod.all_containers()]
        kind = *pod.requests.items(), pod.gpu_fraction, pod.claims_gpu, needs_one_gpu(pod), *vgpus
        if kind not in self._by_shortages:
            self._by_shortages[kind] = Grouping(
                self._residents, lambda host: tuple(resource_obstacles(pod, host))
            )
        for reasons, nodes in self._by_shortages[kind].groups().items():
            yield from (Refusal(nodes) for _ in reasons)

    def _port_refusals(self, pod: Pod) -> Iterator[Refusal]:
        for port in host_ports(pod):
            taken = self._taken_ports().get(port.host_port, {})
            nodes = union(nodes for other, nodes in taken.items() if ports_conflict(port, other))
            yield Refusal(nodes, singles(nodes))

    def _taken_ports(self) -> dict[int, dict[ContainerPort, NodeSet]]:
        changes = self._residents.changes
        arrivals: Iterable[tuple[int, Pod]] = (change[:2] for change in changes[self._port_changes_seen :])
        if self._by_port is None:
            self._by_port = {}
            arrivals = ((at, pod) for at, host in enumerate(self._hosts) for pod in host.pods.values())
        for position, pod in arrivals:
            for port in host_ports(pod):
                taken = self._by_port.setdefault(port.host_port, {})
                taken[port] = taken.get(port, 0) | 1 << position
        self._port_changes_seen = len(changes)
        return self._by_port

    def _affinity_refusals(self, affinities: Affinities) -> Iterator[Refusal]:
        for key, required in affinities.required_domains():
            if required is None:
                yield Refusal(self._labelled(key, [None]))
            else:
                yield Refusal(self._all & ~self._labelled(key, required))
        for key, closed in affinities.closed_domains():
            nodes = self._labelled(key, closed)
            yield Refusal(nodes, singles(nodes))

    def _spread_refusals(self, spread: Spread) -> Iterator[Refusal]:
        key = spread.constraint.topology_key
        unlabelled = self._labelled(key, [None])
        yield Refusal(unlabelled)
        full = (domain for domain, count in spread.counts.items() if count > spread.max_count)
        yield Refusal(self._labelled(key, full) if spread.max_count >= 0 else self._all & ~unlabelled)

    def _volume_refusals(self, volumes: Volumes) -> Iterator[Refusal]:
        for node, nodes in self._alike_in(volumes.node_requirements(), [self._all]):
            yield from (Refusal(nodes) for _ in volumes.obstacles(node))

    @cached_property
    def _by_taints(self) -> list[NodeSet]:
        """The groups of nodes with the same cordon and the same taints that stop pods."""
        specs = (host.node.spec for host in self._hosts)
        keys = (
            (spec.unschedulable, *(str(taint) for taint in spec.taints if taint.effect != "PreferNoSchedule"))
            for spec in specs
        )
        return list(group(keys).values())

    def _alike_in(
        self, requirements: Iterable[Requirement], groups: list[NodeSet]
    ) -> Iterator[tuple[Node, NodeSet]]:
        """Split groups until their nodes meet the same requirements. Yield each with one of its nodes."""
        for divider in (divider for each in requirements for divider in self._dividers(each)):
            groups = [part for nodes in groups for part in (nodes & divider, nodes & ~divider) if part]
        return ((self._hosts[first_member(nodes)].node, nodes) for nodes in groups)

    def _dividers(self, requirement: Requirement) -> Iterator[NodeSet]:
        """Yield sets of nodes. Nodes that are in the same of them agree on the requirement."""
        key, positions = requirement.key, self._residents.positions
        yield self._labelled(key, [None])
        yield self._labelled(key, _singled_out(requirement, self._by_value(key)))
        if key == NODE_NAME:
            yield union(
                1 << positions[name] for name in _singled_out(requirement, positions) if name in positions
            )

    def _labelled(self, key: str, values: Iterable[str | None]) -> NodeSet:
        """Return the nodes whose label has one of the values. None stands for a missing label."""
        by_value = self._by_value(key)
        return union(by_value.get(value, 0) for value in values)

    def _by_value(self, key: str) -> dict[str | None, NodeSet]:
        if key not in self._by_label:
            self._by_label[key] = group(host.node.metadata.labels.get(key) for host in self._hosts)
        return self._by_label[key]


def _singled_out(requirement: Requirement, values: Iterable[str | None]) -> Iterable[str]:
    """Return the values that a requirement lists, or if it is of another kind, those that meet it."""
    if requirement.operator in ("In", "NotIn"):
        return requirement.values
    return (value for value in values if value is not None and requirement.matches({requirement.key: value}))
