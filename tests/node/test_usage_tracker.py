import pytest

from gputop.model.readings import DcgmPodUsage, DcgmReading, EncoderSession, GpuReading, Xid
from gputop.model.settings import ModelTargets, SessionsOverride, Settings, Targets, Thresholds
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.units import MIB
from tests.model.exits import exited, pod_with, waiting
from tests.node.build import card, held, inputs, owner, pod, process


class Clock:
    """A `UsageTracker` that is given a reading every 2 s."""

    def __init__(self, **settings):
        self.tracker, self.now = UsageTracker("n", Settings(**settings)), 0

    def run(self, seconds, given):
        for _ in range(seconds // 2):
            self.now += 2
            self.snapshot = self.tracker.account(
                given(self.now) if callable(given) else given, self.now, 1e9 + self.now
            )
        return self.snapshot.gpus[0]

    def pod_counters(self):
        [counters] = self.tracker.counters.pods.values()
        return counters


def one_pod(mib=1000, busy=0.0, *, uid=None, facts=None, **more):
    reading = card(process(1, mib, busy, **more), **(facts or {}))
    return inputs(
        [reading], [pod("a", 2, uid=uid)], [held("a", "GPU-a::0"), held("a", "GPU-a::1")], {1: owner("a")}
    )


def test_a_pod_is_idle_after_ten_quiet_minutes_and_unknown_until_then():
    clock = Clock()
    gpu = clock.run(600, one_pod(busy=0.005))
    assert (gpu.pods[0].state, gpu.slices["unknown"]) == ("unknown", 2)
    gpu = clock.run(2, one_pod(busy=0.005))
    assert (gpu.pods[0].state, gpu.slices["idle"], gpu.slices["free"]) == ("idle", 2, 2)
    assert clock.run(2, one_pod(busy=0.5)).pods[0].state == "active"
    assert clock.run(300, one_pod()).pods[0].state == "active"


def test_a_session_at_zero_frames_a_second_is_never_idle():
    [use] = Clock().run(700, one_pod(streams=(EncoderSession(fps=0),))).pods
    assert (use.streaming, use.state, use.encoder_fps, use.encoder_latency_seconds) == (
        True,
        "active",
        0,
        None,
    )


def test_time_without_readings_is_neither_idle_nor_counted():
    clock = Clock()
    clock.run(400, one_pod())
    clock.now += 1000
    assert clock.run(2, one_pod()).pods[0].quiet_seconds == 0
    assert sum(clock.pod_counters().slice_seconds.values()) == 2 * 398


def test_a_pods_utilisation_is_the_mean_of_the_covered_part_of_thirty_seconds():
    clock = Clock()
    assert clock.run(2, one_pod(busy=0.6)).pods[0].utilization_ratio == 0.6
    clock.run(60, one_pod(busy=0.6))
    [use] = clock.run(10, one_pod(busy=0)).pods
    assert (use.utilization_ratio, use.slice_use[0].utilization_ratio) == (0.4, 0.2)
    assert clock.run(20, one_pod(busy=0)).pods[0].utilization_ratio == 0


def test_counters_start_at_zero_go_on_under_a_reused_name_and_outlive_the_pod():
    clock = Clock()
    clock.run(2, one_pod(busy=0.25))
    assert clock.pod_counters().busy_seconds == 0
    clock.run(100, one_pod(busy=0.25))
    assert (clock.pod_counters().busy_seconds, clock.pod_counters().slice_seconds["active"]) == (25, 200)
    clock.run(10, one_pod(uid="reborn"))
    assert (clock.pod_counters().busy_seconds, clock.pod_counters().slice_seconds["unknown"]) == (25, 20)
    clock.run(300, inputs([card()]))
    assert clock.pod_counters().busy_seconds == 25
    clock.run(2, inputs([card()]))
    assert clock.tracker.counters.pods == {}
    assert clock.tracker.counters.cards["GPU-a"].busy_seconds == 0.5 * 412


def test_energy_never_falls_at_a_driver_reload_or_when_a_lagging_source_stands_in():
    clock = Clock()
    for joules in (5000, 5200, 5150, 5300, 40, 140):
        clock.run(2, inputs([card(energy_joules=joules)]))
    assert clock.tracker.counters.cards["GPU-a"].energy_joules == 400


def test_a_leak_gives_a_time_until_full_and_a_step_does_not():
    gpu = Clock().run(100, lambda now: one_pod(9000 + 10 * now))
    assert gpu.seconds_to_full == pytest.approx((16000 - 10000) / 10)
    assert gpu.fastest_grower.memory_growth_bytes_per_second == pytest.approx(10 * MIB)
    clock = Clock()
    assert {clock.run(2, one_pod(9000 if step > 30 else 1000)).seconds_to_full for step in range(200)} == {
        None
    }


def test_the_utilisation_verdict_is_the_hours_mean_and_states_its_coverage():
    clock = Clock()
    clock.run(1802, inputs([card(utilization_ratio=1.0)]))
    verdict = clock.run(600, inputs([card(utilization_ratio=0.2)])).target("utilization")
    assert (verdict.state, verdict.value, verdict.covered_seconds) == ("missed", 0.8, 2400)
    verdict = clock.run(3700, inputs([card(utilization_ratio=0.81)])).target("utilization")
    assert (verdict.state, verdict.value, verdict.covered_seconds) == ("met", 0.81, 3600)
    assert clock.run(2, inputs([card(utilization_ratio=None)])).target("utilization").state == "unknown"


@pytest.mark.parametrize(
    ("model", "holders", "state"),
    [("A10", 1, "met"), ("A10", 8, "met"), ("A10", 9, "missed"), ("T4", 7, "missed")],
)
def test_the_sessions_verdict_follows_the_gpus_model(model, holders, state):
    names = [f"p{number}" for number in range(holders)]
    given = inputs(
        [card(model=f"NVIDIA {model}")],
        [pod(name) for name in names],
        [held(name, f"GPU-a::{name[1:]}") for name in names],
        replicas=12,
    )
    targets = Targets(models={"T4": ModelTargets(sessions=SessionsOverride(max=6))})
    assert Clock(targets=targets).run(2, given).target("sessions").state == state


def test_a_whole_gpu_has_no_sessions_verdict():
    gpu = Clock().run(2, inputs([card()], [pod("a")], [held("a", "GPU-a")], offered=["GPU-a"]))
    assert (gpu.sharing, gpu.target("sessions"), gpu.pods[0].slices, gpu.pods[0].slice_count) == (
        "none",
        None,
        (),
        1,
    )


def dcgm_inputs(**facts):
    usage = DcgmPodUsage(namespace="ns", name="a", slices=(0,))
    return NodeInputs(dcgm=DcgmReading(cards=(GpuReading(uuid="GPU-a", claims=(usage,), **facts),)))


def test_without_values_per_pod_all_may_stream_unless_the_encoder_read_zero_throughout():
    clock = Clock()
    assert not clock.run(10, dcgm_inputs(encoder_utilization_ratio=0)).pods[0].may_stream
    assert clock.run(2, dcgm_inputs(encoder_utilization_ratio=0.1)).pods[0].may_stream
    assert clock.run(60, dcgm_inputs(encoder_utilization_ratio=0)).pods[0].may_stream
    assert Clock().run(2, dcgm_inputs()).pods[0].may_stream


def test_dcgms_last_xid_has_a_time_only_if_it_appeared_while_we_watched():
    clock = Clock()
    gpu = clock.run(10, dcgm_inputs(xids=(Xid(code=31),)))
    assert (gpu.xids, gpu.suspect) == ((Xid(code=31, kind="application"),), "")
    gpu = clock.run(10, dcgm_inputs(xids=(Xid(code=79),)))
    assert (gpu.xids[1].last_seen, gpu.suspect) == (1e9 + 12, "XID 79: the GPU fell off the bus")
    assert clock.run(3600, dcgm_inputs(xids=(Xid(code=79),))).suspect == ""


def test_an_xid_keeps_the_pods_of_its_own_time_including_one_that_it_ended():
    clock, xids = Clock(), (Xid(code=31, count=1, first_seen=1e9, last_seen=1e9),)
    clock.run(4, one_pod())
    clock.run(2, inputs([card(xids=xids)]))
    later = inputs([card(process(1, 100, 0))], [pod("b")], [held("b", "GPU-a::0")], {1: owner("b")})
    assert [xid.pods for xid in clock.run(900, later).xids] == [("ns/a",)]


def test_xid_events_count_once_and_their_class_can_be_set():
    clock = Clock(xids={109: "application"})
    clock.run(6, inputs([card(xids=(Xid(code=109, count=2, first_seen=1e9, last_seen=1e9),))]))
    [xid] = clock.run(2, inputs([card(xids=(Xid(code=109, count=1, first_seen=2e9, last_seen=2e9),))])).xids
    assert xid == Xid(code=109, kind="application", count=3, first_seen=1e9, last_seen=2e9)


def test_the_geforce_cap_is_the_machines_and_goes_once_it_is_exceeded():
    def sessions(count):
        facts = {"model": "NVIDIA GeForce RTX 4090", "driver": "570.1", "encoder_sessions": count}
        return inputs([card(**facts), card(uuid="GPU-b", index=1, **facts)])

    clock, caps = Clock(), []
    for count in (4, 5, 1):
        clock.run(2, sessions(count))
        caps.append(clock.snapshot.encoder_session_limit)
    assert caps == [8, None, None]
    chosen = Clock(thresholds=Thresholds(encoder_sessions=20))
    chosen.run(2, sessions(5))
    assert chosen.snapshot.encoder_session_limit == 20


def test_a_crashing_pod_is_never_idle_and_its_quiet_time_starts_when_it_recovers():
    def given(state):
        return inputs([card()], [pod_with(state, exited(40, now=1e9))], [held("a", "GPU-a::0")])

    clock = Clock()
    gpu = clock.run(700, given(waiting("CrashLoopBackOff")))
    assert (gpu.pods[0].state, gpu.pods[0].quiet_seconds, gpu.slices["idle"]) == ("unknown", None, 0)
    assert clock.pod_counters().slice_seconds["idle"] == 0
    assert clock.run(12, given({"running": {}})).pods[0].quiet_seconds == 10
    assert clock.run(600, given({"running": {}})).pods[0].state == "idle"
