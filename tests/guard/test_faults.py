import pytest
from msgspec.structs import replace

from gputop.guard.policies.state import STATE_ANNOTATION, read_state, state_annotations
from gputop.model.feed_capabilities import DCGM, EXPORTER_IN_PROMETHEUS
from gputop.model.k8s.objects import NodeInfo
from gputop.model.readings import Xid
from gputop.model.snapshot import SourceState
from gputop.node.sources.nvml.protocol import SILENT
from tests.guard.rehearsal import Rehearsal, with_gpu, xid
from tests.plan.fleets import GPU, NOW, node, pod, pods

LOST = {"up": False, "error": "GPU is lost"}
STREAM = {"streaming": True, "encoder_fps": 60, "quiet_seconds": 0}


def driver_down(view, last_success=NOW):
    sources = (SourceState(name="nvml", up=False, last_success=last_success),)
    gpus = tuple(replace(gpu, up=False, error="no source reports it any more") for gpu in view.gpus)
    return replace(view, snapshot=replace(view.snapshot, gpus=gpus, sources=sources))


def unready(since):
    return {
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": f"2027-01-15T{since}:00Z"}]
    }


def rebooted(view):
    status = replace(view.node.status, node_info=NodeInfo(boot_id="new"))
    return replace(view, node=replace(view.node, status=status))


@pytest.mark.parametrize(
    ("facts", "reason"), [(LOST, "lost"), (xid(48), "xid"), ({"recovery_action": "reset_gpu"}, "recovery")]
)
async def test_a_fault_cordons_at_once_and_then_evicts_that_gpus_pods_and_the_others_as_they_go_idle(
    facts, reason
):
    def faulty(quiet):
        tenants = [
            pod("hit", streaming=True),
            pod("stream", card=1, **STREAM),
            pod("job", card=1, quiet_seconds=quiet),
        ]
        return with_gpu(node("n", tenants, cards=2), 0, **facts)

    guard = Rehearsal("faults")
    assert await guard.sees(faulty(0)) == ["cordon node/n"]
    assert guard.decisions[0].reason == reason
    assert await guard.sees(faulty(599), seconds=60) == ["evict ns/hit"]
    assert await guard.sees(faulty(600), seconds=60) == ["evict ns/job"]


@pytest.mark.parametrize(
    "view",
    [
        node("n", [pod("a", **STREAM)], gpu=xid(48)),
        node("n", [pod("a", streaming=True, encoder_utilization_ratio=0.2)], gpu=xid(48)),
        node("n", [pod("a")], gpu=xid(79, None)),
        node("n", [pod("a", status=unready("07:00"), utilization_ratio=0.9)], gpu=xid(79, None)),
        node("n", [pod("a")], gpu={"up": False, "error": SILENT}),
        node("n", [pod("a")], gpu={"up": False}, declared_capabilities=EXPORTER_IN_PROMETHEUS),
        driver_down(node("n", [pod("a")])),
        node("n", [pod("a", meta={"annotations": {"gputop.io/do-not-move": "true"}})], gpu=LOST),
        node("n", [pod("a", owner=None)], gpu=LOST),
        node("n", [pod("a", owner="DaemonSet")], gpu=LOST),
    ],
)
async def test_a_pod_that_may_be_working_or_that_must_not_move_outlasts_the_cordon(view):
    assert await Rehearsal("faults").sees(view, seconds=100) == ["cordon node/n"]


async def test_a_dead_driver_costs_the_pods_that_have_failed_and_all_once_the_plugin_has_long_agreed():
    tenants = [pod("works"), pod("broken", status=unready("07:00")), pod("starting", status=unready("08:00"))]
    guard, down = Rehearsal("faults"), driver_down(node("n", tenants))
    assert await guard.sees(down, seconds=28) == []
    assert await guard.sees(down, seconds=30) == ["cordon node/n", "evict ns/broken"]
    withdrawn = driver_down(node("n", tenants, allocatable={GPU: 0}))
    assert await guard.sees(withdrawn, seconds=110) == []
    assert await guard.sees(withdrawn, seconds=20) == ["evict ns/works", "evict ns/starting"]


@pytest.mark.parametrize(
    "view",
    [
        node("n", gpu={"xids": (Xid(code=31, kind="application", last_seen=NOW),)}),
        node("n", gpu=xid(48, NOW - 4000)),
        node("n", gpu={"silent": True}),
        node("n", gpu={"recovery_action": "recover_imex_domain"}),
        node("n", gpu=LOST, stale=True),
        node("n", gpu=LOST, labels={"nvidia.com/gpu-driver-upgrade-state": "upgrade-required"}),
        node("n", gpu=LOST, labels={"nvidia.com/mig.config.state": "pending"}),
        node("n", [pod("a")], gpu=LOST, spec={"unschedulable": True}),
        driver_down(node("n"), last_success=None),
    ],
)
async def test_what_is_no_hardware_fault_or_is_someone_elses_business_is_left_alone(view):
    assert await Rehearsal("faults").sees(view, seconds=100) == []


@pytest.mark.parametrize(("count", "budget"), [(3, 1), (19, 1), (30, 3)])
async def test_a_fleet_wide_false_alarm_costs_the_cordon_budget_and_no_pod(count, budget):
    guard = Rehearsal("faults")
    done = await guard.sees(*(node(f"n{i}", [pod(f"p{i}")], gpu=LOST) for i in range(count)), seconds=60)
    assert done == [*(f"cordon node/n{i}" for i in range(budget)), f"warn node/n{budget}"]
    assert f"n{budget} failed" in guard.pretending.state.breaker


@pytest.mark.parametrize(("scope", "evicted"), [("node", 4), ("namespace", 2), ("cluster", 2)])
async def test_the_hourly_caps(scope, evicted):
    guard = Rehearsal("faults", evictions_per_hour={scope: 2}, faults={"max_cordoned": 1})
    nodes = [node(name, pods(name, 1, 1, 1), gpu=LOST) for name in "ab"]
    assert len(await guard.sees(*nodes, seconds=3500, step=50)) == 2 + evicted
    assert list(guard.reasons().values()).count("cap") == 6 - evicted


async def test_its_cordon_ends_once_every_gpu_has_worked_for_five_minutes_but_not_a_second_time():
    guard, healthy = Rehearsal("faults"), node("n", cards=2)
    await guard.sees(with_gpu(healthy, 0, **LOST))
    assert await guard.sees(replace(healthy, stale=True), seconds=400, step=20) == []
    one_missing = replace(healthy, snapshot=replace(healthy.snapshot, gpus=healthy.gpus[1:]))
    assert await guard.sees(one_missing, seconds=400, step=20) == []
    await guard.sees(with_gpu(healthy, 0, **LOST))
    assert await guard.sees(healthy, seconds=280, step=20) == []
    assert await guard.sees(healthy, seconds=40, step=20) == ["uncordon node/n"]
    assert await guard.sees(with_gpu(healthy, 0, **LOST)) == ["cordon node/n"]
    assert await guard.sees(healthy, seconds=1000, step=20) == []
    assert guard.reasons() == {"node/n": "repeated_fault"}


@pytest.mark.parametrize(
    ("after", "done"),
    [
        (node("n", gpu={"energy_joules": 9000}), []),
        (node("n", gpu={"energy_joules": 5}), ["uncordon node/n"]),
        (node("n", gpu={"recovery_action": "none"}), ["uncordon node/n"]),
        (rebooted(node("n")), ["uncordon node/n"]),
    ],
    ids=["it only faded", "driver reloaded", "driver asks for nothing", "rebooted"],
)
async def test_an_xid_is_over_only_after_a_reset(after, done):
    guard = Rehearsal("faults")
    await guard.sees(node("n", gpu=xid(48) | {"energy_joules": 1000}))
    assert await guard.sees(after, seconds=400, step=20) == done


@pytest.mark.parametrize("cordoned_by_hand", [False, True])
@pytest.mark.parametrize(
    "another", [node("n", gpu=LOST), node("n", gpu=xid(95)), rebooted(node("n", gpu=xid(48)))]
)
async def test_an_uncordon_overrules_it_until_there_is_another_fault(cordoned_by_hand, another):
    guard = Rehearsal("faults")
    await guard.sees(node("n", gpu=xid(48), spec={"unschedulable": cordoned_by_hand}), seconds=4)
    guard.pretending._cordons.clear()
    assert await guard.sees(node("n", [pod("a")], gpu=xid(48)), seconds=600, step=20) == []
    assert guard.reasons() == {"node/n": "overruled"}
    assert await guard.sees(another) == ["cordon node/n"]


async def test_a_feed_that_cannot_show_the_fault_does_not_show_a_recovery():
    for facts in (LOST, {"recovery_action": "reset_gpu"}):
        guard = Rehearsal("faults")
        await guard.sees(node("n", gpu=facts))
        assert await guard.sees(node("n", declared_capabilities=DCGM), seconds=400, step=20) == []


async def test_an_xid_that_comes_after_the_cordon_needs_a_reset_too():
    guard = Rehearsal("faults")
    await guard.sees(node("n", gpu=LOST))
    await guard.sees(node("n", gpu=xid(48)), seconds=4)
    assert await guard.sees(node("n"), seconds=400, step=20) == []
    assert await guard.sees(rebooted(node("n"))) == ["uncordon node/n"]


async def test_it_decides_nothing_while_it_cannot_see_the_cluster():
    guard = Rehearsal("faults")
    assert await guard.sees(node("n", gpu=LOST), connected=False) == []
    assert await guard.sees(node("n", gpu=LOST), pods_complete=False) == []
    assert any("the API server does not answer" in text for text in guard.said)


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2}', '{"removals": 3}', "\ud800"])
def test_counts_that_cannot_be_read_open_the_breaker_and_are_not_overwritten(text):
    state = read_state({STATE_ANNOTATION: text})
    assert "counts are unknown" in state.breaker
    assert state_annotations(state) == {}
