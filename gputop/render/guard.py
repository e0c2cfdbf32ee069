"""The guard's status in words, for `gputop guard --status` and the TUI."""

from gputop.model.guard import GuardDecision, GuardStatus, Outcome, PolicyStatus
from gputop.model.severity import Severity
from gputop.util.text import plural, printable
from gputop.util.units import format_duration

SEVERITIES: dict[Outcome, Severity] = {
    "done": Severity.OK,
    "would": Severity.INFO,
    "failed": Severity.ERROR,
    "unknown": Severity.ERROR,
    "held": Severity.WARNING,
    "waiting": Severity.MUTED,
    "in_force": Severity.NONE,
}


def headlines(status: GuardStatus) -> list[tuple[str, Severity]]:
    """Return the sentences that sum up the guard, the most urgent first."""
    lines = []
    if status.leader is None:
        lines.append(("No guard is running. This is what the last one left.", Severity.ERROR))
    if status.breaker:
        text = f"The breaker is open, so it cordons and evicts nothing: {status.breaker}."
        lines.append((text, Severity.ERROR))
    if status.paused:
        lines.append((f"The guard is paused ({status.paused}).", Severity.WARNING))
    if status.leader:
        lines.append((f"Leader: {status.leader}. {_node_counts(status)} {_removals(status)}", Severity.NONE))
    return lines


def _node_counts(status: GuardStatus) -> str:
    if status.gpu_nodes is None or status.tainted_nodes is None:
        return "How many nodes it has tainted and cordoned is unknown."
    return (
        f"Of {plural(status.gpu_nodes, 'GPU node')}, {status.tainted_nodes} tainted and "
        f"{status.cordoned_nodes} cordoned (budget {status.cordon_budget})."
    )


def _removals(status: GuardStatus) -> str:
    if status.evictions_last_hour is None:
        return "How many pods it removed in the last hour is unknown."
    return f"{plural(status.evictions_last_hour, 'pod')} removed in the last hour."


def policy_state(policy: PolicyStatus, now: float) -> str:
    if policy.stuck_since is None:
        return printable(policy.note)
    verb = "stuck" if policy.mode == "act" else "would be stuck"
    stuck = f"{verb} for {format_duration(max(now - policy.stuck_since, 0))}"
    return printable("; ".join(filter(None, (stuck, policy.note))))


def decision_line(decision: GuardDecision) -> str:
    return f"{decision.policy:<9}  {decision.subject}: {decision.verdict}: {decision.message}"
