"""Works out the guard's status, and says when something about it changes."""

from collections.abc import Callable, Mapping

from gputop.guard.journal import SHOWN, Journal
from gputop.guard.policies.limits import cordon_budget
from gputop.guard.policies.placement import guard_taints
from gputop.guard.policies.situation import Situation
from gputop.guard.policies.state import GuardState
from gputop.guard.policies.support import support_for
from gputop.model.guard import GuardStatus, Mode, Policy, PolicyStatus
from gputop.model.k8s.cordon import guard_fault

_NOTICES_SECONDS = 60
"""The least time between two reports of the feeds' problems, whose words can change with each reading."""
_VERBS: dict[Mode, str] = {"off": "is off", "report": "only reports", "act": "acts"}


def describe_policy(policy: PolicyStatus) -> str:
    return f"{policy.name} {_VERBS[policy.mode]}" + (f" ({policy.note})." if policy.note else ".")


class StatusKeeper:
    """Holds the latest status. `tell` is called with a sentence for each change that matters."""

    def __init__(self, modes: Mapping[Policy, Mode], journal: Journal, tell: Callable[[str], None]) -> None:
        self.latest = GuardStatus()
        self._modes, self._journal, self._tell = modes, journal, tell
        self._blind_since: dict[Policy, float] = {}
        self._notices: set[str] = set()
        self._notices_at = 0.0

    def update(self, situation: Situation, *, is_real: bool) -> None:
        """Unless `is_real`, the situation has what a guard that only reports would have done.

        What is really tainted, cordoned and evicted is then unknown.
        """
        fleet, before = situation.fleet, self.latest
        state = situation.state if is_real else GuardState()
        nodes = [view.node for view in fleet.nodes if view.node]
        self.latest = status = GuardStatus(
            demo=fleet.demo,
            paused=state.paused or None,
            breaker=state.breaker or None,
            gpu_nodes=len(fleet.nodes),
            tainted_nodes=sum(bool(guard_taints(node)) for node in nodes) if is_real else None,
            cordoned_nodes=sum(guard_fault(node) is not None for node in nodes) if is_real else None,
            cordon_budget=cordon_budget(situation),
            evictions_last_hour=state.removed_in_last_hour(fleet.now) if is_real else None,
            policies=tuple(self._policy_status(policy, situation) for policy in self._modes),
            standing=tuple(self._journal.standing()[:SHOWN]),
            recent=tuple(self._journal.recent),
        )
        for text in _changes(before, status, is_real=is_real):
            self._tell(text)
        if fleet.now - self._notices_at >= _NOTICES_SECONDS and (new := set(fleet.notices) - self._notices):
            self._notices, self._notices_at = set(fleet.notices), fleet.now
            for notice in sorted(new):
                self._tell(f"warning: {notice}")

    def _policy_status(self, policy: Policy, situation: Situation) -> PolicyStatus:
        mode, journal = self._modes[policy], self._journal
        if mode == "off":
            return PolicyStatus(name=policy, mode=mode, nodes=0)
        nodes, note = support_for(policy, situation)
        if nodes or not situation.fleet.nodes:
            self._blind_since.pop(policy, None)
        else:
            self._blind_since.setdefault(policy, situation.fleet.now)
        return PolicyStatus(
            name=policy,
            mode=mode,
            nodes=nodes,
            note=journal.error_of(policy) or note,
            stuck_since=journal.stuck_since(policy) or self._blind_since.get(policy),
        )


def _changes(before: GuardStatus, now: GuardStatus, *, is_real: bool) -> list[str]:
    had_nodes = {policy.name: bool(policy.nodes) for policy in before.policies}
    texts = [describe_policy(each) for each in now.policies if had_nodes.get(each.name) != bool(each.nodes)]
    if is_real and now.paused != before.paused:
        texts.append(f"Paused ({now.paused})." if now.paused else "Resumed.")
    if is_real and now.breaker != before.breaker:
        texts.append(f"The breaker is open: {now.breaker}." if now.breaker else "The breaker is closed.")
    return texts
