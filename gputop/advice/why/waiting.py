"""A pod without a node: what each node has against it, and the smallest change that lets it run."""

from gputop.advice.why.changes import Change, changes_for, effort
from gputop.model.fleet import Fleet
from gputop.model.objects import Pod
from gputop.model.readings import Value
from gputop.model.related import Related
from gputop.plan.fit import Placement


class Obstacle(Value, frozen=True, kw_only=True):
    kind: str
    subject: str
    message: str


class NodeAnswer(Value, frozen=True, kw_only=True):
    name: str
    schedulable: bool | None
    """By the scheduler's filters; None where that cannot be told."""
    reasons: tuple[Obstacle, ...]
    doubts: tuple[str, ...]
    changes: tuple[Change, ...]


def judge_nodes(pod: Pod, fleet: Fleet, related: Related) -> list[NodeAnswer]:
    """Every node, the one that takes the least change first."""
    placement, answers = Placement(fleet, related), []
    for name in placement.hosts:
        fit = placement.fit(pod, name)
        reasons = (Obstacle(kind=one.kind, subject=one.subject, message=one.message) for one in fit.obstacles)
        answers.append(
            NodeAnswer(
                name=name,
                schedulable=fit.schedulable,
                reasons=tuple(reasons),
                doubts=tuple(doubt.message for doubt in fit.doubts),
                changes=changes_for(pod, placement, name) if fit.obstacles else (),
            )
        )
    return sorted(answers, key=lambda one: (one.schedulable is False, effort(one.changes), one.name))
