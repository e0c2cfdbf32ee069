"""The search for the node that the scheduler is most likely to give a pod, or for why it has none."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.plan.fit import Placement
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.node_grades import Grade, NodeGrades
from gputop.plan.node_sets import NodeSet, first_member, members, union
from gputop.plan.node_sieve import NodeSieve, Refusal
from gputop.util.text import plural

SCORED_NODES = 100
"""The search stops at this many feasible nodes, as the scheduler's does."""
_REASONS_SHOWN = 3


class Choice(NamedTuple):
    """The best of the nodes that pass the scheduler's filters."""

    node: str
    is_only: bool
    """Whether no other node passes them."""
    risky_node: str
    """The scheduler's favourite among the nodes where the pod would not run well; empty if there is none."""


class NodeSearch:
    """A search among the nodes of a `Placement` that are not `closed`. No pod may be removed later."""

    def __init__(self, placement: Placement, closed: Collection[str] = ()) -> None:
        self._placement = placement
        self._positions = placement.residents.positions
        self._names = list(self._positions)
        self._open = union(1 << position for name, position in self._positions.items() if name not in closed)
        self._sieve = NodeSieve(placement)
        self._grades = NodeGrades(placement)

    def find(self, pod: Pod, demand: GpuDemand, avoid: str = "") -> Choice | str:
        """Return the choice of a node for the pod's replacement, or a string that says why it has none."""
        nodes = self._open & ~(1 << self._positions[avoid]) if avoid in self._positions else self._open
        if not nodes:
            return "there is no other node"
        refusals, grade = self._sieve.refusals(pod), self._grades.grader(pod, demand)
        if not (feasible := nodes & ~union(refusal.nodes for refusal in refusals)):
            return self._why_unschedulable(pod, nodes, refusals, grade)
        scored = list(islice(members(feasible), SCORED_NODES))
        if all(grade(position).obstacles for position in scored):
            scored = list(members(feasible))
        ranked = self._grades.ranked(pod, scored)
        risky = next((self._names[position] for position in ranked if grade(position).obstacles), "")
        return Choice(self._names[_best(ranked, grade)], len(scored) == 1, risky)

    def _why_unschedulable(
        self, pod: Pod, nodes: NodeSet, refusals: Sequence[Refusal], grade: Callable[[int], Grade]
    ) -> str:
        """Summarise why no node can take the pod, grouping the nodes that give the same reason."""
        by_message, tiers = self._by_first_obstacle(pod, nodes, refusals), _tiers(nodes, refusals)
        parts = []
        for _ in range(min(len(by_message), _REASONS_SHOWN)):
            position = _most_relevant(nodes, tiers, grade)
            message = self._first_obstacle(pod, position)
            others = by_message[message].bit_count() - 1
            parts.append(f"{self._names[position]}{f' and {others} more' if others else ''}: {message}")
            nodes &= ~by_message[message]
        if hidden := len(by_message) - len(parts):
            parts.append(plural(hidden, "other reason"))
        return "; ".join(parts)

    def _by_first_obstacle(self, pod: Pod, nodes: NodeSet, refusals: Sequence[Refusal]) -> dict[str, NodeSet]:
        by_message: dict[str, NodeSet] = {}
        for refusal in refusals:
            if refused := refusal.nodes & nodes:
                nodes ^= refused
                for alike in filter(None, (part & refused for part in refusal.parts or [refused])):
                    message = self._first_obstacle(pod, first_member(alike))
                    by_message[message] = by_message.get(message, 0) | alike
        return by_message

    def _first_obstacle(self, pod: Pod, position: int) -> str:
        return next(self._placement.scheduler_obstacles(pod, self._names[position])).message


def _best(ranked: Sequence[int], grade: Callable[[int], Grade]) -> int:
    """Return the first node of those that have no obstacle, and if possible no doubt either."""
    grades = []
    for each in map(grade, ranked):
        grades.append(each)
        if not any(each):
            break
    best = min(dict.fromkeys(grades), key=lambda each: (each.obstacles > 0, each.has_doubts))
    return ranked[grades.index(best)]


def _tiers(nodes: NodeSet, refusals: Sequence[Refusal]) -> list[tuple[bool, int, NodeSet]]:
    """Group and sort the nodes by whether their labels rule them out, and by their number of refusals."""
    at_least = [nodes]
    """At index N, the nodes with N refusals or more."""
    for refusal in refusals:
        if at_least[-1] & refusal.nodes:
            at_least.append(0)
        for count in reversed(range(1, len(at_least))):
            at_least[count] |= at_least[count - 1] & refusal.nodes
    exactly = [some & ~more for some, more in zip(at_least, [*at_least[1:], 0], strict=True)]
    by_label = union(refusal.nodes for refusal in refusals if refusal.by_label)
    return [
        (is_by_label, count, tier & (by_label if is_by_label else ~by_label))
        for is_by_label in (False, True)
        for count, tier in enumerate(exactly)
    ]


def _most_relevant(
    nodes: NodeSet, tiers: Sequence[tuple[bool, int, NodeSet]], grade: Callable[[int], Grade]
) -> int:
    """Return the node that best explains why a pod is Pending: the first with the fewest obstacles.

    A node that the pod's selector or affinity rules out explains the least.
    """
    best: tuple[bool, int, int] | None = None
    for by_label, count, tier in tiers:
        for position in members(tier & nodes):
            if best is not None and (by_label, count, position) > best:
                break
            found = by_label, count + grade(position).obstacles, position
            best = min(found, best or found)
    assert best is not None
    return best[2]
