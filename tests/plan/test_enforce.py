import pytest

from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.settings import Settings
from gputop.plan.enforce import EnforceOptions, plan_enforce
from gputop.util.units import MIB
from tests.plan.fleets import NOW, budget, fleet, node, pod


def user(name, mib, limit, kind="explicit", **more):
    return pod(name, mib, memory_budget_bytes=limit * MIB, budget_kind=kind, **more)


def full(*tenants, name="n", seconds=61, **more):
    return node(name, tenants, gpu={"nearly_full_seconds": seconds}, **more)


def rule(*views, history=None, related=None, **options):
    return plan_enforce(
        fleet(*views), related or PodDependencies(), Settings(), EnforceOptions(**options), history or {}
    )


def evicted(decisions):
    return [decision.pod.name for decision in decisions if decision.pod]


HOG, BIG = user("hog", 4000, 1000), user("big", 5800, 5000)


def test_the_pod_furthest_over_goes_rather_than_the_largest():
    assert evicted(rule(full(BIG, HOG))) == ["hog"]


def test_nothing_goes_from_a_gpu_with_room_or_a_stale_reading():
    assert rule(full(HOG), full(BIG, HOG, name="old", stale=True)) == []


@pytest.mark.parametrize("seconds", [None, 0, 59])
def test_nothing_goes_before_the_minute_is_up(seconds):
    (decision,) = rule(full(BIG, HOG, seconds=seconds))
    assert (decision.pod, decision.early) == (None, True)


def test_fair_shares_count_only_when_asked():
    view = full(user("a", 9000, 1250, "fair_share"), user("b", 800, 1250, "fair_share"))
    assert "--fair-share" in rule(view)[0].text
    assert (evicted(rule(view)), evicted(rule(view, fair_share=True))) == ([], ["a"])


def test_no_pod_pays_for_the_hosts_memory():
    (decision,) = rule(full(HOG, host=5800))
    assert (decision.pod, decision.held) == (None, False)
    assert "host or unattributed" in decision.text
    assert evicted(rule(full(user("hog", 9400, 1000), host=300))) == ["hog"]


def test_rebalances_refusals_and_streaming_rule_hold():
    view = full(user("hog", 9800, 1000, streaming=True))
    assert rule(view)[0].held
    assert evicted(rule(view, include_streaming=True)) == ["hog"]
    assert rule(view, include_streaming=True, related=PodDependencies(budgets=(budget("b", 0),)))[0].held
    assert rule(view, include_streaming=True, namespace="other")[0].held


def test_a_lesser_offender_goes_for_a_blocked_one_only_if_its_own_excess_fills_the_gpu():
    bare = user("hog", 4000, 1000, owner=None)
    assert evicted(rule(full(bare, BIG))) == ["big"]
    assert evicted(rule(full(bare, user("big", 5800, 5700)))) == []


def test_an_owner_loses_one_pod_an_hour_across_gpus_and_runs():
    owner = {"ownerReferences": HOG.raw["metadata"]["ownerReferences"]}
    views = [full(user(name, 9800, 1000, meta=owner), name=name) for name in "ab"]
    assert evicted(rule(*views)) == ["a"]
    assert evicted(rule(*views, history={"ns/ReplicaSet/hog": NOW - 3599})) == []
    assert evicted(rule(*views, history={"ns/ReplicaSet/hog": NOW - 3601})) == ["a"]


def test_a_gpu_is_measured_again_after_an_eviction():
    assert evicted(rule(full(BIG, gone=[HOG]))) == []
    assert evicted(rule(full(BIG, HOG), history={"n-0": NOW - 30})) == []
