"""A plan as a value: the steps that an action will take, and why."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gputop.model.base import Record
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.plan.caps import NO_CAPS, Caps, CapTracker
from gputop.plan.eviction_outcomes import EvictionOutcome
from gputop.plan.rebalance.state import Move
from gputop.plan.why import Why
from gputop.util.text import name_list

Operation = Literal[
    "cordon",
    "uncordon",
    "drain",
    "evict",
    "delete",
    "move",
    "untaint",
    "suspend",
    "stop",
    "resume",
    "configure",
    "apply",
    "roll",
    "taint",
    "warn",
]
Procedure = Literal[
    "cordon",
    "drain",
    "evict",
    "rebalance",
    "cleanup",
    "enforce",
    "watch",
    "suspend",
    "resume",
    "apply",
    "roll",
    "taint",
    "warn",
]
Target = Node | Pod | Controller | ConfigObject
RENEWAL = "renewal"
"""The code of a step that only renews a node's taints, or changes their number. It leaves no Event."""


class Step(NamedTuple):
    """One change to a node, pod or workload, or the decision to leave it alone."""

    operation: Operation
    target: Target
    """The object as it was when the plan was made."""
    why: Why
    """What is expected to follow from the step, or why it is skipped."""
    skipped: bool = False
    warnings: tuple[str, ...] = ()
    destination: str = ""
    """The node where the pod's replacement is expected."""
    move: Move | None = None
    workload: Controller | None = None
    """For `stop`, the workload whose suspension stops the pod."""
    diff: tuple[str, ...] = ()
    """For `configure` and `apply`, the lines that go and come, each after `-` or `+`."""
    taints: tuple[Taint, ...] = ()
    """For `taint`, all the taints of the guard that the node is to have."""


class Plan(NamedTuple):
    """What an action will do. The preview is drawn from it, and the executor runs it."""

    procedure: Procedure
    """The order of the steps, and the checks between them."""
    options: Record
    steps: tuple[Step, ...]
    warnings: tuple[Why, ...] = ()
    refusals: tuple[Why, ...] = ()
    """The reasons why the plan may not be run, if any."""
    stuck: bool = False
    """Some of the work cannot be done now, as when a GPU is over its limit and no pod may be evicted."""
    caps: Caps = NO_CAPS
    scope: frozenset[str] = frozenset()
    """The nodes that a rebalance with --sources reports on. Empty for the whole fleet."""
    closed: frozenset[str] = frozenset()
    """The nodes that a rebalance must move no pod to."""
    work: object = None
    """For an apply or a roll, what its procedure needs besides the steps."""

    @property
    def todo(self) -> list[Step]:
        return [step for step in self.steps if not step.skipped]

    @property
    def writes(self) -> bool:
        return self.procedure == "watch" or bool(self.todo)

    @property
    def pods(self) -> list[Pod]:
        """The pods that the plan removes."""
        targets = (step.target for step in self.todo if step.operation != "warn")
        return [target for target in targets if isinstance(target, Pod)]

    @property
    def workloads(self) -> list[Controller]:
        """The workloads that the plan changes."""
        return [step.target for step in self.todo if isinstance(step.target, Controller)]

    def nodes(self, *operations: Operation) -> list[Node]:
        """Return the nodes on which the plan makes one of the operations."""
        targets = (step.target for step in self.todo if step.operation in operations)
        return [target for target in targets if isinstance(target, Node)]


def timeout_of(options: Record) -> float:
    """Return an action's --timeout in seconds, or 0 if it has none."""
    return float(getattr(options, "timeout", 0))


def removal_step(outcome: EvictionOutcome, *, by_delete: bool = False) -> Step:
    """Return the step that removes a pod, with the predicted outcome as its reason."""
    return Step(
        "delete" if by_delete else "evict",
        outcome.pod,
        Why(outcome.text, outcome.kind),
        warnings=outcome.warnings,
        destination=outcome.node,
    )


def move_step(move: Move) -> Step:
    why = Why(f"moves from {move.source.name} to {move.target}", "fits")
    return Step("move", move.pod, why, destination=move.target, move=move)


def cap_refusals(pods: Iterable[Pod], caps: Caps) -> list[Why]:
    """Return a refusal for each cap that removing all these pods would exceed."""
    tracker = CapTracker(caps)
    over: dict[str, list[str]] = {}
    for pod in pods:
        if cap := tracker.spend(pod):
            over.setdefault(cap, []).append(pod.key)
    return [Why(f"Removing {name_list(keys)} {cap}", "cap") for cap, keys in over.items()]
