"""Everything that a policy decides on, and the pieces that the policies' plans share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gputop.guard.policies.nodes import why_hands_off
from gputop.guard.policies.observations import NodeObservation, Observations
from gputop.guard.policies.state import GuardState
from gputop.model.base import Record
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.cordon import FaultRecord
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.settings import Settings
from gputop.plan.steps import Operation, Plan, Step, Target
from gputop.plan.suspend_warnings import Surroundings
from gputop.plan.why import Why

LEAVING_SECONDS = 60
"""How long a pod that the guard has removed is left alone, although it may not show as Terminating yet."""
_FLAG_HINT = re.compile(r" \(--[^)]*\)")


class Needs(NamedTuple):
    """What must be read from the cluster before a policy can plan."""

    evictable: Sequence[Pod] = ()
    """The pods whose PodDisruptionBudgets, owners and volumes matter."""
    suspendable: Sequence[Pod] = ()
    namespaces: bool = False
    enforced: bool = False


class Inputs(NamedTuple):
    """What was read for `Needs`."""

    related: PodDependencies = PodDependencies()
    workloads: Mapping[str, Surroundings | Why] | None = None
    """By pod uid, its workload or why it has none. None in a recording, which has no workloads."""
    namespaces: Mapping[str, Mapping[str, str]] = {}
    """The labels and annotations of each."""
    enforced: Mapping[str, float] = {}
    """The history that `enforce` keeps."""


class GuardOptions(Record, frozen=True, kw_only=True):
    """The options of the guard's plans, under the names that the procedures look for."""

    reason: str = ""
    """Of a cordon or an uncordon."""
    fault: FaultRecord | None = None
    cause: str = ""
    """Of an eviction or a suspend, for its Event. It must name no other tenant."""
    idle_for: float | None = None
    waits: bool = False
    """A pod on a lost GPU can stay Terminating for ever."""


class Situation(NamedTuple):
    """The fleet at one moment, with what the guard has seen, done and read."""

    fleet: Fleet
    settings: Settings
    seen: Observations
    state: GuardState
    inputs: Inputs = Inputs()

    def observed(self) -> Iterator[tuple[NodeView, NodeObservation]]:
        """Yield the nodes that have a fresh reading."""
        nodes = self.seen.nodes
        return ((view, nodes[view.name]) for view in self.fleet.nodes if view.name in nodes)

    def may_touch(self, view: NodeView) -> bool:
        return view.name in self.seen.nodes and why_hands_off(view) is None

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or any(
            removal.uid == pod.uid and self.fleet.now - removal.at < LEAVING_SECONDS
            for removal in self.state.removals
        )


def no_change(operation: Operation, target: Target, text: str, code: str) -> Plan:
    """Return a plan that only says why something is not done. The guard has none of a command's flags."""
    step = Step(operation, target, Why(_FLAG_HINT.sub("", text), code), skipped=True)
    return Plan("warn", GuardOptions(), (step,))


def warning(target: Target, text: str, code: str) -> Plan:
    """Return the plan of one Warning Event."""
    return Plan("warn", GuardOptions(), (Step("warn", target, Why(text, code)),))
