"""The metrics of `gputop guard --listen`."""

from collections import Counter

from gputop.guard.guard import Guard
from gputop.model.snapshot import Snapshot
from gputop.util.clock import Clock
from gputop_exporter.metrics_writer import MetricsWriter, labels


class GuardCollector:
    """The `Collector` of a running guard."""

    def __init__(self, guard: Guard, clock: Clock) -> None:
        self._guard, self._clock = guard, clock

    async def watch(self) -> None:
        """Do nothing: the guard is run by its command."""

    async def round(self, timeout: float | None) -> Snapshot:
        return Snapshot(role="guard")

    def write(self, page: MetricsWriter) -> None:
        guard, status = self._guard, self._guard.status
        runs_policies = guard.is_leading or not guard.writes
        page.add("guard_leader", "", runs_policies)
        standing = Counter(
            (each.policy, each.action, each.reason, each.outcome) for each in guard.journal.standing()
        )
        for name, counts in (
            ("guard_actions_total", guard.journal.counts),
            ("guard_standing_decisions", standing),
        ):
            for (policy, action, reason, outcome), count in counts.items():
                page.add(name, labels(policy=policy, action=action, reason=reason, outcome=outcome), count)
        if not runs_policies:
            return
        if guard.writes:  # One that only reports does not read the Lease, which holds these.
            page.add("guard_paused", "", status.paused is not None)
            page.add("guard_breaker_open", "", status.breaker is not None)
        page.add("guard_tainted_nodes", "", status.tainted_nodes)
        page.add("guard_cordoned_nodes", "", status.cordoned_nodes)
        page.add("guard_cordon_budget_nodes", "", status.cordon_budget)
        page.add("guard_recent_evictions", "", status.evictions_last_hour)
        now = self._clock.time()
        for each in status.policies:
            series = labels(policy=each.name, mode=each.mode)
            page.add("guard_policy_info", series, 1)
            if each.mode != "off":
                page.add("guard_policy_supported_nodes", labels(policy=each.name), each.nodes)
                page.add("guard_policy_stuck_seconds", series, round(max(now - (each.stuck_since or now), 0)))

    async def aclose(self) -> None:
        """Do nothing."""
