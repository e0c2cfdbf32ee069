"""A layout is kept for as long as only the measurements change."""

import pytest

from gputop.model.readings import MigInstance
from gputop.model.settings import Settings
from gputop.node.attribution.attribute import attribute, attribute_again
from gputop.util.units import GIB, MIB
from tests.node.build import card, held, inputs, node, owner, pod, process

SETTINGS = Settings()


def given(gpu=None, pods=None, holdings=None, owners=None, **more):
    return inputs(
        [gpu or card(process(1, 100, 0.1))],
        pods or [pod("a"), pod("b")],
        holdings or [held("a", "GPU-a::0"), held("b", "GPU-a::1")],
        owners or {1: owner("a"), 2: owner("b")},
        **more,
    )


def settled():
    attribution = layout = None
    for _ in range(2):
        attribution, layout = attribute_again(given(), SETTINGS, attribution, layout)
    return attribution, layout


def test_new_measurements_go_into_the_old_layout():
    before, layout = settled()
    after, kept = attribute_again(given(card(process(1, 300, 0.5))), SETTINGS, before, layout)
    assert kept is layout
    use = after.gpus[0].pods[0]
    assert (use.memory_used_bytes, use.utilization_ratio) == (300 * MIB, 0.5)
    assert (use.slice_use[0].memory_used_bytes, use.processes[0].utilization_ratio) == (300 * MIB, 0.5)
    assert before.gpus[0].pods[0].memory_used_bytes == 100 * MIB


CHANGES = {
    "a new process": {"gpu": card(process(1, 100, 0.1), process(2, 100, 0.1))},
    "a reused pid": {"owners": {1: owner("b")}},
    "a smaller GPU": {"gpu": card(process(1, 100, 0.1), memory_total_bytes=GIB)},
    "MIG mode": {"gpu": card(process(1, 100, 0.1), mig_enabled=True, instances=(MigInstance(id=1),))},
    "a deleted pod": {"pods": [pod("b")]},
    "another slice": {"holdings": [held("a", "GPU-a::2")]},
    "an unhealthy slice": {"offered": ["GPU-a::0"]},
    "more replicas": {"node": node(8)},
    "no kubelet": {"allocation": None},
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_other_change_gives_what_a_fresh_attribution_gives(change):
    before, layout = settled()
    changed = given(**CHANGES[change])
    after, _ = attribute_again(changed, SETTINGS, before, layout)
    assert after == attribute(changed, SETTINGS, before)
    assert after.gpus[0].pods != before.gpus[0].pods or after.gpus[0].slices != before.gpus[0].slices
