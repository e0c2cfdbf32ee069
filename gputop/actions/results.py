"""What a run has done to each node and pod, as values. All text about a run is drawn from these."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args

from gputop.actions.preview import CANCELLED, FAILED, STUCK
from gputop.actions.stopping import NoAnswerError
from gputop.kube.errors import ApiError
from gputop.kube.read_back import UnknownOutcomeError
from gputop.kube.workload_writes import WorkloadChangedError
from gputop.kube.writes import NodeChangedError
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.plan.steps import Operation, Target
from gputop.util.errors import GputopError

State = Literal["done", "not_needed", "incomplete", "not_done", "unknown"]
_Done = Literal[
    "cordoned",
    "uncordoned",
    "drained",
    "evicted",
    "deleted",
    "moved",
    "untainted",
    "migrated",
    "suspended",
    "stopped",
    "resumed",
    "configured",
    "applied",
    "rolled_back",
    "rolled",
    "tainted",
    "warned",
]
_NotNeeded = Literal[
    "already_cordoned",
    "already_uncordoned",
    "already_gone",
    "not_waited_for",
    "no_longer_needed",
    "in_use",
    "already_suspended",
    "already_running",
]
_Incomplete = Literal["terminating", "migrating", "not_replaced", "missed", "stopping", "unfinished"]
_NotDone = Literal[
    "not_started",
    "failed",
    "not_applied",
    "pdb",
    "cap",
    "node_changed",
    "workload_changed",
    "reverted",
    "undone",
    "uncordoned_meanwhile",
    "pods_remain",
    "timed_out",
    "node_busy",
    "no_room",
]
_Unknown = Literal["no_answer", "read_back_failed"]
Reason = Literal[_Done, _NotNeeded, _Incomplete, _NotDone, _Unknown]

_REASONS: dict[State, object] = {
    "done": _Done,
    "not_needed": _NotNeeded,
    "incomplete": _Incomplete,
    "not_done": _NotDone,
    "unknown": _Unknown,
}
_STATES = {reason: state for state, reasons in _REASONS.items() for reason in get_args(reasons)}
REMOVALS: tuple[Operation, ...] = ("evict", "delete")
NODE_WORK: tuple[Operation, ...] = ("apply", "roll")
"""The operations that take a node through several others, and keep their progress on it."""


class CapError(GputopError):
    """An eviction was not sent, because the run has reached one of its caps."""


class NotIdleError(GputopError):
    """A write was not sent, because a pod that was picked for its idleness is no longer idle."""


class StepResult(NamedTuple):
    """What is known of one operation on one node, pod or workload."""

    operation: Operation
    target: Target
    reason: Reason
    detail: str = ""
    """The cause of a failure, in words."""
    replacement: Pod | None = None
    """For a move, the new pod."""
    taints: tuple[Taint, ...] = ()
    """For `untaint`, the taints that may still be on the node."""
    workload: Controller | None = None
    """For `stop`, the workload whose suspension stops the pod."""

    @classmethod
    def of_error(cls, operation: Operation, target: Target, error: GputopError) -> "StepResult":
        """Return the result of a write that raised `error`."""
        causes = error.causes if isinstance(error, ApiError) else ()
        pdb = next((cause.message for cause in causes if cause.reason == "DisruptionBudget"), None)
        reason: Reason = "failed" if pdb is None else "pdb"
        match error:
            case UnknownOutcomeError():
                reason = "read_back_failed"
            case ApiError(may_have_applied=True):
                # A PDB may refuse the second try just because the first is using the budget.
                reason = "not_applied"
            case NoAnswerError():
                reason = "no_answer"
            case NodeChangedError():
                reason = "node_changed"
            case WorkloadChangedError():
                reason = "workload_changed"
            case NotIdleError():
                reason = "no_longer_needed"
            case CapError():
                reason = "cap"
        return cls(operation, target, reason, str(error) if pdb is None else f"blocked by a PDB: {pdb}")

    @property
    def state(self) -> State:
        return _STATES[self.reason]

    @property
    def succeeded(self) -> bool:
        return self.state in ("done", "not_needed")

    @property
    def counts_as_made(self) -> bool:
        """Whether the write counts toward caps and rate limits. It does unless it surely was not applied."""
        return self.state in ("done", "incomplete", "unknown") or self.reason == "not_applied"


class RunResult(NamedTuple):
    """The result of running a plan."""

    steps: tuple[StepResult, ...]
    error: str = ""
    """Why the run stopped early."""
    cancelled: bool = False
    stuck: bool = False
    notes: tuple[str, ...] = ()
    """Remarks on the state of the fleet after the run."""

    @property
    def code(self) -> int:
        """The exit code. It follows from the steps, so that the two cannot disagree."""
        if self.cancelled:
            return CANCELLED
        if self.error or not all(step.succeeded for step in self.steps):
            return FAILED
        return STUCK if self.stuck else 0

    def of(self, *operations: Operation) -> list[StepResult]:
        return [step for step in self.steps if step.operation in operations]


class Ledger:
    """The latest result of each step of a run.

    A write is entered as `no_answer` before it is sent. So however the run ends, the ledger is true.
    """

    def __init__(self) -> None:
        self.changes = 0
        """How often something has become known."""
        self.notes: list[str] = []
        self._results: dict[tuple[Operation, str], StepResult] = {}

    def __iter__(self) -> Iterator[StepResult]:
        return iter(list(self._results.values()))

    def enter(self, result: StepResult) -> StepResult:
        self._results[_key(result.operation, result.target)] = result
        self.changes += result.state != "unknown"
        return result

    def expect(self, operation: Operation, targets: Iterable[Target]) -> None:
        """Enter these steps as not started, unless something is already known of them."""
        for target in targets:
            self._results.setdefault(_key(operation, target), StepResult(operation, target, "not_started"))

    def get(self, operation: Operation, target: Target) -> StepResult:
        return self._results.get(_key(operation, target)) or StepResult(operation, target, "not_started")

    def removed_pods(self) -> Iterator[Pod]:
        """Yield the pods that count toward the run's caps."""
        for result in self._results.values():
            if (
                result.operation in (*REMOVALS, "stop")
                and result.counts_as_made
                and isinstance(result.target, Pod)
            ):
                yield result.target


def _key(operation: Operation, target: Target) -> tuple[Operation, str]:
    if isinstance(target, ConfigObject):
        return operation, target.title
    return operation, ("" if isinstance(target, Node) else target.uid) or target.key
