"""The warning that a pod which fills a GPU comes back to it."""

import pytest

from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from gputop.util.units import MIB
from tests.plan.fleets import fleet, node, pod, pods

OVER = {"memory_budget_bytes": 2000 * MIB, "budget_kind": "explicit"}


def warnings(view, *others, **how):
    (outcome,) = simulate_evictions(view.pods[:1], Placement(fleet(view, *others)), **how)
    return "; ".join(outcome.warnings)


@pytest.mark.parametrize("tenants", [[pod("hog", 3000, **OVER)], [pod("hog", 8000), pod("small", 1700)]])
def test_a_hog_with_nowhere_else_to_go_lands_on_the_same_gpu(tenants):
    said = warnings(node("n", tenants))
    assert said.startswith("will land on the same GPU again (n GPU 0), ")
    assert ("cordon n first" in said, "scale down ReplicaSet hog" in said) == (True, True)


@pytest.mark.parametrize("cpu", [1, 64])
def test_it_may_come_back_while_the_scheduler_has_a_choice(cpu):
    said = warnings(node("n", [pod("hog", 3000, **OVER)]), node("other", cpu=cpu))
    assert said.startswith("may land on the same GPU again (n GPU 0)")


def test_the_device_plugin_decides_between_the_gpus_of_the_node():
    hog = pod("hog", 3000, **OVER)
    assert warnings(node("n", [hog, *pods("b", 1, 1, card=1)], cards=2)).startswith("will land")
    assert warnings(node("n", [hog, *pods("a", 1, 1)], cards=2)) == ""


def test_the_old_pod_may_still_hold_its_slice_when_the_plugin_chooses():
    view = node("n", [pod("hog", 3000, **OVER), pod("b", 1, card=1)], cards=2)
    assert warnings(view).startswith("may land")


def test_a_cordon_does_not_help_against_a_daemonset():
    said = warnings(node("n", [pod("hog", 3000, owner="DaemonSet", **OVER)]), node("other"))
    assert (said.startswith("will land"), "cordon" in said) == (True, False)


@pytest.mark.parametrize(
    "view",
    [
        node("n", [pod("small", 1700), pod("hog", 8000)]),
        node("n", [pod("large", 8000), pod("small", 1000)]),
        node("n", [pod("small", 1000)], host=8800),
        node("n", [pod("trainer", 9900)], replicas=1),
        node("n", [pod("hog", 3000, owner=None, **OVER)]),
        node("n", [pod("hog", 3000, **OVER)], spec={"unschedulable": True}),
    ],
)
def test_no_warning_for_a_pod_that_is_no_hog_or_does_not_come_back(view):
    assert warnings(view, node("other")) == ""


def test_no_warning_in_a_drain():
    assert warnings(node("n", [pod("hog", 3000, **OVER)]), node("other"), closed={"n"}) == ""
