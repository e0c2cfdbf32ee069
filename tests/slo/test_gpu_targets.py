import pytest

from gputop.model.settings import Targets
from gputop.model.snapshot import Verdict
from gputop.slo.gpu_targets import judge_utilization
from tests.plan import fleets


@pytest.mark.parametrize(
    ("mean", "state", "summary"),
    [(0.797, "missed", "79.7%"), (0.8, "missed", "80%"), (0.803, "met", "80.3%"), (0.856, "met", "86%")],
)
def test_utilisation_is_not_rounded_to_its_goal(mean, state, summary):
    node = fleets.node("a", gpu={"targets": (Verdict(name="utilization", value=mean, min=0.8),)})
    verdict = judge_utilization([node], Targets())
    assert (verdict.state, verdict.summary) == (state, summary)
