"""A pod without a node: what each node has against it, and the smallest change that lets it run."""

from gputop.advice.why.remedies import Remedy, effort, remedies_for
from gputop.model.base import Record
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.fit import Placement


class Obstacle(Record, frozen=True, kw_only=True):
    kind: str
    subject: str
    message: str


class NodeFit(Record, frozen=True, kw_only=True):
    name: str
    schedulable: bool | None
    """By the scheduler's filters; None where that cannot be told."""
    reasons: tuple[Obstacle, ...]
    doubts: tuple[str, ...]
    changes: tuple[Remedy, ...]


def judge_nodes(pod: Pod, fleet: Fleet, related: PodDependencies) -> list[NodeFit]:
    """Every node, the one that takes the least change first."""
    placement, answers = Placement(fleet, related), []
    for name in placement.hosts:
        fit = placement.fit(pod, name)
        reasons = (Obstacle(kind=one.kind, subject=one.subject, message=one.message) for one in fit.obstacles)
        answers.append(
            NodeFit(
                name=name,
                schedulable=fit.schedulable,
                reasons=tuple(reasons),
                doubts=tuple(doubt.message for doubt in fit.doubts),
                changes=remedies_for(pod, placement, name) if fit.obstacles else (),
            )
        )
    return sorted(answers, key=lambda one: (one.schedulable is False, effort(one.changes), one.name))
