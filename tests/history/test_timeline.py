from msgspec.structs import replace

from gputop.history.timeline import EventTracker, merge_events, select_events
from gputop.model.alert_texts import build_alert
from gputop.model.fleet import FleetEvent
from gputop.model.fleet_events import (
    action_event,
    concerns_namespace,
    kill_event,
    pods_phrase,
    schedulable_event,
    xid_events,
)
from gputop.model.readings import Xid
from gputop.model.snapshot import OomKill
from tests.history.moments import START, moment, view

BOTH = {"leaker": 20, "desk": 2}


def observed(*moments):
    tracker = EventTracker()
    return [event for fleet in moments for event in tracker.observe(fleet)]


def kill(at, pod="desk"):
    return kill_event(OomKill(namespace="ns", pod=pod, container="main", node="a", at=at), for_vram=True)


def test_an_xid_of_an_older_exporter_never_names_a_pod_that_came_later():
    later = view(
        "a",
        START + 1200,
        {"desk": 2, "late": 1},
        started={"late": START + 900},
        xids=(Xid(code=31, last_seen=START),),
    )
    [event] = xid_events(later, START + 1200)
    assert pods_phrase(event) == "ns/desk, and perhaps others"
    [without_objects] = xid_events(replace(later, pods=()), START + 1200)
    assert pods_phrase(without_objects) == "unknown"


def test_an_event_keeps_a_pod_that_was_gone_by_the_next_reading_and_is_reported_once():
    after = moment(START + 4, view("a", START + 4, {"desk": 2}), events=(kill(START + 1),))
    [event] = observed(moment(START, view("a", START, BOTH)), after, replace(after, now=START + 6))
    assert (event.pods, event.pods_complete, event.card) == (("ns/desk", "ns/leaker"), True, "GPU-a")


def test_a_full_or_saturated_gpu_is_one_event_at_its_start():
    def at(seconds, **timers):
        return moment(START + seconds, view("a", START + seconds, BOTH, **timers))

    events = observed(
        at(0, nearly_full_seconds=0, saturated_seconds=30),
        at(40, nearly_full_seconds=10, saturated_seconds=70),
        at(50, nearly_full_seconds=21, saturated_seconds=80),
        at(2000, nearly_full_seconds=5, saturated_seconds=0),
    )
    assert [(event.kind, event.at - START) for event in events] == [
        ("full", 30),
        ("saturation", -30),
        ("full", 1995),
    ]
    assert events[0].message == "VRAM is full; ns/leaker uses 20.0 GiB"


def test_a_pod_alone_on_its_gpu_may_saturate_it():
    assert observed(moment(START, view("a", START, {"train": 20}, saturated_seconds=500))) == []


def test_an_alert_is_listed_once_although_prometheus_was_away():
    alerts = (build_alert("GputopGpuHot", {"node": "a", "gpu": "0", "uuid": "GPU-a"}),)
    moments = (
        moment(START + n, view("a", START + n, BOTH), alerts=each)
        for n, each in enumerate((alerts, None, alerts))
    )
    assert [(event.subject, event.at, len(event.pods)) for event in observed(*moments)] == [
        ("a GPU 0", START, 2)
    ]


def test_a_cordon_has_its_user_if_an_event_tells_and_is_still_listed_if_none_does():
    seen = observed(*(moment(START + n, view("a", START + n, BOTH, cordoned=n == 20)) for n in (0, 20, 400)))
    own = action_event(START + 2, "Cordoned", "a", "a", "Cordoned (by the way), by system:admin")
    assert [(event.name, event.by) for event in merge_events([*seen, own, own])] == [
        ("Cordoned", "system:admin"),
        ("Uncordoned", None),
    ]


def test_two_cordons_of_one_node_stay_two():
    events = [schedulable_event(START + n, "a", schedulable=False) for n in (0, 300)]
    assert merge_events(events) == events


def test_a_crash_loop_is_one_entry_that_is_in_every_period_that_it_reaches_into():
    kills = [kill(START + 300 * n) for n in range(5)]
    [first, other, again] = merge_events([*kills, *kills, kill(START + 5, "other"), kill(START + 5000)])
    assert (first.at, first.repeated_until, other.repeated_until, again.at) == (
        START,
        START + 1200,
        None,
        START + 5000,
    )
    assert merge_events([first, kills[2]]) == [first]
    assert select_events([first], START + 1000, START + 1100) == [first]
    assert select_events([first], START, START + 1100, "b") == []


def test_a_repeated_xid_is_listed_again_if_other_pods_were_there():
    def xid(seconds, *pods):
        [event] = xid_events(
            view("a", START, {}, xids=(Xid(code=13, last_seen=START + seconds, pods=pods),)), START
        )
        return event

    merged = merge_events([xid(0, "ns/a"), xid(100, "ns/a"), xid(200, "ns/b")])
    assert [(event.pods, event.repeated_until) for event in merged] == [
        (("ns/a",), START + 100),
        (("ns/b",), None),
    ]


def test_a_cordon_soon_after_an_uncordon_is_listed():
    states = {0: False, 5: True, 35: False, 65: True}
    seen = observed(*(moment(START + n, view("a", START + n, BOTH, cordoned=on)) for n, on in states.items()))
    assert [event.name for event in merge_events(seen)] == ["Cordoned", "Uncordoned", "Cordoned"]


def test_an_xids_alert_names_the_pods_of_the_xid():
    xid = FleetEvent(
        at=START, kind="xid", subject="a", message="", card="GPU-a", pods=("ns/crashed",), pods_complete=True
    )
    alert = replace(xid, at=START + 20, kind="alert", name="GputopXidApplication", pods=("ns/innocent",))
    assert [event.pods for event in merge_events([alert, xid])] == [("ns/crashed",)] * 2


def test_a_reading_from_after_a_drain_does_not_say_that_the_node_was_empty():
    drained = action_event(START, "Drained", "a", "a", "Drained of 3 pods, by ann")
    [event] = observed(moment(START + 30, view("a", START + 30, {}), events=(drained,)))
    assert pods_phrase(event) == "unknown"


def test_a_namespace_has_the_events_of_the_nodes_that_may_have_had_its_pods():
    unknown = action_event(START, "Cordoned", "a", "a", "Cordoned")
    known = replace(unknown, pods=("ml/train",), pods_complete=True)
    assert [concerns_namespace(each, "vdi") for each in (unknown, known)] == [True, False]
    assert concerns_namespace(known, "ml")
