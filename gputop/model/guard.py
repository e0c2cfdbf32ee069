"""What the guard tells of itself: its decisions, and its status."""

from typing import Literal, get_args

from gputop.model.base import Record

Policy = Literal["placement", "faults", "budgets", "pressure", "idle"]
POLICIES: tuple[Policy, ...] = get_args(Policy)
Mode = Literal["off", "report", "act"]
Outcome = Literal["done", "would", "failed", "unknown", "held", "waiting", "in_force"]


class GuardDecision(Record, frozen=True, kw_only=True):
    """One thing that the guard has done, would do, or leaves undone."""

    version: int = 1
    demo: bool = False
    at: float
    """Unix seconds. For a decision that stands, when it was first made."""
    policy: Policy
    action: str
    """`taint`, `untaint`, `cordon`, `uncordon`, `evict`, `move`, `suspend` or `warn`."""
    outcome: Outcome
    """See [outcomes](guard.md#what-it-did-and-why)."""
    subject: str
    """`node/NAME`, a pod's `NAMESPACE/NAME` or a workload's `NAMESPACE/KIND/NAME`."""
    node: str | None = None
    reason: str
    """A [code](guard.md#reason-codes)."""
    message: str

    @property
    def verdict(self) -> str:
        """The action and its outcome in a few words, such as `would evict`."""
        done = {"move": "moved"}.get(self.action, f"{self.action}ed")
        words = {
            "done": done,
            "would": f"would {self.action}",
            "failed": f"failed to {self.action}",
            "unknown": f"may be {done}",
            "held": f"cannot {self.action}",
            "waiting": f"not {done}",
            "in_force": f"stays {done}",
        }
        return words[self.outcome]


class PolicyStatus(Record, frozen=True, kw_only=True):
    """One policy of a running guard."""

    name: Policy
    mode: Mode
    nodes: int
    """On how many nodes the readings support it."""
    note: str = ""
    """What the feed cannot tell it, or why it fails."""
    stuck_since: float | None = None
    """Since when it has had work that it cannot do, in Unix seconds."""


class GuardStatus(Record, frozen=True, kw_only=True):
    """The state of a cluster's guard."""

    version: int = 1
    demo: bool = False
    leader: str | None = None
    """Who holds the guard's Lease. None if no guard runs; the rest is then what the last one left."""
    paused: str | None = None
    """Who paused it, and when."""
    breaker: str | None = None
    """Why the breaker is open. None while it is closed."""
    gpu_nodes: int | None = None
    """None, like the other counts, if it is unknown, as when the Lease's annotation cannot be read."""
    tainted_nodes: int | None = None
    cordoned_nodes: int | None = None
    cordon_budget: int | None = None
    evictions_last_hour: int | None = None
    policies: tuple[PolicyStatus, ...] = ()
    standing: tuple[GuardDecision, ...] = ()
    """The first few of the decisions that hold now, the most urgent first."""
    recent: tuple[GuardDecision, ...] = ()
    """The leader's last few actions, newest first."""
