"""Attribution divides a GPU's VRAM and time among pods, slices and the host."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.model.readings import DcgmPodUsage, DcgmReading, EncoderSession, GpuReading, ProcessOwner
from gputop.model.settings import PodSettings, Settings, VramBudgets
from gputop.node.attribution.attribute import attribute
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.units import GIB, MIB
from tests.node.build import card, held, inputs, node, owner, pod, process

HOST = ProcessOwner(name="Xorg")


def first(given, settings=None):
    return attribute(given, settings or Settings()).gpus[0]


def by_name(gpu, field):
    return {use.name: getattr(use, field) for use in gpu.pods}


def test_memory_is_divided_among_pods_the_host_and_the_rest():
    gpu = first(
        inputs(
            [card(process(1, 1000), process(2, 500), process(3, 200), process(4, 70), used=2000)],
            [pod("a"), pod("idle")],
            [held("a", "GPU-a::0"), held("idle", "GPU-a::3")],
            {1: owner("a"), 2: owner("a"), 3: HOST},
        )
    )
    assert by_name(gpu, "memory_used_bytes") == {"a": 1500 * MIB, "idle": 0}
    assert (gpu.host_memory_bytes, gpu.unattributed_memory_bytes) == (200 * MIB, 300 * MIB)
    assert [use.pid for use in gpu.unattributed_processes] == [4]
    assert (gpu.sessions, gpu.replicas, gpu.slices["free"], gpu.sharing) == (2, 4, 2, "time-slicing")


def test_a_containers_use_is_split_over_its_own_slices_and_a_sidecars_is_in_none():
    gpu = first(
        inputs(
            [card(process(1, 1000, 0.4), process(2, 300, 0.1), process(3, 50))],
            [pod("a", 3, containers=("x", "y", "sidecar"))],
            [held("a", "GPU-a::2", "x"), held("a", "GPU-a::0", "x"), held("a", "GPU-a::1", "y")],
            {1: owner("a", "x"), 2: owner("a", "y"), 3: owner("a", "sidecar")},
        )
    )
    [use] = gpu.pods
    assert (use.slices, use.memory_used_bytes, gpu.sessions) == ((0, 1, 2), 1350 * MIB, 1)
    assert [
        (part.container, part.memory_used_bytes / MIB, part.utilization_ratio) for part in use.slice_use
    ] == [
        ("x", 500, 0.2),
        ("y", 300, 0.1),
        ("x", 500, 0.2),
    ]


def test_a_pod_on_a_gpu_without_a_slice_has_no_budget_and_is_no_session():
    given = inputs([card(process(1, 1200))], [pod("camera", 0)], owners={1: owner("camera")})
    gpu = first(given)
    [use] = gpu.pods
    assert (use.slice_count, use.memory_budget_bytes, use.allowed, gpu.sessions) == (0, None, False, 0)
    assert first(given, Settings(pods=PodSettings(allow_without_slice=("ns/cam*",)))).pods[0].allowed


def test_an_init_container_that_the_kubelet_does_not_list_has_an_unknown_slice_count():
    assert (
        first(inputs([card(process(1, 900))], [pod("a")], owners={1: owner("a")})).pods[0].slice_count is None
    )


@pytest.mark.parametrize(
    "processes", [(), (process(7, 9000),)], ids=["left out", "pids of another namespace"]
)
def test_invisible_processes_make_every_pod_unknown_and_are_reported(processes):
    attribution = attribute(
        inputs([card(*processes, used=9184)], [pod("a")], [held("a", "GPU-a::0")]), Settings()
    )
    [gpu] = attribution.gpus
    assert (gpu.blind, gpu.host_memory_bytes, gpu.unattributed_memory_bytes) == (True, None, 9184 * MIB)
    assert (gpu.pods[0].memory_used_bytes, gpu.pods[0].utilization_ratio, gpu.pods[0].streaming) == (
        None,
    ) * 3
    assert "hostPID" in attribution.problems[0].message


def test_without_pod_objects_a_holder_is_unknown_rather_than_idle():
    gpu = first(inputs([card(process(1, 900, 0.5))], None, [held("a", "GPU-a::0")], {1: owner("a")}))
    assert (by_name(gpu, "memory_used_bytes"), gpu.unattributed_memory_bytes) == ({"a": None}, 900 * MIB)


def test_the_process_of_an_earlier_pod_of_the_same_name_is_not_charged_to_the_new_pod():
    gpu = first(
        inputs([card(process(1, 900))], [pod("a", uid="new")], [held("a", "GPU-a::0")], {1: owner("a")})
    )
    assert (by_name(gpu, "memory_used_bytes"), gpu.unattributed_memory_bytes) == ({"a": 0}, 900 * MIB)


def test_a_finished_pod_that_an_old_kubelet_still_lists_holds_nothing():
    gpu = first(inputs([card()], [pod("done", phase="Succeeded")], [held("done", "GPU-a::0")]))
    assert (gpu.pods, gpu.slices["free"]) == ((), 4)


def test_a_static_pod_is_found_by_the_hash_in_its_cgroup():
    mirror = pod("static", 0, meta={"annotations": {"kubernetes.io/config.mirror": "9d8c"}})
    gpu = first(inputs([card(process(1, 300))], [mirror], owners={1: ProcessOwner(pod_uid="9d8c")}))
    assert by_name(gpu, "memory_used_bytes") == {"static": 300 * MIB}


def test_replicas_do_not_shrink_when_the_last_turns_unhealthy():
    unhealthy = {"offered": ["GPU-a::0", "GPU-a::1", "GPU-a::2"]}
    with_node = first(inputs([card()], node=node(4), **unhealthy))
    remembered = attribute(
        inputs([card()], **unhealthy), Settings(), attribute(inputs([card()]), Settings())
    ).gpus[0]
    for gpu in (with_node, remembered):
        assert (gpu.replicas, gpu.slices["unhealthy"], gpu.slices["free"]) == (4, 1, 3)


@pytest.mark.parametrize(
    ("capacity", "second"), [(8, (4, 4)), (4, (None, None))], ids=["unhealthy", "not the plugin's"]
)
def test_the_capacity_tells_what_a_gpu_with_no_allocatable_id_is(capacity, second):
    given = inputs(
        [card(), card(uuid="GPU-b", index=1)], offered=[f"GPU-a::{n}" for n in range(4)], node=node(capacity)
    )
    first_gpu, second_gpu = attribute(given, Settings()).gpus
    assert (first_gpu.replicas, (second_gpu.replicas, second_gpu.slices.get("unhealthy"))) == (4, second)


def test_without_the_kubelet_requests_place_slices_only_where_there_is_no_doubt():
    gpus = [card(process(1, 100)), card(uuid="GPU-b", index=1)]
    sure = first(inputs(gpus, [pod("a")], owners={1: owner("a")}, allocation=None, node=node(8)))
    assert (by_name(sure, "slice_count"), sure.sessions, sure.slices["free"]) == ({"a": 1}, 1, 3)
    unsure = first(inputs(gpus, [pod("a"), pod("b")], owners={1: owner("a")}, allocation=None, node=node(8)))
    assert (unsure.sessions, unsure.slices["free"], unsure.slices["unknown"]) == (None, 0, 4)


@pytest.mark.parametrize(
    ("options", "budgets", "wanted"),
    [
        ({}, {}, (4000 * MIB, "fair_share")),
        (
            {"meta": {"annotations": {"gputop.io/memory-budget": "6Gi"}}},
            {"default": GIB},
            (6 * GIB, "explicit"),
        ),
        (
            {"meta": {"annotations": {"gputop.io/memory-budget": "60Gi"}}},
            {"max": 5 * GIB},
            (5 * GIB, "explicit"),
        ),
        ({"meta": {"annotations": {"gputop.io/memory-budget": "4096"}}}, {}, (4000 * MIB, "fair_share")),
        ({"env": {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=2G"}}, {}, (2 * GIB, "explicit")),
        ({}, {"default": GIB, "namespaces": {"ns": 3 * GIB}}, (3 * GIB, "explicit")),
    ],
)
def test_vram_budgets(options, budgets, wanted):
    given = inputs([card()], [pod("a", **options)], [held("a", "GPU-a::0")])
    [use] = first(given, Settings(budgets=VramBudgets(**budgets))).pods
    assert (use.memory_budget_bytes, use.budget_kind) == wanted


def test_a_bad_vram_budget_is_reported_with_its_pod():
    bad = pod("a", meta={"annotations": {"gputop.io/memory-budget": "4 GB"}})
    [problem] = attribute(inputs([card()], [bad], [held("a", "GPU-a::0")]), Settings()).problems
    assert problem.message.startswith("ns/a: gputop.io/memory-budget is ignored. '4 GB' is not a quantity")


def test_nvml_wins_over_dcgm_which_adds_to_it_and_stands_in():
    usage = DcgmPodUsage(namespace="ns", name="a", uid="uid-a", memory_used_bytes=5 * MIB)
    from_dcgm = GpuReading(
        uuid="GPU-a", utilization_ratio=0.9, sm_activity_ratio=0.3, memory_used_bytes=GIB, claims=(usage,)
    )
    desktop = card(process(1, 800, kinds=("graphics",)))
    given = {"pods": [pod("a")], "holdings": [held("a", "GPU-a::0")], "dcgm": DcgmReading(cards=(from_dcgm,))}
    both = first(inputs([desktop], owners={1: owner("a")}, **given))
    assert (both.utilization_ratio, both.sm_activity_ratio, both.pods[0].memory_used_bytes) == (
        0.5,
        0.3,
        800 * MIB,
    )
    alone = first(inputs([desktop], nvml=None, **given))
    assert (alone.utilization_ratio, alone.pods[0].memory_used_bytes, alone.pods[0].slices) == (
        0.9,
        5 * MIB,
        (0,),
    )


def test_a_lost_gpu_stays_with_its_holders_but_empty_dcgm_metrics_lose_none():
    given = {"pods": [pod("a")], "holdings": [held("a", "GPU-a::0")]}
    before = attribute(inputs([card()], **given), Settings())
    [lost] = attribute(inputs([card()], nvml=[], **given), Settings(), before).gpus
    assert (lost.up, lost.memory_used_bytes, by_name(lost, "memory_used_bytes")) == (False, None, {"a": None})
    [silent] = attribute(inputs([card()], nvml=None, dcgm=DcgmReading(), **given), Settings(), before).gpus
    assert (silent.up, silent.silent, silent.utilization_ratio) == (True, True, None)


def test_with_the_kubelet_alone_slices_are_still_counted():
    gpu = first(inputs([card()], [pod("a")], [held("a", "GPU-a::1")], nvml=None))
    assert (gpu.uuid, gpu.silent, gpu.sessions, gpu.slices["free"]) == ("GPU-a", True, 1, 3)


NAMES = ("a", "b", "c", "unwatched")
OWNERS = (
    st.none()
    | st.just(HOST)
    | st.builds(owner, st.sampled_from(NAMES), st.sampled_from(["main", "other", "new"]))
)
PROCESSES = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.none() | st.integers(0, 3000),
        st.none() | st.floats(0, 0.1),
        st.booleans(),
        OWNERS,
    ),
    max_size=10,
)
HOLDERS = st.dictionaries(
    st.tuples(st.sampled_from("ab"), st.integers(0, 3)),
    st.tuples(st.sampled_from(NAMES), st.sampled_from(["main", "other"])),
)


@given(
    PROCESSES,
    HOLDERS,
    st.lists(st.integers(0, 16000), min_size=2, max_size=2),
    st.sets(st.integers(0, 3)),
    st.booleans(),
)
def test_attribution_adds_up_for_any_mix_of_processes(processes, holders, used, unhealthy, kubelet):
    gpus = [
        card(
            *(
                process(pid, mib, busy, streams=(EncoderSession(),) * streams)
                for pid, (on, mib, busy, streams, _) in enumerate(processes, 1)
                if on == index
            ),
            uuid=f"GPU-{letter}",
            index=index,
            used=used[index],
        )
        for index, letter in enumerate("ab")
    ]
    owners = {pid: who for pid, (*_, who) in enumerate(processes, 1) if who}
    counts = {name: sum(who == name for who, _ in holders.values()) for name in NAMES[:3]}
    given = inputs(
        gpus,
        [pod(name, count, containers=("main", "other")) for name, count in counts.items()],
        [
            held(name, f"GPU-{letter}::{number}", container)
            for (letter, number), (name, container) in holders.items()
        ],
        owners,
        offered=[
            f"GPU-{letter}::{n}" for letter in "ab" for n in range(4) if letter == "b" or n not in unhealthy
        ],
        node=node(8),
        **({} if kubelet else {"allocation": None}),
    )
    for reading, gpu in zip(gpus, UsageTracker("n", Settings()).account(given, 0, 0).gpus, strict=True):
        in_pods = sum(use.memory_used_bytes or 0 for use in gpu.pods)
        assert gpu.unattributed_memory_bytes >= 0
        assert in_pods + (gpu.host_memory_bytes or 0) + gpu.unattributed_memory_bytes == gpu.memory_used_bytes
        assert gpu.memory_used_bytes == max(
            reading.memory_used_bytes, sum(p.memory_used_bytes or 0 for p in reading.processes)
        )
        assert min(gpu.slices.values()) >= 0
        assert sum(gpu.slices.values()) == gpu.replicas
        assert gpu.replicas == 4 or not kubelet
        listed = [
            *gpu.host_processes,
            *gpu.unattributed_processes,
            *(p for use in gpu.pods for p in use.processes),
        ]
        assert sorted(item.pid for item in listed) == [item.pid for item in reading.processes]
        for use in gpu.pods:
            pod_processes = [
                item for item in reading.processes if owners.get(item.pid, HOST).pod_uid == f"uid-{use.name}"
            ]
            assert use.memory_used_bytes in (None, sum(item.memory_used_bytes or 0 for item in pod_processes))
            assert use.utilization_ratio in (
                None,
                pytest.approx(sum(item.utilization_ratio or 0 for item in pod_processes)),
            )
            if use.memory_used_bytes is not None:
                assert sum(item.memory_used_bytes or 0 for item in use.slice_use) <= use.memory_used_bytes + 1
