"""What the guard has told a pod's owner, who may be allowed to see neither the node nor its other pods."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.advice.why.causes import sentence
from gputop.advice.why.evidence import RECENT_SECONDS, BoundEvidence
from gputop.advice.why.issues import Issue, NextStep
from gputop.model.fleet import NodeView
from gputop.model.fleet_events import GUARD_REPORTER
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.util.units import format_ago


class _Finding(NamedTuple):
    """The words for one reason of the guard's Events."""

    clause: str
    step: str


_ASK = "Ask the cluster's operators to relieve its GPU, or restart the pod, which may then get another."
_FINDINGS = {
    "IdleReclaimPending": _Finding(
        "it was about to be suspended for idleness", "Use its GPU, or save your work."
    ),
    "OverVramBudget": _Finding(
        "it was over its VRAM budget", "Cut its use of VRAM, or have its budget raised."
    ),
    "GpuMemoryFull": _Finding("other pods had filled its GPU's VRAM", _ASK),
    "SlowedByNeighbour": _Finding("other pods on its GPU were slowing it", _ASK),
}


def guard_issues(pod: Pod, view: NodeView, evidence: BoundEvidence, now: float) -> Iterator[Issue]:
    """Yield the guard's latest Event of each reason. Where there are readings, those tell the present."""
    latest = {
        event.reason: event
        for event in evidence.events.items
        if event.reporter == GUARD_REPORTER and event.is_about("Pod", pod)
        if now - (event.last_seen or 0) < RECENT_SECONDS
    }
    uses = [use for _, use in view.uses_of(pod)]
    for reason, finding in _FINDINGS.items():
        is_still_due = reason == "IdleReclaimPending" and all(use.quiet_seconds for use in uses)
        if (event := latest.get(reason)) and (is_still_due or not uses):
            yield Issue(
                kind="guard",
                severity=Severity.WARNING,
                message=f"The guard found that {finding.clause}, {format_ago(event.last_seen or 0, now)}.",
                details=(sentence(event.text),),
                steps=(NextStep(text=finding.step),),
            )
