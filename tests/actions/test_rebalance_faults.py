"""However a rebalance ends, no pod is lost, no PDB is violated, and after the sweep no taint is left."""

import asyncio
import signal
import subprocess
import sys
import time

import pytest

from gputop.actions.cleanup import Cleanup
from gputop.actions.rebalance import Rebalance
from gputop.kube.errors import ApiError
from gputop.model.k8s.scheduling import STEERING_TAINT
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.util.errors import GputopError
from tests.actions.rig import (
    LEASE,
    QUICK,
    THEIR_TAINT,
    act,
    add_budget,
    add_nodes,
    command,
    events,
    fill,
    is_eviction,
    our_taints,
    ready_on,
    set_taints,
    uids,
)
from tests.lab.controlplane import is_ready
from tests.lab.processes import wait_for

ONE_MOVE = RebalanceOptions(by="slices", max_pressure=0.3)

KILLED_AT = """
import asyncio, os, signal, sys
from gputop.actions.base import Timeouts
from gputop.actions.rebalance import Rebalance
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.plan.rebalance.options import RebalanceOptions
from tests.actions.rig import intercept

async def main(kubeconfig, left):
    async def count(method, path, body):
        nonlocal left
        if not ("/leases" in path and body["spec"]["holderIdentity"]) and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    async with build_monitor(Options(kubeconfig=kubeconfig)) as monitor:
        intercept(monitor.api, count)
        options = RebalanceOptions(by="slices", max_pressure=0.3)
        action = Rebalance(monitor, options, timeouts=Timeouts(0.05, lease=1))
        await action.plan()
        sys.exit((await action.execute(print)).code)

asyncio.run(main(sys.argv[1], int(sys.argv[2])))
"""


@pytest.fixture
def crowded(cluster):
    add_nodes(cluster, "hot", cpu=64)
    add_nodes(cluster, "a", "b", cpu=8)
    fill(cluster, {"hot": [1] * 3}, together=True, cpu="1")
    add_budget(cluster, "app", {"app": "app"}, allowed=1, minAvailable=2)
    return cluster


def assert_whole(cluster):
    wait_for(lambda: sum(map(is_ready, cluster.pods("app=app"))) == 3)
    assert our_taints(cluster) == []


def once(when, do):
    """A `before_write` that acts on the first write that `when(path, body)` picks."""
    done = []

    async def before_write(method, path, body):
        if not done and when(path, body):
            done.append(True)
            if asyncio.iscoroutine(work := do()):
                await work

    return before_write


def tainting(path, body):
    return "/nodes/" in path and STEERING_TAINT in str(body)


@pytest.mark.long
async def test_kill_9_before_each_write(crowded, pytestconfig):
    left_taints, step = 0, 0
    while True:
        before = uids(crowded)
        arguments = [sys.executable, "-c", KILLED_AT, str(crowded.kubeconfig), str(step)]
        run = subprocess.run(arguments, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert run.returncode in (0, -signal.SIGKILL), run.stderr
        assert len(before - uids(crowded)) <= 1
        left_taints += bool(our_taints(crowded))
        await act(crowded, Cleanup)
        assert_whole(crowded)
        if run.returncode == 0:
            break
        step += 1
        for pod in (*ready_on(crowded, "a"), *ready_on(crowded, "b")):
            for node in "ab":
                set_taints(crowded, node, [{"key": "closed", "effect": "NoSchedule"}])
            crowded.request("DELETE", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}")
            wait_for(lambda: len(ready_on(crowded, "hot")) == 3)
            for node in "ab":
                set_taints(crowded, node, None)
        add_budget(crowded, "app", {"app": "app"}, allowed=1, minAvailable=2)
    # The dry run, two taints, the eviction, an Event for each, two removals, and the release of the Lease.
    assert step == 9
    assert left_taints >= 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_takes_the_taints_off_and_says_what_is_left(cluster, number):
    add_nodes(cluster, "hot", "a", "b")
    fill(cluster, {"hot": [1] * 3}, kind="statefulset", together=True, hold=True)
    words = command(cluster, "rebalance", "--by=slices", "--max-pressure=0.3", "--yes")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        wait_for(lambda: len(uids(cluster)) == 2)
        assert len(our_taints(cluster)) == 2
        run.send_signal(number)
        _, said = run.communicate(timeout=60)
    assert run.returncode == 130
    assert "Evicted and left to its controller: default/app-0" in said
    assert cluster.request("GET", LEASE)["spec"]["holderIdentity"] == ""
    cluster.annotate_pod("app-0", {"lab/hold": None})
    assert_whole(cluster)


async def test_cancelling_while_the_taints_go_on_evicts_nothing(crowded):
    before, running = uids(crowded), []
    running.append(
        asyncio.create_task(
            act(crowded, Rebalance, ONE_MOVE, before_write=once(tainting, lambda: running[0].cancel()))
        )
    )
    assert (await running[0]).result.code == 130
    assert uids(crowded) == before
    assert_whole(crowded)


async def test_a_destination_that_fills_up_is_a_miss_and_the_last_move(crowded):
    before = uids(crowded)
    hook = once(is_eviction, lambda: crowded.add_pod("squatter", "a", gpus=8))
    outcome = await act(
        crowded, Rebalance, RebalanceOptions(by="slices", max_pressure=0.2), before_write=hook
    )
    assert (outcome.result.code, len(outcome.preview.tables[0].rows)) == (1, 2)
    assert "was meant for a, but its replacement was scheduled on" in outcome.result.lines[0]
    assert len(before - uids(crowded)) == 1
    assert_whole(crowded)


async def test_a_429_stops_the_run(crowded):
    before = uids(crowded)
    hook = once(is_eviction, lambda: add_budget(crowded, "app", {"app": "app"}, allowed=0, minAvailable=3))
    outcome = await act(crowded, Rebalance, ONE_MOVE, before_write=hook)
    assert (outcome.result.code, uids(crowded)) == (1, before)
    assert "blocked by a PDB" in outcome.result.lines[0]
    assert_whole(crowded)


async def test_a_second_rebalancer_is_turned_away_and_leaves_the_firsts_taints(crowded):
    before, seen = uids(crowded), []

    async def rivals():
        seen.extend(
            [await act(crowded, Rebalance, ONE_MOVE), await act(crowded, Cleanup), our_taints(crowded)]
        )

    first = await act(crowded, Rebalance, ONE_MOVE, before_write=once(is_eviction, rivals))
    second, cleanup, taints = seen
    assert (first.result.code, second.result.code, len(taints), len(before - uids(crowded))) == (0, 1, 2, 1)
    assert "Another gputop is running" in second.result.lines[0]
    assert "have not expired, and stay" in cleanup.result.lines[0]
    assert_whole(crowded)


async def test_nothing_is_evicted_once_the_lease_is_lost(crowded):
    before = uids(crowded)
    hook = once(tainting, lambda: crowded.request("PATCH", LEASE, {"spec": {"holderIdentity": "thief"}}))
    outcome = await act(crowded, Rebalance, ONE_MOVE, before_write=hook)
    assert (outcome.result.code, uids(crowded)) == (1, before)
    assert "Lost the Lease kube-system/gputop to thief" in outcome.result.lines[0]
    assert crowded.request("GET", LEASE)["spec"]["holderIdentity"] == "thief"
    assert_whole(crowded)


async def test_other_peoples_taints_survive_a_race(crowded):
    theirs = {}

    async def race(method, path, body):
        node = path.rpartition("/")[2]
        if "/nodes/" in path and (node, tainting(path, body)) not in theirs:
            taint = theirs[node, tainting(path, body)] = THEIR_TAINT | {"key": f"race-{len(theirs)}"}
            set_taints(crowded, node, [*crowded.node(node)["spec"].get("taints", []), taint])

    assert (await act(crowded, Rebalance, ONE_MOVE, before_write=race)).result.code == 0
    for node in ("hot", "b"):
        assert crowded.node(node)["spec"]["taints"] == [theirs[node, True], theirs[node, False]]


async def test_a_failed_cleanup_prints_a_command_that_works(crowded):
    async def refuse(method, path, body):
        if path.endswith("/nodes/b") and not tainting(path, body):
            raise ApiError("The connection broke.")

    how = {"timeouts": QUICK._replace(read_back=0.3, stop=60)}
    result = (await act(crowded, Rebalance, ONE_MOVE, before_write=refuse, how=how)).result
    assert result.code == 1
    assert "Steering taints may be left on b: The connection broke." in result.lines
    crowded.kubectl(*result.lines[-1].split()[1:])
    assert_whole(crowded)


async def test_the_next_run_sweeps_even_with_nothing_to_move(crowded):
    stale = {"key": STEERING_TAINT, "value": f"dead.{time.time() + 900:.0f}", "effect": "PreferNoSchedule"}
    set_taints(crowded, "a", [THEIR_TAINT, stale])
    assert (await act(crowded, Rebalance, RebalanceOptions(by="slices"))).result.code == 0
    assert (crowded.node("a")["spec"]["taints"], events(crowded)) == ([THEIR_TAINT], [("TaintSwept", "a")])


async def test_without_the_lease_only_expired_taints_go(api_server):
    for name, seconds in (("old", -5), ("new", 900)):
        taint = {
            "key": STEERING_TAINT,
            "value": f"{name}.{time.time() + seconds:.0f}",
            "effect": "PreferNoSchedule",
        }
        api_server.add_node(name, taints=[taint])
    api_server.grant("ann", "get list watch patch", "nodes")
    assert (await act(api_server, Cleanup, user="ann")).result.code == 1
    assert [taint["value"][:3] for taint in our_taints(api_server)] == ["new"]


async def test_a_pod_that_opts_out_after_the_preview_stays_and_no_other_goes_for_it(crowded):
    before = uids(crowded)
    first = min(pod["metadata"]["name"] for pod in crowded.pods())

    async def opt_out():
        crowded.annotate_pod(first, {"gputop.io/do-not-move": "true"})

    outcome = await act(
        crowded, Rebalance, ONE_MOVE, before_write=once(lambda path, body: "leases" in path, opt_out)
    )
    assert (outcome.result.code, uids(crowded)) == (1, before)


async def test_permissions_are_checked_first_and_the_documented_ones_are_enough(crowded):
    crowded.grant("ann", "list watch", "nodes")
    crowded.grant("ann", "list watch", "pods", namespace="default")
    with pytest.raises(GputopError, match="without seeing every pod"):
        await act(crowded, Rebalance, ONE_MOVE, user="ann")
    crowded.grant("ann", "get list watch", "pods")
    refusals = " ".join((await act(crowded, Rebalance, ONE_MOVE, user="ann")).preview.refusals)
    assert all(
        permission in refusals
        for permission in ("'patch' on 'nodes'", "leases", "'pods/eviction' in default")
    )
    crowded.grant("ann", "get patch", "nodes")
    crowded.grant("ann", "create", "pods/eviction", namespace="default")
    crowded.grant("ann", "get create update", "leases", namespace="kube-system", group="coordination.k8s.io")
    outcome = await act(crowded, Rebalance, ONE_MOVE, user="ann")
    assert (outcome.result.code, len(ready_on(crowded, "a"))) == (0, 1)
    assert any("No Event will be created" in warning for warning in outcome.preview.warnings)
