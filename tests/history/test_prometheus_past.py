"""The past in a store that was filled by exporters of the first release, and that has no staleness markers.

Node a is scraped every 30 s for an hour, except from minute 40 to 50. Pod old runs until minute 20, and pod
new from minute 25. There is an XID at minute 10, the GPU is full for one scrape at minute 15, and kubectl
cordons the node at minute 30.
"""

import json
import shlex
import time
from contextlib import suppress

import pytest

from gputop.util.errors import GputopError
from gputop.util.units import GIB
from tests.advice.objects import answer, invoke
from tests.feeds.test_metric_stores import loaded_prometheus
from tests.lab.mock import serve
from tests.lab.prometheus import VictoriaMetrics
from tests.lab.store_fronts import aligning, forward, strict
from tests.lab.tools import skip_if_quick

ZERO = int(time.time()) // 3600 * 3600 - 3 * 3600 + 7


def minute(number):
    return ZERO + round(60 * number)


def samples(now):
    node = 'node="a",instance="a"'
    gpu = f'{node},gpu="0",uuid="GPU-a"'
    pods = {"desk": 2} | ({"old": 20 if now == 15 else 5} if now < 20 else {"new": 3} if now >= 25 else {})
    yield "node_exporter_info", node, 1
    yield "gpu_info", f'{gpu},model="NVIDIA A10",sharing="time-slicing"', 1
    yield "gpu_up", gpu, 1
    yield "gpu_memory_total_bytes", gpu, 23 * GIB
    yield "gpu_memory_used_bytes", gpu, sum(pods.values()) * GIB
    yield "gpu_nearly_full_seconds", gpu, 4 * (now == 15)
    for name, gib in pods.items():
        yield "pod_gpu_slices", f'{gpu},namespace="ns",pod="{name}"', 1
        yield "pod_gpu_memory_used_bytes", f'{gpu},namespace="ns",pod="{name}"', gib * GIB
    if now > 10:
        yield "gpu_xid_last_timestamp_seconds", f'{gpu},xid="79",class="hardware"', minute(10) + 3
    yield "node_info", 'node="a",model="NVIDIA A10",sharing="time-slicing"', 1
    yield "node_ready", 'node="a"', 1
    yield "node_unschedulable", 'node="a"', int(now >= 30)
    for part, count in (("capacity", 4), ("allocatable", 4), ("requested", len(pods))):
        yield f"node_slices_{part}", 'node="a",resource="nvidia.com/gpu"', count
    if 21 <= now < 25:
        yield "pod_waiting_seconds", 'namespace="ns",pod="new"', 60 * (now - 20)


def rows():
    by_name = {}
    for now in (half / 2 for half in range(121) if not 80 < half < 100):
        for name, labels, value in samples(now):
            by_name.setdefault(name, []).append(f"gputop_{name}{{{labels}}} {value} {minute(now)}\n")
    return [row for each in by_name.values() for row in each]


@pytest.fixture(scope="module", params=["Prometheus", "behind a front end", "VictoriaMetrics"])
def store(request, tmp_path_factory):
    skip_if_quick("a metric store")
    folder = tmp_path_factory.mktemp("past")
    if request.param == "VictoriaMetrics":
        with VictoriaMetrics(folder) as server:
            server.load("".join(rows()))
            yield "--prometheus", server.url
    else:
        with loaded_prometheus(folder, rows()) as server, serve(strict(aligning(forward(server)))) as front:
            yield "--prometheus", (server if request.param == "Prometheus" else front).url


def node_at(store, number):
    status = answer("status", *store, "--at", minute(number))
    return status, status["nodes"][0]


def test_a_moment_has_its_own_pods_and_what_an_older_exporter_did_not_tell_is_unknown(store):
    _, early = node_at(store, 15.2)
    assert {pod["name"]: pod["memory_used_bytes"] / GIB for pod in early["gpus"][0]["pods"]} == {
        "desk": 2,
        "old": 20,
    }
    assert (early["schedulable"], early["slices"]["free"], early["inventory"]["cards"]) == (True, 2, None)
    assert [pod["restarts"] for pod in early["pods"]] == [None, None]
    status, between = node_at(store, 23)
    assert [pod["name"] for pod in between["pods"]] == ["desk"]
    assert [(pod["name"], pod["waiting_seconds"]) for pod in status["pending"]] == [("new", 180)]
    status, late = node_at(store, 26)
    assert (status["pending"], [pod["name"] for pod in late["pods"]]) == ([], ["desk", "new"])
    assert "On it then: unknown" in invoke("status", *store, "--at", minute(35)).stdout


def test_a_gap_is_stale_or_empty_and_never_the_moment_before_it(store):
    with pytest.raises(GputopError, match="has no gputop_ or DCGM_ series for"):
        node_at(store, 48)
    with suppress(GputopError):  # VictoriaMetrics looks back less far.
        _, stale = node_at(store, 44)
        assert (stale["stale"], stale["gpus"], stale["schedulable"]) == (True, [], None)


def test_a_short_outage_is_stale_once_two_scrapes_are_missed(store):
    assert not node_at(store, 40.9)[1]["stale"]
    with suppress(GputopError):  # VictoriaMetrics looks back less far.
        _, stale = node_at(store, 41.5)
        assert (stale["stale"], stale["schedulable"]) == (True, None)
    incident = answer("incident", "a", *store, "--at", minute(40), "--before", "3m", "--after", "3m")
    drawn = [at for at, total in zip(incident["times"], incident["charts"][0]["total"], strict=True) if total]
    assert minute(40) <= max(drawn) <= minute(41.25)


def test_a_node_that_went_during_the_period_is_known_and_a_mistyped_one_is_not(store):
    period = "--since", minute(55), "--at", minute(80)
    assert answer("events", "a", *store, *period)["events"] == []
    with pytest.raises(GputopError, match="There is no node 'b'"):
        answer("events", "b", *store, *period)


def test_events_have_the_pods_of_their_own_time_however_long_the_period(store):
    for since in ("1h", "30d"):
        listed = answer("events", *store, "--at", minute(60), "--since", since)
        assert [(each["kind"], each["at"] - ZERO, each["pods"]) for each in listed["events"]] == [
            ("xid", 603, ["ns/desk", "ns/old"]),
            ("full", 896, ["ns/desk", "ns/old"]),
            ("action", 1800, ["ns/desk", "ns/new"]),
        ]


def test_the_incident_names_the_gap_and_a_gone_pod_is_found(store):
    incident = answer("incident", "a", *store, "--at", minute(30))
    assert [grower["pod"] for grower in incident["grew"]] == ["ns/old", "ns/new"]
    assert [gap[-9:] for gap in incident["gaps"] if gap.startswith("No data")] == ["(10 min)."]
    assert {
        value
        for at, value in zip(incident["times"], incident["charts"][0]["pods"]["ns/old"], strict=True)
        if at > minute(22)
    } == {None}
    with pytest.raises(GputopError, match="was gone by then") as gone:
        invoke("why", "old", *store, "--at", minute(35))
    assert "ns/old runs on a" in invoke(*shlex.split(str(gone.value).split("`")[1])[1:]).stdout


def test_a_url_may_be_about_another_cluster_so_the_kubeconfigs_is_not_asked(store, tmp_path):
    with serve(lambda _: {"items": []}) as cluster:
        kubeconfig = {
            "current-context": "staging",
            "contexts": [{"name": "staging", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": cluster.url}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        flags = *store, "--at", minute(30), "--kubeconfig", tmp_path / "config"
        assert answer("incident", "a", *flags)["context"] == ""
        assert answer("events", *flags)["events"]
    assert cluster.requests == []
