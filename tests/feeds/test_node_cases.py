import pytest
from msgspec.structs import astuple

from gputop.model.settings import Thresholds
from gputop.render.notes import gpu_models, node_notes, node_state
from gputop.render.pod_rows import pod_rows
from tests.cases import case


def notes(view):
    return [note.text for note in node_notes(view, Thresholds())]


@pytest.mark.parametrize(
    ("name", "node", "slices", "gpus", "replicas"),
    [
        ("shared-rename-pending", "gpu-21", (12, 12, 2, 10), "2×A10G", 6),
        ("replicas-label-stale", "gpu-22", (20, 20, 3, 17), "1×A10G", 20),
        ("mixed-gpu-models", "gpu-23", (12, 12, 5, 7), "?×RTX 3060", None),
        ("unhealthy-slices", "gpu-24a", (8, 7, 2, 5), "1×T4", 8),
        ("unhealthy-slices", "gpu-24b", (4, 0, 3, 0), "1×T4", 4),
        ("gpu-without-request", "k3s-26", (4, 4, 1, 3), "1×RTX 3060", 4),
        ("hami-split", "gpu-29", (20, 20, 2, 18), "2×T4", 10),
        ("gke-time-sharing", "gke-demo-gpu-pool-1a2b3c4d-aaaa", (4, 4, 4, 0), "1×T4", 4),
        ("python-client-traps", "gpu-31", (4, 4, 1, 3), "1×T4", 4),
    ],
)
async def test_capacity_allocatable_used_and_free(name, node, slices, gpus, replicas):
    view = (await case(nodes=name)).by_name[node]
    assert (astuple(view.slices), gpu_models(view), view.inventory.replicas) == (slices, gpus, replicas)
    assert (node_state(view), view.gpus) == ("Ready", ())


async def test_the_zero_left_by_a_rename_is_no_fault_and_the_pod_that_asks_for_it_is_pending():
    fleet = await case(nodes="shared-rename-pending")
    assert notes(fleet.nodes[0]) == []
    assert astuple(fleet.nodes[0].resources["nvidia.com/gpu"]) == (0, 0, 0, 0)
    [pod] = fleet.pending
    assert (pod.key, pod.requests) == ("research/jupyter-user3", {"nvidia.com/gpu": 1})
    assert "Insufficient nvidia.com/gpu" in pod.reason
    assert fleet.target("scheduling").state == "missed"


async def test_labels_that_disagree_with_the_capacity_are_warned_of():
    [stale] = (await case(nodes="replicas-label-stale")).nodes
    assert notes(stale) == [
        "labels say 1 × 1, but the capacity is 20: GPU Feature Discovery is not reading the device "
        "plugin's config"
    ]
    [mixed] = (await case(nodes="mixed-gpu-models")).nodes
    assert "suggests 3 GPUs" in notes(mixed)[0]
    assert (mixed.inventory.cards, mixed.inventory.memory_total_bytes) == (None, None)


async def test_ready_nodes_with_unhealthy_slices_are_flagged():
    first, second = (await case(nodes="unhealthy-slices")).nodes
    assert (notes(first), notes(second)) == (["1 unhealthy slice"], ["4 unhealthy slices", "oversubscribed"])


async def test_only_pods_that_can_reach_the_gpu_without_a_request_are_flagged():
    [view] = (await case(nodes="gpu-without-request")).nodes
    assert {row.use.name: [note.text for note in row.notes] for row in pod_rows(view)} == {
        "llm-59c4-a": [],
        "camera-7f5d-a": ["can reach a GPU without a slice"],
        "notebook-zero": ["may reach a GPU without a slice"],
    }


async def test_hami_is_named_and_gke_needs_no_nvidia_label():
    assert notes((await case(nodes="hami-split")).nodes[0]) == ["HAMi-managed"]
    fleet = await case(nodes="gke-time-sharing")
    assert (notes(fleet.nodes[0]), fleet.nodes[0].inventory.sharing, fleet.notices) == (
        [],
        "time-slicing",
        (),
    )
    assert (fleet.target("sessions").state, fleet.target("sessions").value) == ("met", 4)


async def test_the_fleets_of_the_drain_and_rebalance_cases_are_counted():
    ocp = await case(nodes="drain-strands-sessions-ocp")
    assert sum(view.slices.free for view in ocp.nodes if view.name != "ocp-a") == 9
    assert node_state(ocp.by_name["ocp-c"]) == "Cordoned"
    assert [view.slices.used for view in (await case(nodes="rebalance-bounce")).nodes] == [6, 1]
