"""The planners under the device plugin's `packed` allocation policy."""

import random

import pytest
from msgspec.structs import replace

from gputop.advice.capacity.headroom import headroom_on
from gputop.advice.capacity.session_size import SessionSize
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.readings import MigInstance
from gputop.model.settings import Thresholds
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from gputop.plan.gpu_allocation import GpuDemand, project_gpus
from gputop.util.units import MIB
from tests.plan.fleets import fleet, moved, node, pod, pods, rebalance

REPLICAS = 3


def policy(name):
    return PodDependencies(allocation_policies={"dst": name})


def random_node(rng):
    gpus = [[rng.choice((500, 2000, 3000)) for _ in range(rng.randint(0, REPLICAS))] for _ in range(3)]
    tenants = [each for index, sizes in enumerate(gpus) for each in pods(f"g{index}-", *sizes, card=index)]
    return node("dst", tenants, cards=3, replicas=REPLICAS), tuple((len(each), sum(each)) for each in gpus)


def next_states(state, mib):
    """Every state that one more pod can lead to. A state has the slices and the MiB in use on each GPU."""
    most = max(held for held, _ in state if held < REPLICAS)
    for index, (held, used) in enumerate(state):
        if held == most:
            yield (*state[:index], (held + 1, used + mib), *state[index + 1 :])


@pytest.mark.parametrize("seed", range(40))
def test_the_projection_is_the_worst_of_every_way_to_break_ties(seed):
    rng = random.Random(seed)
    view, start = random_node(rng)
    states, projection = {start}, project_gpus(view, packed=True)
    for number in range(sum(REPLICAS - held for held, _ in start)):
        mib = rng.choice((100, 1500, 4000))
        states = {after for state in states for after in next_states(state, mib)}
        projection = projection.adding(GpuDemand(str(number), memory_bytes=mib * MIB))
        worst = [max(state[index][1] for state in states) for index in range(3)]
        assert [gpu.used_bytes / MIB for gpu in projection.worst()] == worst


@pytest.mark.parametrize("seed", range(40))
def test_headroom_ends_at_the_first_session_that_can_overfill_a_gpu(seed):
    view, start = random_node(random.Random(seed))
    states, fits = {start}, 0
    for _ in range(sum(REPLICAS - held for held, _ in start)):
        states = {after for state in states for after in next_states(state, 3100)}
        if any(used > 9500 for state in states for _, used in state):
            break
        fits += 1
    placement, size = Placement(fleet(view), policy("packed")), SessionSize(memory_bytes=3100 * MIB)
    assert headroom_on(view, size, placement, None, Thresholds()).fits == fits


@pytest.mark.parametrize(("name", "moves"), [("distributed", 1), ("packed", 0), ("unknown", 0)])
def test_rebalance_counts_on_an_empty_gpu_only_if_the_plugin_distributes(name, moves):
    cluster = fleet(node("hot", pods("h", 4500, 4500)), node("dst", pods("d", 5000), cards=2))
    assert len(moved(rebalance(cluster, policy(name)))) == moves


@pytest.mark.parametrize(
    ("name", "kind"), [("distributed", "fits"), ("packed", "harmed"), ("unknown", "unsure")]
)
def test_the_policy_also_chooses_between_time_sliced_mig_instances(name, kind):
    instances = tuple(
        MigInstance(id=number, memory_total_bytes=5000 * MIB, memory_used_bytes=used * MIB)
        for number, used in ((1, 4000), (2, 0))
    )
    facts = {"sharing": "mig-time-slicing", "mig_enabled": True, "instances": instances}
    source, target = node("src", pods("p", 2000)), node("dst", [pod("d", 4000, mig=1)], gpu=facts)
    placement = Placement(fleet(source, target), policy(name))
    assert simulate_evictions(source.pods, placement, closed={"src"})[0].kind == kind


def test_without_a_replica_count_any_gpu_may_be_next():
    view = node("dst", pods("d", 100), cards=2)
    gpus = tuple(replace(gpu, replicas=None) for gpu in view.gpus)
    view = replace(view, node=None, snapshot=replace(view.snapshot, gpus=gpus))
    assert project_gpus(view, packed=True).tied() == {0, 1}
