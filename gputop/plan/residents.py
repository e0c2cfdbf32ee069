"""The pods of a simulated cluster, indexed so that a pod's filters need not look at all of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Generic, NamedTuple, TypeVar

from msgspec.json import encode

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.scheduling import SpreadConstraint
from gputop.model.k8s.selector import Selector, SelectorIndex
from gputop.plan.pod_affinity import Affinities, NamespaceLabels, affinity_terms, anti_affinity_terms
from gputop.plan.simulated_node import SimulatedNode
from gputop.plan.topology import domains_of, node_rules_of
from gputop.plan.topology_spread import Domains, Spread, SpreadTally, counted_by, hard_spreads
from gputop.plan.volumes import pvc_keys

T = TypeVar("T")


class Change(NamedTuple):
    """A pod's arrival on a node, with a `step` of 1, or its departure, with -1."""

    position: int
    """The node's index in `Residents.hosts`."""
    pod: Pod
    step: int


class _Kept(NamedTuple, Generic[T]):
    """A filter that is kept for the next pod of the same kind."""

    value: T
    changes_seen: int
    cost: int
    """How many pods it was built from. If it has missed more changes than that, building it anew is less."""


class _Repeller(NamedTuple):
    """A pod with a required anti-affinity."""

    place: int
    position: int
    pod: Pod


def resident_key(pod: Pod) -> str:
    """Return the pod's key in `SimulatedNode.pods`."""
    return pod.uid or pod.key


class Residents:
    """The pods on the nodes. Every change to a node's pods must be made through this class.

    The indexes are built on first use and only grow, so an entry says where a pod may be.
    """

    def __init__(self, hosts: Iterable[SimulatedNode], namespaces: NamespaceLabels) -> None:
        self.hosts = list(hosts)
        self.positions = {host.view.name: position for position, host in enumerate(self.hosts)}
        self.changes: list[Change] = []
        """Every change so far, from which a summary of the nodes can catch up."""
        self._namespaces = namespaces
        self._added_to: dict[str, set[int]] = {}
        self._by_label: dict[str, dict[str, list[tuple[int, str]]]] = {}
        self._domains: dict[Hashable, Domains] = {}
        self._tallies: dict[Hashable, _Kept[SpreadTally]] = {}
        self._affinities: dict[Hashable, _Kept[Affinities]] = {}
        self._places = count()
        self._repellers: dict[str, _Repeller] = {}
        self._repeller_index: SelectorIndex[str] = SelectorIndex()
        self._repelled_by: set[str] = set()
        """The keys of the labels that some pod's anti-affinity looks at."""
        for position, host in enumerate(self.hosts):
            for pod in host.pods.values():
                if pod.spec.affinity:
                    self._note_repeller(position, pod)

    @property
    def repeller_count(self) -> int:
        """How many pods have a required anti-affinity."""
        return len(self._repellers)

    def add(self, node: str, pod: Pod) -> None:
        position, key = self.positions[node], resident_key(pod)
        pods = self.hosts[position].pods
        if key in pods:
            self._log(position, pods[key], -1)
            self._affinities.clear()
        pods[key] = pod
        self._log(position, pod, 1)
        self._added_to.setdefault(key, set()).add(position)
        self._note_repeller(position, pod)

    def remove(self, node: str, key: str) -> None:
        position = self.positions[node]
        self._log(position, self.hosts[position].pods.pop(key), -1)
        self._repellers.pop(key, None)
        self._affinities.clear()

    def checkpoint(self, *nodes: str) -> Callable[[], None]:
        """Return a function that gives these nodes the pods that they have now."""
        saved = {self.positions[node]: dict(self.hosts[self.positions[node]].pods) for node in nodes}
        repellers = {
            key: self._repellers[key] for pods in saved.values() for key in pods if key in self._repellers
        }

        def undo() -> None:
            for position, pods in saved.items():
                host = self.hosts[position]
                for key, pod in host.pods.items():
                    if pods.get(key) is not pod:
                        self._log(position, pod, -1)
                        self._repellers.pop(key, None)
                for key, pod in pods.items():
                    if host.pods.get(key) is not pod:
                        self._log(position, pod, 1)
                host.pods = pods
            self._repellers.update(repellers)
            self._affinities.clear()

        return undo

    def sharing_pvcs_with(self, pod: Pod) -> Iterator[Pod]:
        """Yield the pods of every node on which one of the pod's PVCs, ephemeral ones too, may be mounted."""
        keys = (*pvc_keys(pod), *(f"{pod.key}-{volume.name}" for volume in pod.spec.volumes))
        for position in sorted({position for key in keys for position in self._by_pvc.get(key, ())}):
            yield from self.hosts[position].pods.values()

    def spreads(self, pod: Pod) -> list[Spread]:
        """Return the pod's topology spread filters. The pod does not count against itself."""
        spreads = []
        for constraint in hard_spreads(pod):
            tally, own = self._tally(pod, constraint), self._copies_of(pod)
            for node, copy in own:
                tally.note(node, copy, -1)
            spreads.append(tally.spread(constraint, pod))
            for node, copy in own:
                tally.note(node, copy)
        return spreads

    def affinities(self, pod: Pod) -> Affinities:
        """Return the pod's filter on pod affinity and anti-affinity. It is valid until the next call."""
        terms = affinity_terms(pod), anti_affinity_terms(pod)
        if not (any(terms) or self._repellers):
            return Affinities(pod, self._namespaces)
        if self._copies_of(pod):
            return self._new_affinities(pod).value
        looked_at = self._repelled_by.union(
            *(term.label_selector.label_keys() for term in terms[0] if term.label_selector)
        )
        labels = frozenset(label for label in pod.metadata.labels.items() if label[0] in looked_at)
        kind = pod.namespace, encode(terms), labels, len(self._repelled_by)
        if (kept := self._affinities.get(kind)) is None or (missed := self._missed(kept)) is None:
            kept = self._new_affinities(pod)
        else:
            for position, other, _ in missed:
                kept.value.note_neighbour(self.hosts[position].node, other, position)
                if repeller := self._repellers.get(resident_key(other)):
                    kept.value.note_repeller(self.hosts[position].node, other, repeller.place)
        self._affinities[kind] = kept._replace(changes_seen=len(self.changes))
        return kept.value

    def _new_affinities(self, pod: Pod) -> _Kept[Affinities]:
        affinities, own = Affinities(pod, self._namespaces), resident_key(pod)
        terms = (*affinity_terms(pod), *anti_affinity_terms(pod))
        neighbours = self._candidates([term.label_selector for term in terms if term.label_selector])
        for position, other in neighbours:
            if resident_key(other) != own:
                affinities.note_neighbour(self.hosts[position].node, other, position)
        keys = set(self._repeller_index.candidates(pod.metadata.labels)) - {own}
        for place, position, other in filter(None, map(self._repellers.get, keys)):
            affinities.note_repeller(self.hosts[position].node, other, place)
        return _Kept(affinities, len(self.changes), len(neighbours) + len(keys))

    def _tally(self, pod: Pod, constraint: SpreadConstraint) -> SpreadTally:
        selector, domains = counted_by(constraint, pod), self._domains_of(pod, constraint)
        kind = pod.namespace, encode(selector), domains
        if (kept := self._tallies.get(kind)) is None or (missed := self._missed(kept)) is None:
            missed = [Change(*found, 1) for found in self._candidates([selector] if selector else [])]
            kept = _Kept(SpreadTally(pod.namespace, selector, domains), 0, len(missed))
        for position, other, step in missed:
            kept.value.note(self.hosts[position].view.name, other, step)
        self._tallies[kind] = _Kept(kept.value, len(self.changes), kept.cost)
        return kept.value

    def _domains_of(self, pod: Pod, constraint: SpreadConstraint) -> Domains:
        kind = (
            constraint.topology_key,
            frozenset(each.topology_key for each in hard_spreads(pod)),
            node_rules_of(pod) if constraint.node_affinity_policy == "Honor" else None,
            pod.spec.tolerations if constraint.node_taints_policy == "Honor" else None,
        )
        if kind not in self._domains:
            self._domains[kind] = domains_of(pod, constraint, (host.node for host in self.hosts))
        return self._domains[kind]

    def _missed(self, kept: _Kept[T]) -> Sequence[Change] | None:
        """Return the changes that a filter has not seen, or None if there are too many."""
        return (
            None if len(self.changes) - kept.changes_seen > kept.cost else self.changes[kept.changes_seen :]
        )

    def _copies_of(self, pod: Pod) -> list[tuple[str, Pod]]:
        """Return each node on which the pod itself, or its replacement, is."""
        key = resident_key(pod)
        positions = {self.positions.get(pod.spec.node_name), *self._added_to.get(key, ())}
        hosts = (self.hosts[position] for position in positions if position is not None)
        return [(host.view.name, host.pods[key]) for host in hosts if key in host.pods]

    def _candidates(self, selectors: Sequence[Selector]) -> list[tuple[int, Pod]]:
        """Return, in the order of the nodes, at least every pod that matches one of the selectors."""
        choices = [selector.required_labels() for selector in selectors]
        if not all(choices):
            return [(position, pod) for position, host in enumerate(self.hosts) for pod in host.pods.values()]
        rarest = {label for each in choices for label in min(each, key=self._count_with)}
        by_host: dict[int, set[str]] = {}
        for label, value in rarest:
            for position, key in self._with_label(label).get(value, ()):
                by_host.setdefault(position, set()).add(key)
        found = []
        for position, keys in sorted(by_host.items()):
            pods = self.hosts[position].pods
            in_order = keys if len(keys) == 1 else filter(keys.__contains__, pods)
            found += [(position, pods[key]) for key in in_order if key in pods]
        return found

    def _count_with(self, labels: Iterable[tuple[str, str]]) -> int:
        return sum(len(self._with_label(key).get(value, ())) for key, value in labels)

    def _with_label(self, label: str) -> dict[str, list[tuple[int, str]]]:
        """Return the node and the key of the pods with each value of a label."""
        if label not in self._by_label:
            index = self._by_label[label] = {}
            for position, host in enumerate(self.hosts):
                for key, pod in host.pods.items():
                    if (value := pod.metadata.labels.get(label)) is not None:
                        index.setdefault(value, []).append((position, key))
        return self._by_label[label]

    @cached_property
    def _by_pvc(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for position, host in enumerate(self.hosts):
            for pod in host.pods.values():
                for key in pvc_keys(pod):
                    index.setdefault(key, []).append(position)
        return index

    def _log(self, position: int, pod: Pod, step: int) -> None:
        self.changes.append(Change(position, pod, step))
        if step < 0:
            return
        for key, value in pod.metadata.labels.items():
            if key in self._by_label:
                self._by_label[key].setdefault(value, []).append((position, resident_key(pod)))
        for key in pvc_keys(pod):
            self._by_pvc.setdefault(key, []).append(position)

    def _note_repeller(self, position: int, pod: Pod) -> None:
        if terms := anti_affinity_terms(pod):
            self._repellers[resident_key(pod)] = _Repeller(next(self._places), position, pod)
            for selector in filter(None, (term.label_selector for term in terms)):
                self._repeller_index.add(selector, resident_key(pod))
                self._repelled_by |= selector.label_keys()
