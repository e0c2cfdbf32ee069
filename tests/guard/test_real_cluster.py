"""The guard against the real API server, scheduler and controllers."""

import asyncio
import json

import pytest

from gputop.model.k8s.scheduling import GUARD_TAINT
from gputop.util.errors import GputopError
from gputop.util.units import MIB
from tests.actions.rig import (
    LEASE,
    add_budget,
    add_nodes,
    cards_of,
    events,
    fill,
    is_eviction,
    our_taints,
    ready_on,
    set_taints,
    uids,
)
from tests.guard.rig import GUARD_LEASE, LOST, NodeCards, cordoned_nodes, guarding, warnings
from tests.lab.exporter import run
from tests.lab.in_process import run_here
from tests.lab.processes import eventually


@pytest.fixture(autouse=True)
def _quick_readings(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.5s")


async def command(cluster, *words, user=None):
    kubeconfig = cluster.kubeconfig_for(user) if user else cluster.kubeconfig
    return await asyncio.to_thread(run, "gputop", f"--kubeconfig={kubeconfig}", *words)


async def test_it_reports_without_a_write_and_then_acts_steers_the_scheduler_and_cleans_up(cluster):
    add_nodes(cluster, "full", "roomy")
    fill(cluster, {"full": [7000, 7000], "roomy": [1000, 1000, 1000]})
    theirs = {"key": "theirs", "effect": "PreferNoSchedule"}
    for name in ("full", "roomy"):
        set_taints(cluster, name, [theirs])
    writes = []

    async def note(method, path, body):
        writes.append(path)

    with cards_of(cluster) as cards:
        size = {"placement": {"session_vram": "2Gi"}}
        async with guarding(cluster, cards, "", size, before_write=note) as running:
            await running.decides(action="taint", outcome="would", subject="node/full")
        assert writes == []

        async with guarding(cluster, cards, "placement", size) as running:
            await running.decides(action="taint", outcome="done", subject="node/full")
            new = await asyncio.to_thread(cluster.add_deployment, "new", 2)
            assert {pod["spec"]["nodeName"] for pod in new} == {"roomy"}
    assert cluster.node("full")["spec"]["taints"] == [theirs]
    assert {("Tainted", "full"), ("Untainted", "full")} <= {*events(cluster)}
    assert not cluster.request("GET", GUARD_LEASE)["spec"]["holderIdentity"]


async def test_the_breaker_and_the_caps_hold_across_two_replicas_and_a_restart(cluster):
    add_nodes(cluster, "a", "b", "c")
    fill(cluster, {"a": [1, 1, 1]})
    caps, before = {"evictions_per_hour": {"node": 2}}, uids(cluster)
    with cards_of(cluster, NodeCards) as cards:
        cards.by_node = {"a": LOST}
        async with guarding(cluster, cards, "faults", caps) as first:
            await first.decides(action="evict", reason="cap")
            async with guarding(cluster, cards, "faults", caps) as second:
                await eventually(lambda: any("Standing by" in text for text in second.said))
                assert second.decisions == []
                first.task.cancel()
                await second.decides(action="evict", reason="cap")
                cards.by_node = dict.fromkeys("abc", LOST)
                await second.decides(2, action="cordon", reason="breaker")
        assert [reason for reason, _ in warnings(cluster)] == ["GuardBreakerOpen"]

        cards.by_node = {"a": LOST}
        async with guarding(cluster, cards, "faults") as third:
            await third.decides(action="evict", reason="breaker")
            assert (len(before - uids(cluster)), cordoned_nodes(cluster)) == (2, {"a"})
            status = json.loads((await command(cluster, "guard", "--status", "-o", "json")).stdout)
            assert ("failed at" in status["breaker"], status["evictions_last_hour"]) == (True, 2)
            assert "is closed" in (await command(cluster, "guard", "--reset")).stdout
            await third.decides(action="evict", outcome="done")
            cards.by_node = {}
            await third.decides(action="uncordon", outcome="done")
    assert (before & uids(cluster), cordoned_nodes(cluster)) == (set(), set())


async def test_people_overrule_it_by_an_uncordon_a_drain_or_a_pause(cluster):
    add_nodes(cluster, "a", "b", "c", "d")
    with cards_of(cluster, NodeCards) as cards:
        cards.by_node = dict.fromkeys("abd", LOST)
        async with guarding(
            cluster, cards, "faults", {"faults": {"max_cordoned": 1, "recovered_after": "1ms"}}
        ) as running:
            await running.decides(3, action="cordon", outcome="done")
            await asyncio.to_thread(cluster.kubectl, "uncordon", "a")
            await running.decides(subject="node/a", reason="overruled")
            for action, name in (("drain", "b"), ("cordon", "d")):
                assert (await command(cluster, action, name, "--yes")).returncode == 0
                await running.decides(subject=f"node/{name}", reason="already_cordoned")

            pause = {"metadata": {"annotations": {"gputop.io/guard-paused": "by ann"}}}
            cluster.request("PATCH", GUARD_LEASE, pause)
            cards.by_node = {"a": LOST, "c": LOST}
            await running.decides(subject="node/c", reason="paused")
            assert cordoned_nodes(cluster) == {"b", "d"}
            await command(cluster, "guard", "--resume")
            await running.decides(subject="node/c", outcome="done")
    assert cordoned_nodes(cluster) == {"b", "c", "d"}


async def test_a_guard_that_has_lost_its_lease_evicts_nobody(cluster):
    add_nodes(cluster, "a")
    fill(cluster, {"a": [1]})
    before, evictions = uids(cluster), []

    async def take_over(method, path, body):
        evictions.extend([path] * is_eviction(path, body))
        if path == "/api/v1/nodes/a":  # Just before its cordon.
            usurper = {"holderIdentity": "other", "leaseDurationSeconds": 3600}
            cluster.request("PATCH", GUARD_LEASE, {"spec": usurper})

    with cards_of(cluster) as cards:
        cards.facts = LOST
        async with guarding(cluster, cards, "faults", before_write=take_over) as running:
            await eventually(lambda: "Standing by: other leads." in running.said)
    assert (evictions, uids(cluster)) == ([], before)


async def test_a_stop_during_the_last_read_of_a_run_still_stops_it(api_server, monkeypatch):
    api_server.add_node("a")

    async def stop_now(context):
        running.task.cancel()
        await asyncio.sleep(0.2)

    monkeypatch.setattr("gputop.actions.executor.read_back_open_steps", stop_now)
    with cards_of(api_server) as cards:
        cards.facts = LOST
        async with guarding(api_server, cards, "faults") as running:
            await eventually(running.task.done)
    assert not api_server.request("GET", GUARD_LEASE)["spec"]["holderIdentity"]


async def test_a_disruption_budget_holds_a_pod_on_a_lost_gpu_and_the_policy_counts_as_stuck(cluster):
    add_nodes(cluster, "a")
    fill(cluster, {"a": [1, 1]})
    add_budget(cluster, "keep", {"app": "a-0"}, allowed=0, minAvailable=1)
    with cards_of(cluster) as cards:
        cards.facts = LOST
        async with guarding(cluster, cards, "faults") as running:
            (held,) = await running.decides(action="evict", outcome="held")
            await running.decides(action="evict", outcome="done")
            await eventually(lambda: running.guard.status.policies[1].stuck_since)
    assert "PDB keep" in held.message
    assert [name[:3] for reason, name in events(cluster) if reason == "Evicted"] == ["a-1"]


async def test_a_hog_is_evicted_then_suspended_and_its_neighbours_owner_learns_why_it_was_slow(cluster):
    add_nodes(cluster, "n")
    cluster.add_deployment("hog", namespace="rival", annotations={"lab/mib": "14000"})
    (mine,) = cluster.add_deployment("mine", namespace="team", annotations={"lab/mib": "1000"})
    cluster.grant("ann", "get list watch", "pods events", namespace="team")
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61, "saturated_seconds": 61}
        budget = {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}
        cards.uses = {"hog": budget | {"utilization_ratio": 0.9}, "mine": {"utilization_ratio": 0.1}}
        async with guarding(
            cluster, cards, "budgets", {"budgets": {"suspend_repeat_offenders": True}}
        ) as running:
            await running.decides(action="evict", outcome="done")
            await running.decides(reason="slowed_by_neighbour", outcome="done")
            lease = cluster.request("GET", LEASE)
            assert not lease["spec"]["holderIdentity"]
            # As if the minute were over in which the GPU is measured again.
            notes = {
                key: text.replace("GPU-n", "GPU-x") for key, text in lease["metadata"]["annotations"].items()
            }
            cluster.request("PATCH", LEASE, {"metadata": {"annotations": notes}})
            await running.decides(action="suspend", subject="rival/deployment/hog", outcome="done")
    assert cluster.request("GET", "/apis/apps/v1/namespaces/rival/deployments/hog")["spec"]["replicas"] == 0

    name = mine["metadata"]["name"]
    why = (await command(cluster, "why", name, "-n", "team", user="ann")).stdout
    assert "and the guard found that other pods" in why.replace("\n", " ")
    described = cluster.kubectl("describe", "pod", name, "-n", "team")
    for text in (why, described):
        assert "90%" in text
        assert "hog" not in text
        assert "rival" not in text


async def test_a_neighbour_moves_off_a_saturated_gpu_and_the_stream_stays(cluster):
    add_nodes(cluster, "hot", "cool")
    fill(cluster, {"hot": [1000, 1000]})
    with cards_of(cluster, NodeCards) as cards:
        cards.uses = {
            "hot-0": {"utilization_ratio": 0.6, "streaming": True},
            "hot-1": {"utilization_ratio": 0.4},
        }
        cards.by_node = {"hot": {"utilization_ratio": 1, "saturated_seconds": 600}}
        async with guarding(cluster, cards, "pressure") as running:
            await running.decides(action="move", outcome="done", reason="compute")
    assert [pod["metadata"]["labels"]["app"] for pod in ready_on(cluster, "cool")] == ["hot-1"]
    assert (our_taints(cluster), cluster.request("GET", LEASE)["spec"].get("holderIdentity", "")) == ([], "")


async def test_a_namespace_that_opted_in_has_its_idle_workloads_warned_and_suspended_within_their_budgets(
    cluster,
):
    add_nodes(cluster, "n")
    fill(cluster, {"n": [1, 1]})
    cluster.add_deployment("other", namespace="team", annotations={"lab/mib": "1"})
    add_budget(cluster, "keep", {"app": "n-1"}, allowed=0, minAvailable=1)
    marks = {"gputop.io/reclaim-idle-after": "2h", "gputop.io/reclaim-idle-when": "always"}
    cluster.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"annotations": marks}})
    try:
        with cards_of(cluster) as cards:
            cards.uses = {app: {"quiet_seconds": 8000} for app in ("n-0", "n-1", "other")}
            async with guarding(cluster, cards, "idle") as running:
                await running.decides(action="suspend", outcome="done")
    finally:
        cluster.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"annotations": None}})
    assert [(each.action, each.subject[:18]) for each in running.has(outcome="done")][1:] == [
        ("suspend", "default/deployment")
    ]
    assert [(reason, name[:3]) for reason, name in warnings(cluster)] == [("IdleReclaimPending", "n-0")]
    assert "PDB keep" in running.has(reason="not_reclaimable")[0].message
    assert events(cluster) == [("Suspended", "n-0")]


async def test_it_names_the_permissions_that_it_lacks_before_it_starts(api_server):
    api_server.add_node("n")
    api_server.grant("ann", "list watch", "nodes pods")
    with cards_of(api_server) as cards, pytest.raises(GputopError, match="'patch' on 'nodes'") as error:
        async with guarding(api_server, cards, "placement", user="ann") as running:
            await running.task
    assert "eviction" not in str(error.value)


def test_a_cleanup_removes_a_killed_guards_taint_only_once_it_has_expired(api_server):
    for name, expiry in (("dead", 1000), ("live", 9_999_999_999)):
        api_server.add_node(
            name, taints=[{"key": GUARD_TAINT, "value": f"vram.{expiry}", "effect": "NoSchedule"}]
        )
    done = run_here("gputop", f"--kubeconfig={api_server.kubeconfig}", "rebalance", "--cleanup", "--yes")
    assert (done.returncode, [taint["value"] for taint in our_taints(api_server)]) == (0, ["vram.9999999999"])
