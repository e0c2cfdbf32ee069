"""Pending pods are ahead of a replacement in the scheduler's queue."""

import pytest

from gputop.advice.why.answer import explain_pending
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.settings import Settings
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement, SimulatedNode
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import next_move
from gputop.plan.rebalance.state import RebalanceState
from tests.plan.fleets import as_pod, fleet, moved, node, pod, pods, rebalance

ON_HOT = {"nodeSelector": {"kubernetes.io/hostname": "hot"}}
ON_DST = {"nodeSelector": {"kubernetes.io/hostname": "dst"}}
WITH_PVC = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def waiting(name="w", status=(), **more):
    return as_pod(pod(name, status={"phase": "Pending", "conditions": []} | dict(status), **more))


def since(hour):
    return {"creationTimestamp": f"2027-01-15T0{hour}:00:00Z"}


def evicted(*unbound, count=1, replicas=2, others=(), **more):
    view = node("n", pods("p", 100, 100, **more), replicas=replicas)
    return simulate_evictions(view.pods[:count], Placement(fleet(view, *others, unbound=unbound)))


def test_the_pod_that_has_waited_longest_takes_the_freed_slice():
    (outcome,) = evicted(waiting("a-new", meta=since(5)), waiting("old", meta=since(1)))
    assert outcome.kind == "pending"
    assert outcome.text == "will be Pending (n: the Pending pod ns/old takes the slice first)"


@pytest.mark.parametrize(
    "other",
    [
        waiting(spec={"schedulingGates": [{"name": "queue"}]}),
        waiting(status={"phase": "Failed"}),
        waiting(meta={"deletionTimestamp": "2027-01-15T08:00:00Z"}),
        waiting(spec={"priority": -1}),
        waiting(spec=ON_DST),
        waiting(slices=2),
        waiting(cpu=17),
        waiting(slices=0),
    ],
)
def test_a_pod_that_cannot_or_need_not_take_the_slice_changes_nothing(other):
    assert evicted(other)[0].text == "fits on n"


def test_each_pending_pod_takes_one_place_and_priority_orders_the_queue():
    assert [each.kind for each in evicted(waiting(), count=2)] == ["unsure", "pending"]
    view = node("n", [pod("low"), pod("high", spec={"priority": 9})], replicas=2)
    cluster = fleet(view, unbound=(waiting("a", spec={"priority": 5}), waiting("b", spec={"priority": 5})))
    low, high = simulate_evictions(view.pods, Placement(cluster))
    assert (low.kind, "ns/a takes" in low.text, high.text) == ("pending", True, "fits on n")


def test_a_pending_pod_without_a_gpu_can_take_the_cpu():
    (outcome,) = evicted(waiting(slices=0, cpu=5), cpu=8)
    assert "ns/w takes the cpu first" in outcome.text


def test_a_pending_pod_that_is_itself_evicted_takes_nothing():
    other = waiting()
    (outcome,) = simulate_evictions([other], Placement(fleet(node("n", replicas=1), unbound=(other,))))
    assert outcome.node == "n"


@pytest.mark.parametrize("spec", [{"schedulerName": "volcano"}, WITH_PVC])
def test_a_pod_that_may_wait_for_something_else_is_a_doubt_unless_it_had_room_already(spec):
    (outcome,) = evicted(waiting(spec=spec))
    assert (outcome.kind, "ns/w may take" in outcome.text) == ("unsure", True)
    assert evicted(waiting(spec=spec), replicas=3)[0].text == "fits on n"


def test_a_drain_does_not_count_on_room_that_a_pending_pod_takes():
    source = node("src", pods("p", 100))
    cluster = fleet(source, node("dst", pods("d", 100), replicas=2), unbound=(waiting(),))
    (outcome,) = simulate_evictions(source.pods, Placement(cluster), closed={"src"})
    assert outcome.text == "will be Pending (dst: the Pending pod ns/w takes the slice first)"


def test_a_daemonset_pod_waits_too():
    assert evicted(waiting(), owner="DaemonSet", others=[node("cpu", cpu="1m")])[0].kind == "pending"


def hot(**more):
    return node("hot", pods("h", 4500, 4500), replicas=2, **more)


def test_rebalance_plans_no_move_into_room_that_a_pending_pod_takes():
    views = hot(), node("dst", pods("d", 100), replicas=2)
    assert len(moved(rebalance(fleet(*views)))) == 1
    plan = rebalance(fleet(*views, unbound=(waiting(spec=ON_DST),)))
    assert moved(plan) == []
    assert "dst: the Pending pod ns/w takes the slice first" in plan.held[0][1]


@pytest.mark.parametrize(("spec", "verb"), [({}, "would"), (WITH_PVC, "may")])
def test_a_pod_is_not_moved_to_make_way_for_an_unknown_load(spec, verb):
    plan = rebalance(fleet(hot(), node("dst"), unbound=(waiting(spec=ON_HOT | spec),)))
    why = plan.held[0][1]
    assert (moved(plan), why, why.code) == ([], f"the Pending pod ns/w {verb} take its slice", "pending_pod")


@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_run_drops_a_move_when_a_pending_pod_has_appeared_since_the_preview(strategy):
    views = node("hot", pods("h", 2000, 2000), replicas=2), node("dst", pods("d", 100, 100, 100), mib=20_000)
    options = {"strategy": strategy, "max_pressure": 0.3}
    moves = rebalance(fleet(*views), **options).moves
    later = fleet(*views, unbound=(waiting(spec=ON_HOT),))
    state = RebalanceState(later, PodDependencies(), Settings(), RebalanceOptions(**options))
    assert (bool(moves), next_move(state, moves)) == (True, None)


def test_a_pending_pod_counts_against_a_destination_but_is_no_reason_to_move():
    views = hot(), node("dst", pods("d", 100), replicas=3)
    assert len(moved(rebalance(fleet(*views), by="slices"))) == 1
    plan = rebalance(fleet(*views, unbound=(waiting(spec=ON_DST),)), by="slices")
    assert (moved(plan), [gpu.node for gpu in plan.over]) == ([], ["hot"])


def test_a_node_holds_room_for_the_pod_that_is_nominated_to_it():
    victim = pod("victim", cpu=10, slices=0, meta={"deletionTimestamp": "2027-01-15T08:00:00Z"})
    source = node("src", pods("p", 100))
    preemptor = waiting(cpu=10, status={"nominatedNodeName": "dst"})
    cluster = fleet(source, node("dst", [victim], replicas=1), unbound=(preemptor,))
    (outcome,) = simulate_evictions(source.pods, Placement(cluster), closed={"src"})
    assert (outcome.kind, "ns/w takes the" in outcome.text) == ("pending", True)


@pytest.mark.parametrize(("readable", "kind"), [(None, "fits"), (frozenset({"other"}), "unsure")])
def test_a_missing_pvc_rules_a_pod_out_only_if_its_namespace_could_be_read(readable, kind):
    view = node("n", pods("p", 100), replicas=1)
    related = PodDependencies(claims={}, claim_namespaces=readable)
    placement = Placement(fleet(view, unbound=(waiting(spec=WITH_PVC),)), related)
    assert simulate_evictions(view.pods, placement)[0].kind == kind


def test_a_move_for_slices_is_useless_if_the_slice_is_taken_again():
    plan = rebalance(fleet(hot(), node("dst"), unbound=(waiting(spec=ON_HOT),)), by="slices")
    assert (moved(plan), plan.held[0][1]) == ([], "the Pending pod ns/w would take its slice")


def test_pack_does_not_empty_a_node_that_a_pending_pod_fills_again():
    views = node("hot", pods("h", 100, 100), replicas=2), node("dst", pods("d", 100, 100, 100))
    assert len(moved(rebalance(fleet(*views), strategy="pack"))) == 2
    plan = rebalance(fleet(*views, unbound=(waiting(spec=ON_HOT),)), strategy="pack")
    assert (moved(plan), "ns/w" in plan.held[0][1]) == ([], True)


def test_why_says_that_an_older_pod_gets_the_slice_of_an_idle_one():
    view = node("n", [pod("busy"), pod("idle", state="idle", quiet_seconds=900)], replicas=2)
    old, new = waiting("old", meta=since(1)), waiting("new", meta=since(5))
    cluster = fleet(view, unbound=(new, old))
    assert "ns/old" in explain_pending(new, cluster, PodDependencies()).notes[0]
    assert explain_pending(old, cluster, PodDependencies()).notes == ()


@pytest.mark.parametrize(
    "stuck",
    [
        lambda number: {"cpu": 17 + number},
        lambda number: {"spec": {"nodeSelector": {"pool": str(number)}}},
        lambda number: {"slices": 9},
    ],
)
def test_pods_that_fit_nowhere_are_not_checked_against_every_node(stuck, monkeypatch):
    looks, free = [], SimulatedNode.free
    monkeypatch.setattr(SimulatedNode, "free", lambda *given: looks.append(1) or free(*given))
    unbound = [waiting(f"w{number}", **stuck(number)) for number in range(2000)]
    others = [node(f"o{number}") for number in range(100)]
    assert evicted(*unbound, others=others)[0].kind == "fits"
    assert len(moved(rebalance(fleet(hot(), *others, unbound=tuple(unbound))))) == 1
    assert len(looks) < 20_000


def test_a_queue_that_is_too_varied_to_check_is_a_doubt(monkeypatch):
    monkeypatch.setattr("gputop.plan.pending_pods.MAX_EFFORT", 0)
    (outcome,) = evicted(waiting("a", cpu=1), waiting("b", cpu=2), replicas=8)
    assert (outcome.kind, "too many Pending pods" in outcome.text) == ("unsure", True)


def test_pods_that_differ_only_in_size_share_one_ranking_of_the_nodes(monkeypatch):
    monkeypatch.setattr("gputop.plan.pending_pods.MAX_EFFORT", 5000)
    unbound = [waiting(f"w{number}", cpu=f"{100 + number}m") for number in range(300)]
    (outcome,) = evicted(*unbound, others=[node(f"o{number}") for number in range(100)])
    assert (outcome.replaced, "too many" in outcome.text) == (True, False)


def test_the_effort_limit_counts_the_pods_that_an_anti_affinity_has_to_look_at(monkeypatch):
    monkeypatch.setattr("gputop.plan.pending_pods.MAX_EFFORT", 5000)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "none"}}}
    spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    others = [node(f"o{number}", pods(f"o{number}-", 1, 1, 1)) for number in range(100)]
    (outcome,) = evicted(*(waiting(f"w{number}", spec=spec) for number in range(50)), others=others)
    assert "too many Pending pods" in outcome.text
