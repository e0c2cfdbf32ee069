"""A drain beside other people's drains and uncordons."""

import asyncio
import threading

import pytest

from gputop.actions.drain import Drain
from gputop.plan.drain import DrainOptions
from tests.actions.rig import act, add_budget, add_nodes, cordoned, uids
from tests.lab.gateway import is_real_eviction, patches, refuse
from tests.lab.processes import eventually

OWNED = {"owner": ("ReplicaSet", "web")}


@pytest.fixture(autouse=True)
def _nodes(cluster):
    add_nodes(cluster, "a", "b")


def before(change):
    """A fault that changes the cluster, and then lets the request through."""

    def fault(request, forward):
        change()
        return forward()

    return fault


def open_node(cluster, name):
    cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": None}})


async def test_an_undo_does_not_open_a_node_that_another_run_is_draining(cluster, gateway):
    cluster.add_pod("p", "a", hold=True, **OWNED)
    second_has_begun = threading.Event()

    def refuse_later(request, forward):
        second_has_begun.wait(60)
        return refuse(request, forward)

    gateway.inject(refuse_later, when=patches("b"))
    first = asyncio.create_task(act(gateway, Drain, DrainOptions(), ["a", "b"]))
    await eventually(lambda: gateway.injected)
    second = asyncio.create_task(act(cluster, Drain, DrainOptions(), ["a"]))
    await eventually(lambda: not uids(cluster))
    second_has_begun.set()
    undone = await first
    cluster.annotate_pod("p", {"lab/hold": None})
    assert (undone.result.code, (await second).result.code, cordoned(cluster, "a")) == (1, 0, True)
    assert "stays cordoned: another drain is using it" in [step.text for step in undone.steps]


@pytest.mark.parametrize("cordon_again", [False, True])
async def test_a_node_that_got_a_pod_meanwhile_is_not_called_drained(cluster, gateway, cordon_again):
    cluster.add_pod("p", "a", **OWNED)

    def let_a_pod_in():
        open_node(cluster, "a")
        cluster.add_pod("late", "a", **OWNED)
        if cordon_again:
            cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})

    gateway.inject(before(let_a_pod_in), when=is_real_eviction)
    outcome = await act(gateway, Drain, DrainOptions(), ["a"])
    assert (outcome.result.code, cluster.pod("late")["status"]["phase"]) == (1, "Running")
    assert "drained" not in [step.text for step in outcome.steps]
    assert any("Still cordoned: a" in line for line in outcome.result.lines) == cordon_again


async def test_an_earlier_node_is_checked_again_after_the_last(cluster, gateway):
    cluster.add_pod("p", "b", **OWNED)
    gateway.inject(before(lambda: open_node(cluster, "a")), when=is_real_eviction)
    outcome = await act(gateway, Drain, DrainOptions(), ["a", "b"])
    assert (outcome.result.code, outcome.steps[-1].subject) == (1, "node/a")
    assert outcome.steps[-1].text == "not drained: it was uncordoned meanwhile"


async def test_an_uncordon_ends_a_drain_that_is_waiting(cluster, gateway):
    cluster.add_pod("p", "a", labels={"app": "p"})
    add_budget(cluster, "p", {"app": "p"}, allowed=0, minAvailable=1)
    gateway.inject(before(lambda: open_node(cluster, "a")), when=is_real_eviction)
    outcome = await act(gateway, Drain, DrainOptions(force=True, timeout=30), ["a"])
    assert outcome.steps[-1].text == "not drained: it was uncordoned meanwhile"
    assert (outcome.result.code, len(uids(cluster))) == (1, 1)


async def test_an_undo_does_not_open_a_node_whose_upgrade_has_begun(cluster, gateway):
    upgrading = {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "pod-deletion-required"}}}

    def begin_upgrade_and_refuse(request, forward):
        cluster.request("PATCH", "/api/v1/nodes/a", upgrading)
        return refuse(request, forward)

    gateway.inject(begin_upgrade_and_refuse, when=patches("b"))
    outcome = await act(gateway, Drain, DrainOptions(), ["a", "b"])
    assert (outcome.result.code, cordoned(cluster, "a")) == (1, True)
