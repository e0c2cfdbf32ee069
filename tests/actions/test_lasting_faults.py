"""Faults that last, or that come together with a stop, a busy pod or a second fault."""

import asyncio
import threading

import pytest

from gputop.actions.drain import Drain
from gputop.actions.enforce import Enforce
from gputop.actions.evict import Evict, EvictOptions
from gputop.actions.rebalance import Rebalance
from gputop.plan.drain import DrainOptions
from gputop.plan.enforce import EnforceOptions
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.util.units import MIB
from tests.actions.rig import (
    LEASE,
    QUICK,
    act,
    add_budget,
    add_nodes,
    cards_of,
    connected,
    cordoned,
    fill,
    uids,
)
from tests.lab.gateway import hang, is_real_eviction, reads_pod, refuse, unavailable
from tests.lab.processes import eventually

OWNED = {"owner": ("ReplicaSet", "web")}
PATIENT = {"timeouts": QUICK._replace(stop=600, read_back=600, outage=600)}


def throttle_for_long(request, forward):
    return 429, {"Retry-After": "50"}, b"Too many requests"


@pytest.fixture
def one_pod(cluster):
    add_nodes(cluster, "a", "b")
    cluster.add_pod("p", "a", labels={"app": "p"}, **OWNED)


@pytest.mark.parametrize("fault", [throttle_for_long, unavailable])
async def test_no_eviction_is_repeated_after_a_stop(cluster, gateway, one_pod, fault):
    def stop_and_fail(request, forward):
        loop.call_soon_threadsafe(running.cancel)
        stopped.wait(60)
        return fault(request, forward)

    loop, stopped = asyncio.get_running_loop(), threading.Event()
    gateway.inject(stop_and_fail, when=is_real_eviction)
    running = asyncio.create_task(act(gateway, Evict, EvictOptions(), ["p"], how=PATIENT))
    await eventually(running.cancelling)
    stopped.set()
    assert (await running).result == (130, ("Cancelled.", "Not removed: default/p."))
    assert len(uids(cluster)) == 1


async def test_a_pod_that_gets_busy_while_its_eviction_is_throttled_stays(cluster, gateway):
    add_nodes(cluster, "a", "b")
    fill(cluster, {"a": [1]})
    before, steps = uids(cluster), []
    gateway.inject(throttle_for_long, when=is_real_eviction)
    with cards_of(cluster) as cards:
        cards.uses = {"a-0": {"quiet_seconds": 900}}
        async with connected(gateway, **cards.exporters) as monitor:
            drain = Drain(monitor, DrainOptions(wait_idle=True), ["a"], **PATIENT)
            await drain.plan()
            running = asyncio.create_task(drain.execute(steps.append))
            await eventually(lambda: gateway.injected)
            cards.uses = {"a-0": {"streaming": True}}
            await eventually(lambda: "it is in use" in str(steps) or running.done())
            running.cancel()
            await running
    assert uids(cluster) == before


async def test_the_403_of_a_restarted_api_server_does_not_fail_a_wait(cluster, gateway, one_pod):
    gateway.inject(unavailable, when=reads_pod, times=3)
    gateway.inject(refuse, when=reads_pod, times=2)
    assert (await act(gateway, Drain, DrainOptions(), ["a"])).result.code == 0


async def test_an_eviction_that_may_still_be_applied_uses_up_the_owners_hour(cluster, gateway):
    add_nodes(cluster, "a")
    fill(cluster, {"a": [15000]})

    def time_out_and_use_the_budget(request, forward):
        add_budget(cluster, "b", {"app": "a-0"}, allowed=0, minAvailable=1)
        return 504, {}, b"Timeout"

    gateway.inject(time_out_and_use_the_budget, when=is_real_eviction)
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61}
        cards.uses = {"a-0": {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}}
        outcome = await act(gateway, Enforce, EnforceOptions(), **cards.exporters)
    assert (outcome.result.code, "blocked by a PDB" in outcome.steps[-1].text) == (1, True)
    assert "Deployment/a-0" in str(cluster.request("GET", LEASE)["metadata"]["annotations"])


async def test_throttled_events_do_not_fail_a_drain(cluster, gateway, one_pod, monkeypatch):
    monkeypatch.setattr("gputop.actions.context.EVENT_SECONDS", 0.1)
    gateway.inject(throttle_for_long, when=lambda request: request.path.endswith("/events"), times=None)
    outcome = await act(gateway, Drain, DrainOptions(timeout=30), ["a"])
    assert (outcome.result.code, cluster.pods()) == (0, [])


async def test_an_uncordon_ends_a_drain_that_cannot_watch_nodes(cluster, one_pod):
    add_budget(cluster, "p", {"app": "p"}, allowed=0, minAvailable=1)
    cluster.grant("ann", "get patch", "nodes")
    cluster.grant("ann", "get list watch create", "pods pods/eviction")

    async def uncordon(method, path, body):
        if path.endswith("/eviction"):
            cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": None}})

    outcome = await act(cluster, Drain, DrainOptions(timeout=40), ["a"], user="ann", before_write=uncordon)
    assert (outcome.steps[-1].text, cordoned(cluster, "a")) == (
        "not drained: it was uncordoned meanwhile",
        False,
    )


async def test_a_taint_that_may_still_arrive_is_not_called_gone(cluster, gateway):
    add_nodes(cluster, "hot", "a")
    fill(cluster, {"hot": [1] * 3}, together=True)
    gateway.inject(hang, when=lambda request: request.method == "PATCH")
    options, how = RebalanceOptions(by="slices", max_pressure=0.3), {"timeouts": QUICK._replace(stop=2)}
    running = asyncio.create_task(act(gateway, Rebalance, options, how=how))
    await eventually(lambda: gateway.injected)
    running.cancel()
    assert any(line.startswith("Steering taints may be left on hot") for line in (await running).result.lines)


async def test_a_pod_that_no_longer_matches_the_selector_is_not_called_gone(cluster, one_pod):
    async with connected(cluster) as monitor:
        drain = Drain(monitor, DrainOptions(pod_selector="app=p"), ["a"], timeouts=QUICK)
        await drain.plan()
        cluster.kubectl("label", "pod", "p", "app-")
        await drain.execute(print)
    assert [step.reason for step in drain.result.of("evict")] == ["no_longer_needed"]
