import pytest
from msgspec.structs import replace

from gputop.model.feed_capabilities import DCGM, EXPORTER
from gputop.model.k8s.controller_taints import taint_owner
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.scheduling import GUARD_TAINT
from gputop.model.settings import Settings
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.state import RebalanceState
from gputop.plan.rebalance.steering import plan_steering
from tests.guard.rehearsal import JUST_NOW, Rehearsal
from tests.plan.fleets import NOW, fleet, moved, node, pod, pods, rebalance


def holding(name, *sizes, **options):
    return node(name, pods(name, *sizes), **options)


FULL, ROOMY = holding("full", *[2000] * 4), holding("roomy", 2000, 2000)
TAINT = {"key": GUARD_TAINT, "value": f"vram.{NOW + 900}", "effect": "PreferNoSchedule"}


async def test_a_node_without_room_for_a_session_gets_one_expiring_taint_that_no_rebalance_sweeps():
    guard = Rehearsal("placement")
    assert await guard.sees(FULL, ROOMY, seconds=60) == ["taint node/full"]
    (taint,) = guard.taints()["full"]
    assert (taint.effect, taint.value) == ("PreferNoSchedule", f"vram.{NOW + 900}")
    assert taint.key.startswith("status-taint.cluster-autoscaler.kubernetes.io/")
    assert not taint.is_steering
    assert taint_owner(taint).controller == "gputop's guard"


async def test_the_gpu_that_the_plugin_hands_out_next_decides():
    def two_gpus(name, heavy, light):
        return node(name, [*pods(f"{name}h", *heavy), *pods(f"{name}l", *light, card=1)], cards=2)

    nodes = (two_gpus("heavy-next", [9000], [1000, 1000]), two_gpus("light-next", [4500, 4500], [1000]))
    size = {"session_vram": "1000Mi"}
    assert await Rehearsal("placement", placement=size).sees(*nodes) == ["taint node/heavy-next"]
    packed = Rehearsal("placement", placement=size | {"packed": True})
    assert await packed.sees(*nodes) == ["taint node/light-next"]


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        ("PreferNoSchedule", {"b": "P", "c": "PP", "d": "PPP", "e": "PPPP"}),
        ("NoSchedule", {"b": "P", "c": "PP", "d": "PPP", "e": "N"}),
    ],
)
async def test_with_unequal_sessions_the_less_room_a_node_has_the_more_taints_it_gets(effect, expected):
    sessions = [holding("a", 1000, 1000, 1000, 1000), holding("large", 4000), holding("large-too", 4000)]
    hosts = [node(name, host=used) for name, used in zip("bcde", (6000, 7000, 8000, 9000), strict=True)]
    guard = Rehearsal("placement", placement={"effect": effect})
    await guard.sees(*sessions, *hosts)
    assert {name: "".join(t.effect[0] for t in taints) for name, taints in guard.taints().items()} == expected


async def test_one_hog_does_not_make_the_others_look_full_and_an_empty_gpu_always_has_room():
    hog = await Rehearsal("placement").sees(holding("hog", 9200), holding("a", 1000, 1000))
    assert hog == ["taint node/hog"]
    alone = await Rehearsal("placement").sees(holding("a", 9800), holding("b", 9800), node("empty", host=200))
    assert alone == ["taint node/a", "taint node/b"]


async def test_a_pod_that_has_just_been_bound_counts_at_its_workloads_size_until_it_is_measured():
    desk = {"ownerReferences": [{"kind": "StatefulSet", "name": "desk", "controller": True}]}
    others = node("others", [pod("desk-0", 3000, meta=desk), *pods("tiny", 100, 100, 100)])

    def arriving(**options):
        return node("n", [pod("old", 4000), pod("desk-1", meta=desk, **options)])

    guard = Rehearsal("placement", placement={"session_vram": "3000Mi"})
    assert await guard.sees(others, arriving(mib=None, card=None, status={"phase": "Pending"})) == [
        "taint node/n"
    ]
    small = arriving(mib=300, status={"startTime": JUST_NOW})
    assert await guard.sees(others, small, seconds=100) == ["untaint node/n"]


async def test_the_encoder_and_the_nvenc_cap_count_only_where_sessions_stream():
    streams = {"encoder_utilization_ratio": 0.28, "encoder_sessions": 1}
    guard = Rehearsal("placement")
    capped = node("capped", pods("c", 100, 100, **streams))
    capped = replace(capped, snapshot=replace(capped.snapshot, encoder_session_limit=2))
    await guard.sees(
        node("busy", pods("b", 100, 100, 100, **streams)), capped, node("ok", pods("o", 100, **streams))
    )
    assert {each.subject: each.reason for each in guard.decisions} == {
        "node/busy": "encoder",
        "node/capped": "nvenc",
    }
    assert (
        await Rehearsal("placement").sees(holding("a", 100, 100, gpu={"encoder_utilization_ratio": 0.99}))
        == []
    )


async def test_it_does_not_flap_on_a_reading_that_swings_or_that_stays_within_the_margin():
    guard, done = Rehearsal("placement", placement={"session_vram": "2000Mi"}), []
    for used in [9000, 3000] * 100 + [7400] * 100:
        done += await guard.sees(node("n", host=used))
    assert done == ["taint node/n"]
    assert await guard.sees(node("n", host=7000), seconds=28) == []
    assert await guard.sees(node("n", host=7000)) == ["untaint node/n"]


async def test_the_taint_comes_off_at_once_when_a_pod_has_left():
    guard = Rehearsal("placement")
    await guard.sees(FULL, seconds=20)
    assert await guard.sees(holding("full", *[2000] * 3)) == ["untaint node/full"]


async def test_a_taint_is_renewed_while_it_is_due_and_left_to_expire_without_readings():
    guard = Rehearsal("placement")
    assert await guard.sees(FULL, seconds=1000, step=10) == ["taint node/full"]
    assert not guard.taints()["full"][0].expired(guard.now + 300)
    assert await guard.sees(replace(FULL, stale=True), seconds=400, step=10) == []
    assert await guard.sees(replace(FULL, stale=True), seconds=400, step=10) == ["untaint node/full"]


@pytest.mark.parametrize(
    "view",
    [
        replace(FULL, stale=True),
        replace(FULL, foreign=True),
        replace(FULL, snapshot=None),
        replace(FULL, read_at=NOW - 100),
        replace(FULL, declared_capabilities=EXPORTER._replace(may_be_partial=True)),
        holding("full", *[2000] * 4, gpu={"memory_used_bytes": None}),
        holding("full", *[2000] * 4, labels={"gputop.io/guard": "off"}),
        holding("full", *[2000] * 4, labels={"nvidia.com/gpu-driver-upgrade-state": "drain-required"}),
        holding(
            "full", *[2000] * 4, spec={"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
        ),
        holding("full", *[2000] * 4, spec={"unschedulable": True}),
        holding("full", *[2000] * 4, gpu={"sharing": "mps"}),
        holding("full", *[2000] * 4, gpu={"sharing": "hami"}),
        holding("full", *[2000] * 4, gpu={"mig_enabled": True}),
        holding("full", 9900, replicas=1),
    ],
)
async def test_no_taint_without_a_current_reading_on_a_busy_node_or_where_vram_is_limited(view):
    assert await Rehearsal("placement").sees(view) == []


async def test_a_noschedule_taint_makes_way_for_a_driver_upgrade():
    upgrading = {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}
    nodes = [
        holding(effect, *[2000] * 4, labels=upgrading, spec={"taints": [TAINT | {"effect": effect}]})
        for effect in ("NoSchedule", "PreferNoSchedule")
    ]
    assert await Rehearsal("placement").sees(*nodes) == ["untaint node/NoSchedule"]


async def test_with_only_the_gpus_total_each_session_counts_as_an_equal_part():
    def total(name, count):
        return node(name, pods(name, *[None] * count), host=2000 * count, declared_capabilities=DCGM)

    assert await Rehearsal("placement").sees(total("full", 4), total("roomy", 2)) == ["taint node/full"]


async def test_a_pause_takes_the_taints_off():
    guard = Rehearsal("placement")
    await guard.sees(FULL)
    guard.pretending.state = replace(guard.pretending.state, paused="by ann")
    assert await guard.sees(FULL, seconds=20) == ["untaint node/full"]


def test_a_rebalance_does_not_rely_on_the_guards_taint_to_keep_a_replacement_off_its_source():
    nodes = fleet(holding("hot", 4500, 4500, spec={"taints": [TAINT]}), node("cool"))
    plan = rebalance(nodes)
    assert moved(plan) == [("hot0", "cool")]
    state = RebalanceState(nodes, PodDependencies(), Settings(), RebalanceOptions())
    assert plan_steering(state, plan.moves[0]).taints == {"hot": 2}
