"""The budgets, pressure and idle policies, and the Events for tenants."""

import pytest
from msgspec.structs import replace

from gputop.guard.policies import idle
from gputop.guard.policies.observations import Observations
from gputop.guard.policies.situation import Situation
from gputop.guard.policies.state import GuardState
from gputop.model.feed_capabilities import DCGM
from gputop.model.settings import Settings
from gputop.util.units import MIB
from tests.guard.rehearsal import JUST_NOW, Rehearsal
from tests.plan.fleets import NOW, as_pod, fleet, node, pod, pods

BUDGET = {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}
FULL = {"nearly_full_seconds": 61}
UNSCHEDULABLE = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}


def actions(done):
    return [each for each in done if not each.startswith("warn")]


def hog(name, **options):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "hog", "controller": True}
    meta = {"ownerReferences": [owner], "creationTimestamp": JUST_NOW}
    return pod(name, 8000, meta=meta, **BUDGET | options)


@pytest.mark.parametrize(("suspends", "second"), [(False, []), (True, ["suspend ns/hog-2"])])
async def test_a_hog_is_evicted_and_its_replacement_is_reported_or_suspended(suspends, second):
    guard = Rehearsal("budgets", budgets={"suspend_repeat_offenders": suspends})
    assert actions(await guard.sees(node("n", [hog("hog-1"), pod("a", 1900)], gpu=FULL), seconds=70)) == [
        "evict ns/hog-1"
    ]
    assert (
        actions(await guard.sees(node("n", [hog("hog-2"), pod("a", 1900)], gpu=FULL), seconds=20)) == second
    )
    assert ("repeat_offender" in guard.reasons().values()) != suspends


@pytest.mark.parametrize(
    "view",
    [
        node("n", [hog("hog", streaming=True), pod("a", 1900)], gpu=FULL),
        node("n", [hog("hog"), pod("a", 1900)], gpu={"nearly_full_seconds": 30}),
        node("n", [hog("hog"), pod("a", 1900)], gpu=FULL, labels={"gputop.io/guard": "off"}),
        node("n", [hog("hog", budget_kind="fair_share"), pod("a", 1900)], gpu=FULL),
    ],
)
async def test_budgets_spares_streams_peaks_opt_outs_and_fair_shares(view):
    guard = Rehearsal("budgets")
    assert actions(await guard.sees(view, seconds=10)) == []
    assert not any("--" in each.message for each in guard.decisions)


def transcoding(name="hot"):
    stream = {"streaming": True, "encoder_utilization_ratio": 0.25, "state": "active"}
    return node(name, [*pods("desk", 500, 500, **stream), pod("batch", 500, encoder_utilization_ratio=0.45)])


async def test_after_ten_minutes_of_saturation_the_neighbour_moves_and_the_streams_stay():
    guard = Rehearsal("pressure")
    assert actions(await guard.sees(transcoding(), node("cool"), seconds=580, step=20)) == []
    assert actions(await guard.sees(transcoding(), node("cool"), seconds=1500, step=20)) == ["move ns/batch"]


async def test_a_gap_in_the_readings_starts_the_ten_minutes_again():
    guard = Rehearsal("pressure")
    await guard.sees(transcoding(), node("cool"), seconds=500, step=20)
    await guard.sees(replace(transcoding(), stale=True), node("cool"))
    assert actions(await guard.sees(transcoding(), node("cool"), seconds=500, step=20)) == []


async def test_pressure_moves_only_off_the_saturated_gpu_and_not_to_a_node_that_is_being_removed():
    busy = {"utilization_ratio": 0.5, "state": "active"}
    hot = node("hot", [*pods("busy", 500, 500, **busy), *pods("big", 4500, 4500, card=1)], cards=2)
    gpus = (replace(hot.gpus[0], saturated_seconds=600), hot.gpus[1])
    hot = replace(hot, snapshot=replace(hot.snapshot, gpus=gpus))
    assert actions(await Rehearsal("pressure").sees(hot, node("cool"))) == ["move ns/busy0"]
    guard = Rehearsal("pressure")
    assert actions(await guard.sees(hot, node("cool", labels={"gputop.io/guard": "off"}))) == []
    assert guard.reasons() == {"node/hot": "blocked"}


def notebook(name, quiet, after="1h", when="always", **options):
    marks = {"gputop.io/reclaim-idle-after": after, "gputop.io/reclaim-idle-when": when} if after else {}
    return pod(name, quiet_seconds=quiet, meta={"annotations": marks | options.pop("marks", {})}, **options)


async def test_an_idle_pod_that_opted_in_is_warned_and_ten_minutes_later_suspended():
    guard = Rehearsal("idle")
    assert await guard.sees(node("n", [notebook("a", 3599), notebook("b", 9999, after="")])) == []
    assert await guard.sees(node("n", [notebook("a", 5000)]), seconds=580, step=20) == ["warn ns/a"]
    assert await guard.sees(node("n", [notebook("a", 5000)]), seconds=100, step=20) == ["suspend ns/a"]


async def test_a_pod_that_was_used_after_its_warning_gets_a_new_one():
    guard = Rehearsal("idle")
    assert await guard.sees(node("n", [notebook("a", 60, after="1m")])) == ["warn ns/a"]
    await guard.sees(node("n", [notebook("a", 0, after="1m")]), seconds=700, step=50)
    assert await guard.sees(node("n", [notebook("a", 60, after="1m")])) == ["warn ns/a"]


async def test_each_waiting_pod_that_would_fit_reclaims_one_idle_pod_the_longest_idle_first():
    taken = node(
        "n", [notebook(name, quiet, when="needed") for name, quiet in (("a", 7000), ("b", 9000))], replicas=2
    )
    elsewhere = as_pod(pod("picky", status=UNSCHEDULABLE, spec={"nodeSelector": {"pool": "other"}}))
    guard = Rehearsal("idle")
    assert await guard.sees(taken, unbound=(elsewhere,)) == []
    waiting = (elsewhere, as_pod(pod("new", status=UNSCHEDULABLE)))
    assert await guard.sees(taken, unbound=waiting, seconds=1500, step=20) == ["warn ns/b", "suspend ns/b"]


@pytest.mark.parametrize(
    ("tenant", "reason"),
    [
        (notebook("a", 9999, after="2"), "bad_opt_in"),
        (notebook("a", 9999, after="0s"), "bad_opt_in"),
        (notebook("a", 9999, after="two hours"), "bad_opt_in"),
        (notebook("a", 9999, when="sometimes"), "bad_opt_in"),
        (notebook("a", 9999, after=" Never"), None),
        (notebook("a", 9999, streaming=None), None),
        (notebook("a", None), None),
        (notebook("a", 9999, marks={"gputop.io/do-not-move": "true"}), "not_reclaimable"),
        (notebook("a", 9999, owner=None), "not_reclaimable"),
        (notebook("a", 9999, spec={"volumes": [{"name": "work", "emptyDir": {}}]}), "not_reclaimable"),
    ],
)
async def test_a_doubtful_opt_in_or_idleness_reclaims_nothing(tenant, reason):
    guard = Rehearsal("idle")
    assert await guard.sees(node("n", [tenant]), seconds=700, step=50) == []
    assert guard.reasons().get("ns/a") == reason


async def test_a_slowed_pod_is_told_every_half_hour_and_no_neighbour_is_named():
    tenants = [
        pod("mine", 500, utilization_ratio=0.1, state="active"),
        pod("theirs", 9300, utilization_ratio=0.9, state="active", meta={"namespace": "secret"}),
    ]
    guard = Rehearsal("pressure", pressure={"after": "10h"})
    done = await guard.sees(node("n", tenants, gpu={"saturated_seconds": 60} | FULL), seconds=3000, step=60)
    assert done == ["warn ns/mine"] * 4
    assert {each.reason for each in guard.decisions} == {"slowed_by_neighbour", "gpu_memory_full"}
    assert "Others take 90% of its time, and this pod gets 10%." in guard.decisions[0].message
    assert not any("secret" in each.message or "theirs" in each.message for each in guard.decisions)


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        ("budgets", "not supported on 1 node: the feed has no VRAM per pod"),
        ("faults", "no lost GPU or dead driver"),
    ],
)
async def test_it_says_what_a_feed_cannot_support(policy, text):
    guard = Rehearsal(policy)
    await guard.sees(node("n", [pod("a", None)], declared_capabilities=DCGM))
    assert any(line.startswith(policy) and text in line for line in guard.said), guard.said


def test_idle_pods_that_cannot_be_suspended_do_not_keep_the_others_from_being_looked_at():
    view = node("n", [notebook(f"p{number}", 9999) for number in range(120)])
    seen, looked_at = Observations(Settings()), set()
    for minute in range(3):
        moment = replace(fleet(view), now=NOW + 60 * minute)
        seen.update(moment)
        looked_at |= {
            pod.name for pod in idle.needs(Situation(moment, Settings(), seen, GuardState())).suspendable
        }
    assert len(looked_at) == 120
