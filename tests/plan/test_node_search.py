"""The indexes and shared answers of a plan give what a plain look at every node and pod gives."""

import random
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan import eviction_outcomes, node_search
from gputop.plan.drain import DrainOptions, plan_drain
from gputop.plan.fit import Placement, scheduler_rank
from gputop.plan.node_search import Choice
from gputop.plan.topology import Topology, anti_affinity_terms
from gputop.util.text import plural
from tests.plan.fleets import fleet, node, pod
from tests.plan.random_fleets import ZONE, RandomFleet

SCORED = 3
CHANCES = st.integers(0, 2**32).map(random.Random)


class PlainSearch:
    """Checks one node after another in full, and remembers nothing."""

    def __init__(self, placement, closed):
        self.placement, self.closed = placement, closed

    def find(self, pod, demand, avoid):
        hosts = self.placement.hosts
        names = [name for name in hosts if name not in self.closed and name != avoid]
        fits = {name: self.placement.fit(pod, name, demand) for name in names}
        feasible = [name for name in names if fits[name].schedulable is not False]
        if not feasible:
            return why_unschedulable(fits)
        if not all(fits[name].obstacles for name in feasible[:SCORED]):
            feasible = feasible[:SCORED]
        feasible.sort(key=lambda name: scheduler_rank(pod, hosts[name]))
        best = min(feasible, key=lambda name: (bool(fits[name].obstacles), bool(fits[name].doubts)))
        return Choice(best, len(feasible) == 1, next((name for name in feasible if fits[name].obstacles), ""))


def why_unschedulable(fits):
    def relevance(name):
        obstacles = fits[name].obstacles
        return any(reason.kind in ("selector", "affinity") for reason in obstacles), len(obstacles)

    groups = {}
    for name in sorted(fits, key=relevance):
        groups.setdefault(fits[name].obstacles[0].message, []).append(name)
    parts = [
        f"{first}{f' and {len(rest)} more' if rest else ''}: {message}"
        for message, (first, *rest) in groups.items()
    ]
    hidden = [plural(len(parts) - 3, "other reason")] if parts[3:] else []
    return "; ".join(parts[:3] + hidden) or "there is no other node"


@settings(max_examples=40)
@given(CHANCES)
def test_a_drain_is_planned_as_by_checking_every_node_for_every_pod(chance):
    drawn = RandomFleet(chance, chance.randint(2, 14))
    nodes = chance.sample(drawn.names, len(drawn.names) // 2)
    arguments = drawn.fleet, nodes, DrainOptions(ignore_daemonsets=True), drawn.related
    with mock.patch.object(node_search, "SCORED_NODES", SCORED):
        plan = plan_drain(*arguments)
    with mock.patch.object(eviction_outcomes, "NodeSearch", PlainSearch):
        assert plan == plan_drain(*arguments)


@settings(max_examples=25)
@given(CHANCES)
def test_the_topology_filters_follow_every_removal_arrival_and_undo(chance):
    drawn = RandomFleet(chance, 5)
    placement = Placement(drawn.fleet, drawn.related)
    hosts = placement.hosts.values()
    placed = [(host.node, each) for host in hosts for each in host.pods.values()]
    pods, undos = list(drawn.fleet.all_pods()), []
    away = chance.sample(pods, len(pods) // 2)
    for each in away:
        placement.remove(each)
        placed = [entry for entry in placed if entry[1] is not each]
    while away:
        mover, target = away.pop(), chance.choice(drawn.names)
        undos.append((placement.checkpoint(target), placed))
        placement.add(mover, target)
        placed = [*placed, (placement.hosts[target].node, mover)]
        if chance.random() < 0.2:
            undo, placed = undos.pop()
            undo()
        for each in chance.sample(pods, min(len(pods), 3)):
            residents = [(host.node, host.pods.values()) for host in hosts]
            repellers = [entry for entry in placed if anti_affinity_terms(entry[1])]
            plain = Topology(each, residents, repellers, drawn.related.namespaces)
            for host in hosts:
                fit, kinds = placement.fit(each, host.node.name), ("pod_affinity", "anti_affinity", "spread")
                found = [reason for reason in (*fit.obstacles, *fit.doubts) if reason.kind in kinds]
                assert found == [*plain.obstacles(host.node), *plain.doubts]


@settings(max_examples=10)
@given(CHANCES)
def test_the_index_of_pdbs_finds_those_that_cover_a_pod(chance):
    drawn = RandomFleet(chance, 4)
    for each in drawn.fleet.all_pods():
        assert drawn.related.pdbs_of(each) == [pdb for pdb in drawn.related.budgets if pdb.covers(each)]


def test_a_drained_pod_is_checked_in_full_against_few_nodes():
    spread = {
        "topologySpreadConstraints": [{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"a": "b"}}}]
    }
    views = [
        node(f"n{at}", [pod(f"p{at}", meta={"labels": {"a": "b"}}, spec=spread)], labels={ZONE: f"z{at % 3}"})
        for at in range(120)
    ]
    drained = [view.name for view in views[:60]]
    with mock.patch.object(Placement, "load_fit", autospec=True, side_effect=Placement.load_fit) as checks:
        plan = plan_drain(fleet(*views), drained, DrainOptions(), PodDependencies())
    assert {outcome.kind for outcome in plan.outcomes} == {"fits"}
    assert checks.call_count <= 3 * len(drained)
