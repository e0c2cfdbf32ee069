import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from gputop.model.graph_history import GraphHistory
from gputop.model.k8s.objects import Pod
from gputop.model.settings import OomTarget, SchedulingTarget
from gputop.slo.pod_targets import OomTracker, SchedulingTracker, WatchCoverage

WATCH = Path(__file__).parents[1] / "fixtures/captures/kubelet/pod-oom-watch.jsonl"
KILLED = datetime(2026, 12, 25, 5, 23, 37, tzinfo=UTC).timestamp()
DAY = 86400


def test_each_kill_of_a_real_watch_counts_once_and_for_a_day():
    tracker = OomTracker(OomTarget())
    pods = [msgspec.convert(json.loads(line)["object"], Pod) for line in WATCH.read_text().splitlines()]
    kills = [kill.pod for pod in pods + pods for kill in tracker.observe(pod, KILLED)]
    assert sorted(kills) == ["oom", "oom-loop", "oom-loop", "oom-loop", "oom-never"]
    verdict = tracker.verdict(KILLED + 1, 10)
    assert (verdict.state, verdict.value, verdict.offenders[0].subject) == ("missed", 5, "default/oom-loop")
    assert tracker.verdict(KILLED + DAY, DAY).state == "met"
    assert tracker.observe(pods[-1], KILLED + DAY) == []


def test_ten_minutes_without_a_kill_leave_the_daily_target_unknown():
    verdict = OomTracker(OomTarget()).verdict(KILLED, 600)
    assert (verdict.state, verdict.summary) == ("unknown", "0 in 10 min")


def test_an_outage_is_not_covered():
    coverage = WatchCoverage()
    for now, watching in ((0, True), (100, True), (101, False), (500, True), (550, True)):
        coverage.mark(now, watching)
    assert (coverage.seconds(550, 1000), coverage.seconds(550, 500)) == (150, 100)


def pod(name, created, bound=None, **spec):
    conditions = (
        [] if bound is None else [{"type": "PodScheduled", "status": "True", "lastTransitionTime": bound}]
    )
    return msgspec.convert(
        {
            "metadata": {"name": name, "uid": name, "creationTimestamp": created},
            "spec": ({} if bound is None else {"nodeName": "n"}) | spec,
            "status": {"conditions": conditions},
        },
        Pod,
        strict=False,
    )


def test_a_wait_misses_the_target_from_its_sixth_second():
    tracker = SchedulingTracker(SchedulingTarget())
    tracker.observe(pod("a", 1000), 1000)
    assert [tracker.verdict(now, 0).state for now in (1005.9, 1006)] == ["met", "missed"]
    tracker.forget(pod("a", 1000))
    assert (tracker.verdict(1010, 0).state, tracker.waiting(1010)) == ("met", [])


def test_p95_is_over_the_last_hour_and_counts_each_pod_once():
    tracker = SchedulingTracker(SchedulingTarget())
    for number in range(19):
        tracker.observe(pod(f"quick-{number}", 1000, 1001), 2000)
    assert [tracker.observe(pod("slow", 1000, 1060), 2000) for _ in range(2)] == [(1060, 60), None]
    assert (tracker.verdict(2000, 0).state, tracker.verdict(2000, 0).value) == ("met", 1)
    tracker.observe(pod("slower", 1000, 1090), 2000)
    assert (tracker.verdict(2000, 0).state, tracker.verdict(2000, 0).value) == ("missed", 60)
    assert tracker.verdict(1090 + 3600, 0).value is None


def test_time_behind_a_gate_and_pods_created_on_a_node_do_not_count():
    tracker = SchedulingTracker(SchedulingTarget())
    tracker.observe(pod("queued", 1000, schedulingGates=[{"name": "queue"}]), 1000)
    assert (tracker.verdict(1500, 0).state, tracker.waiting(1500)[0].gated) == ("met", True)
    tracker.observe(pod("queued", 1000), 1500)
    assert tracker.observe(pod("queued", 1000, 1502), 1502) == (1502, 2)
    tracker.observe(pod("placed", 1000, nodeName="n"), 1000)
    assert tracker.observe(pod("placed", 1000, 1030), 1030) is None


def test_history_keeps_gaps_and_forgets_what_its_ring_has_passed():
    history = GraphHistory()
    history.put("n", "a", "gpu", 100, 0.5, seconds=5)
    history.put("n", "b", "gpu", 100, 0.0)
    history.put("n", "a", "gpu", 110, 1.0)
    assert history.series("n", "gpu", 110, 4) == [0.5, 0.25, None, 1.0]
    history.put("n", "a", "gpu", 110 + 1795, 0.1)
    assert history.series("n", "gpu", 110 + 1795, 3, uuid="a") == [None, None, 0.1]
