"""What the actions report when the API server throttles, fails, or applies a write and loses the answer."""

import asyncio
import shlex

import pytest

from gputop.actions.cordon import Cordon, CordonOptions, UncordonOptions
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
    cordoned,
    events,
    fill,
    our_taints,
    ready_on,
    uids,
)
from tests.lab.gateway import (
    answer_504,
    drop_answer,
    is_real_eviction,
    patches,
    reads_pod,
    refuse,
    throttle,
    unavailable,
)
from tests.lab.processes import eventually, wait_for

OWNED = {"owner": ("ReplicaSet", "web")}
LOST = pytest.mark.parametrize("fault", [answer_504, drop_answer])
IMPATIENT = {"timeouts": QUICK._replace(read_back=0.3, outage=0.3)}


def then_silence(gateway, fault):
    """After this fault, no request gets through, so nothing can be read back."""

    def both(request, forward):
        gateway.inject(unavailable, times=None)
        return fault(request, forward)

    return both


@pytest.fixture
def one_pod(cluster):
    add_nodes(cluster, "n")
    cluster.add_pod("p", "n", **OWNED)


@pytest.fixture
def two_hogs(cluster):
    """One Deployment's two replicas are over their budgets, each on a full GPU."""
    add_nodes(cluster, "a", "b")
    fill(cluster, {"a": [15000], "b": [15000]}, together=True)
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61}
        cards.uses = {"app": {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}}
        yield cards


@pytest.mark.parametrize("fault", [answer_504, drop_answer, throttle, unavailable])
async def test_a_cordon_is_made_and_reported_whatever_its_first_answer(cluster, gateway, one_pod, fault):
    gateway.inject(fault, when=patches("n"))
    outcome = await act(gateway, Cordon, CordonOptions(), ["n"])
    assert (outcome.result.code, outcome.steps[-1].text, cordoned(cluster, "n")) == (0, "cordoned", True)
    gateway.inject(fault, when=patches("n"))
    outcome = await act(gateway, Cordon, UncordonOptions(), ["n"])
    assert (outcome.result.code, outcome.steps[-1].text, cordoned(cluster, "n")) == (0, "uncordoned", False)
    assert events(cluster) == [("Cordoned", "n"), ("Uncordoned", "n")]


@LOST
async def test_a_drain_goes_on_after_its_cordon_was_applied(cluster, gateway, one_pod, fault):
    gateway.inject(fault, when=patches("n"))
    outcome = await act(gateway, Drain, DrainOptions(), ["n"])
    assert (outcome.result.code, cordoned(cluster, "n"), cluster.pods()) == (0, True, [])


@LOST
async def test_a_pod_that_is_gone_is_not_called_not_removed(cluster, gateway, one_pod, fault):
    gateway.inject(fault, when=is_real_eviction)
    outcome = await act(gateway, Evict, EvictOptions(), ["p"])
    assert (outcome.result, outcome.steps[-1].text, cluster.pods()) == ((0, ()), "evicted", [])


async def test_an_eviction_that_the_client_repeats_is_still_ours(cluster, gateway, one_pod):
    def applied_then_retry_after(request, forward):
        forward()
        wait_for(lambda: not cluster.pods())
        return 500, {"Retry-After": "0"}, b"try again"

    gateway.inject(applied_then_retry_after, when=is_real_eviction)
    outcome = await act(gateway, Evict, EvictOptions(), ["p"])
    assert (outcome.result.code, outcome.steps[-1].text) == (0, "evicted")


async def test_a_write_that_cannot_be_read_back_is_unknown(cluster, gateway, one_pod):
    gateway.inject(then_silence(gateway, answer_504), when=is_real_eviction)
    result = (await act(gateway, Evict, EvictOptions(), ["p"], how=IMPATIENT)).result
    assert result == (1, ("Unknown whether removed: default/p.",))
    gateway.heal()
    gateway.inject(then_silence(gateway, drop_answer), when=patches("n"))
    result = (await act(gateway, Drain, DrainOptions(), ["n"], how=IMPATIENT)).result
    assert (result.code, cordoned(cluster, "n")) == (1, True)
    assert result.lines[-1].startswith("Unknown whether cordoned: n. To check: kubectl get node n ")
    gateway.heal()
    check = shlex.split(result.lines[-1].partition("To check: kubectl")[2])
    assert "SchedulingDisabled" in str(cluster.kubectl(*check[:3]))


@LOST
async def test_a_move_whose_eviction_was_applied_is_counted(cluster, gateway, fault):
    add_nodes(cluster, "hot", "a")
    fill(cluster, {"hot": [1] * 3}, together=True)
    gateway.inject(fault, when=is_real_eviction)
    outcome = await act(gateway, Rebalance, RebalanceOptions(by="slices", max_pressure=0.3))
    assert (outcome.result.code, outcome.result.lines[0]) == (0, "Made 1 of 1 move.")
    assert (len(ready_on(cluster, "a")), our_taints(cluster)) == (1, [])


@pytest.mark.parametrize("can_read_back", [True, False])
async def test_enforce_spares_the_second_replica_after_a_504(cluster, gateway, two_hogs, can_read_back):
    before = uids(cluster)

    def pods_cannot_be_read(request, forward):
        gateway.inject(unavailable, when=reads_pod, times=None)
        return answer_504(request, forward)

    gateway.inject(answer_504 if can_read_back else pods_cannot_be_read, when=is_real_eviction)
    first = await act(gateway, Enforce, EnforceOptions(), how=IMPATIENT, **two_hogs.exporters)
    gateway.heal()
    await act(gateway, Enforce, EnforceOptions(), **two_hogs.exporters)
    assert len(before - uids(cluster)) == 1
    assert first.result.code == (0 if can_read_back else 1)
    assert "Deployment/app" in cluster.request("GET", LEASE)["metadata"]["annotations"]["gputop.io/enforced"]


async def test_a_short_outage_does_not_fail_the_wait_for_a_pod_to_go(cluster, gateway):
    add_nodes(cluster, "n")
    cluster.add_pod("p", "n", hold=True, **OWNED)
    gateway.inject(unavailable, when=reads_pod, times=4)
    draining = asyncio.create_task(act(gateway, Drain, DrainOptions(), ["n"]))
    await eventually(lambda: len(gateway.injected) == 4 or draining.done())
    cluster.annotate_pod("p", {"lab/hold": None})
    assert (await draining).result.code == 0


async def test_a_short_outage_does_not_fail_the_wait_for_a_pdb(cluster, gateway):
    add_nodes(cluster, "n")
    cluster.add_pod("p", "n", labels={"app": "p"})
    add_budget(cluster, "p", {"app": "p"}, allowed=0, minAvailable=1)
    gateway.inject(unavailable, when=reads_pod, times=4)
    draining = asyncio.create_task(act(gateway, Drain, DrainOptions(force=True), ["n"]))
    await eventually(lambda: len(gateway.injected) == 4 or draining.done())
    cluster.request("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/p")
    assert ((await draining).result.code, cluster.pods()) == (0, [])


async def test_enforce_does_not_call_a_terminating_pod_gone(cluster, gateway):
    add_nodes(cluster, "a", "b", gpus=1)
    fill(cluster, {"a": [15000], "b": [15000]}, hold=True)
    gateway.inject(refuse, when=lambda request: is_real_eviction(request) and "/b-0" in request.path)
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61}
        cards.uses = {app: {"memory_budget_bytes": MIB, "budget_kind": "explicit"} for app in ("a-0", "b-0")}
        result = (await act(gateway, Enforce, EnforceOptions(), **cards.exporters)).result
    assert [line.partition(":")[0] for line in result.lines] == ["Evicted", "Not removed"]
