"""Rebalance against the real scheduler, which would send each pod back to the node with the most free CPU."""

import pytest
from msgspec.structs import replace

from gputop.actions.rebalance import Rebalance
from gputop.plan.rebalance.options import RebalanceOptions
from tests.actions.rig import (
    THEIR_TAINT,
    act,
    add_budget,
    add_nodes,
    cards_of,
    events,
    fill,
    gputop,
    node_names,
    our_taints,
    ready_on,
    uids,
)

SEVEN = {"hot": [2000] * 7, "a": [2000], "b": [2000], "c": [2000]}
UNEVEN = {"hot": [3500] * 4, "a": [500] * 4, "b": [500] * 4, "c": [500] * 4}


def four_nodes(cluster, **options):
    add_nodes(cluster, "hot", cpu=64, **options)
    add_nodes(cluster, "a", "b", "c", cpu=8, **options)


@pytest.mark.parametrize(
    ("layout", "workloads", "feed", "taints", "moves", "peak"),
    [
        pytest.param(UNEVEN, {}, "exporters", [], 3, 5500, id="uneven"),
        pytest.param(SEVEN, {"kind": "statefulset"}, "exporters", [], 4, 6000, id="statefulsets"),
        pytest.param(UNEVEN, {"kind": "statefulset"}, "dcgm", [], 3, 5500, id="statefulsets-dcgm"),
        pytest.param(SEVEN, {"together": True}, "exporters", [THEIR_TAINT], 4, 6000, id="replicas-tainted"),
        pytest.param(SEVEN, {}, "dcgm", [], 4, 6000, id="dcgm"),
        pytest.param(UNEVEN, {}, "exporters", [THEIR_TAINT], 3, 5500, id="tainted"),
    ],
)
async def test_the_peak_falls_in_the_fewest_moves(cluster, layout, workloads, feed, taints, moves, peak):
    four_nodes(cluster, taints=taints)
    fill(cluster, layout, cpu="1", **workloads)
    before, options = uids(cluster), RebalanceOptions(max_pressure=0.4)
    with cards_of(cluster) as cards:
        assert max(cards.used().values()) == 14000
        first = await act(cluster, Rebalance, options, **getattr(cards, feed))
        assert first.result.code == 0, first
        assert (len(before - uids(cluster)), max(cards.used().values())) == (moves, peak)
        second = await act(cluster, Rebalance, options, **getattr(cards, feed))
    assert (second.preview.writes, second.preview.code) == (False, 0)
    assert [cluster.node(name)["spec"].get("taints", []) for name in node_names(cluster)] == [taints] * 4
    assert [reason for reason, _ in events(cluster)] == ["Evicted"] * moves + ["Steering"] * moves


def test_from_the_command_line_with_its_exit_codes(cluster):
    four_nodes(cluster)
    fill(cluster, SEVEN, cpu="1")
    before = uids(cluster)
    with cards_of(cluster) as cards:
        words = ["rebalance", "--max-pressure", "0.4", *cards.flags()]
        assert gputop(cluster, *words, "--dry-run=server").returncode == 0
        assert gputop(cluster, *words, "-n", "other", "--yes").returncode == 3
        assert uids(cluster) == before
        done = gputop(cluster, *words, "--yes")
        assert (done.returncode, len(before - uids(cluster)), max(cards.used().values())) == (0, 4, 6000)
        assert "14,000 MiB" in done.stdout
        assert "Nothing to do" in gputop(cluster, *words, "--yes").stdout


async def test_a_pdb_of_one_lets_every_move_through_in_turn(cluster):
    four_nodes(cluster)
    fill(cluster, SEVEN, together=True)
    add_budget(cluster, "app", {"app": "app"}, allowed=1, minAvailable=9)
    with cards_of(cluster) as cards:
        outcome = await act(cluster, Rebalance, RebalanceOptions(max_pressure=0.4), **cards.exporters)
        assert (outcome.result.code, max(cards.used().values())) == (0, 6000)


async def test_slices_are_spread_without_readings(cluster):
    add_nodes(cluster, "big-a", cpu=64)
    add_nodes(cluster, "small-b", cpu=8)
    fill(cluster, {"big-a": [1] * 6, "small-b": [1]}, cpu="1")
    outcome = await act(cluster, Rebalance, RebalanceOptions(by="slices", max_pressure=0.5))
    assert (outcome.result.code, len(ready_on(cluster, "big-a")), len(ready_on(cluster, "small-b"))) == (
        0,
        4,
        3,
    )


async def test_pack_empties_a_node_although_the_scheduler_prefers_empty_ones(cluster):
    four_nodes(cluster)
    fill(cluster, {"hot": [2000] * 2, "a": [2000] * 3}, cpu="1")
    with cards_of(cluster) as cards:
        outcome = await act(cluster, Rebalance, RebalanceOptions(strategy="pack"), **cards.exporters)
        assert (outcome.result.code, cards.used()) == (0, {"hot": 0, "a": 10000, "b": 0, "c": 0})
    assert our_taints(cluster) == []


async def test_past_a_hundred_nodes_any_harmless_destination_will_do(cluster):
    add_nodes(cluster, "hot", cpu=64)
    fill(cluster, {"hot": [1] * 4}, cpu="1")
    add_nodes(cluster, *(f"n{number}" for number in range(130)), cpu=8)
    written = set()

    async def note(method, path, body):
        written.update([path] if "/nodes/" in path else [])

    outcome = await act(
        cluster, Rebalance, RebalanceOptions(by="slices", max_pressure=0.25), before_write=note
    )
    assert (outcome.result.code, len(ready_on(cluster, "hot"))) == (0, 2)
    assert "/api/v1/nodes/hot" in written
    assert len(written) <= 2


async def test_a_replacement_on_another_gpu_than_the_plugin_should_pick_is_a_miss(cluster):
    add_nodes(cluster, "hot", "a")
    fill(cluster, {"hot": [4500] * 3, "a": [1000]})
    with cards_of(cluster) as cards:
        one_card = cards.snapshot

        def packed(node, pods):
            """A second GPU stays empty, as under the plugin's `packed` policy."""
            snapshot = one_card(node, pods)
            empty = replace(snapshot.gpus[0], uuid="GPU-2", index=1, pods=(), sessions=0, memory_used_bytes=0)
            return replace(snapshot, gpus=(*snapshot.gpus, empty)) if node == "a" else snapshot

        cards.snapshot = packed
        outcome = await act(cluster, Rebalance, RebalanceOptions(), **cards.exporters)
    assert outcome.result.code == 1
    assert "scheduled on a GPU 0" in outcome.result.lines[0]
