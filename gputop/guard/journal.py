"""The guard's account of itself: what it has done lately, what stands now, and which policy is stuck."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable

from msgspec.structs import replace

from gputop.actions.result_text import subject_of
from gputop.guard.policies.rules import Rule
from gputop.model.guard import GuardDecision, Outcome, Policy
from gputop.model.k8s.objects import Node, Pod
from gputop.plan.steps import Step
from gputop.util.text import printable

SHOWN = 25
"""How many standing and recent decisions a status has. It is stored with each renewal of the Lease."""
_MAX_MESSAGE_CHARS = 400
_IN_FORCE = ("tainted", "cordoned")
_HELD = ("blocked", "cap", "breaker", "paused", "repeat_offender", "needs_reset", "repeated_fault")
_URGENCY: tuple[Outcome, ...] = ("failed", "unknown", "held", "waiting", "in_force", "would")


def outcome_of_skipping(code: str, *, is_real: bool) -> Outcome:
    if code in _IN_FORCE:
        return "in_force" if is_real else "would"
    return "held" if code in _HELD else "waiting"


class Journal:
    """Collects the decisions of all rules, and passes each new one on."""

    def __init__(self, on_decision: Callable[[GuardDecision], None], *, demo: bool) -> None:
        self.recent: deque[GuardDecision] = deque(maxlen=SHOWN)
        """The newest first."""
        self.counts: Counter[tuple[Policy, str, str, Outcome]] = Counter()
        """By policy, action, reason and outcome."""
        self.demo = demo
        self._on_decision = on_decision
        self._standing: dict[Rule, dict[Hashable, GuardDecision]] = {}
        self._errors: dict[Rule, str] = {}
        self._stuck_since: dict[Rule, float] = {}

    def decision(
        self, rule: Rule, step: Step, outcome: Outcome, now: float, detail: str = ""
    ) -> GuardDecision:
        target, text = step.target, printable(f"{step.why}: {detail}" if detail else step.why)
        node = (
            target.name
            if isinstance(target, Node)
            else target.spec.node_name
            if isinstance(target, Pod)
            else ""
        )
        return GuardDecision(
            demo=self.demo,
            at=round(now, 3),
            policy=rule.policy,
            action=step.operation,
            outcome=outcome,
            subject=subject_of(target),
            node=node or None,
            reason=step.why.code,
            message=str(text) if len(text) <= _MAX_MESSAGE_CHARS else text[: _MAX_MESSAGE_CHARS - 1] + "…",
        )

    def add(self, rule: Rule, decision: GuardDecision) -> None:
        """Enter something that was done, tried or pretended."""
        if not rule.is_notice:  # Those come by the dozen.
            self.recent.appendleft(decision)
        self.counts[decision.policy, decision.action, decision.reason, decision.outcome] += 1
        self._on_decision(decision)

    def end_round(self, rule: Rule, standing: Iterable[GuardDecision], now: float) -> None:
        """Replace the rule's standing decisions. A new one is passed on, unless it follows an action."""
        before = self._standing.get(rule, {})
        after: dict[Hashable, GuardDecision] = {}
        for decision in standing:
            key = (decision.subject, decision.action, decision.reason, decision.outcome)
            after[key] = replace(decision, at=before[key].at) if key in before else decision
            if key not in before and decision.outcome in ("held", "waiting"):
                self._on_decision(decision)
        self._standing[rule] = after
        self._errors.pop(rule, None)
        if any(decision.outcome in ("failed", "unknown", "held") for decision in after.values()):
            self._stuck_since.setdefault(rule, now)
        else:
            self._stuck_since.pop(rule, None)

    def fail_round(self, rule: Rule, error: str, now: float) -> bool:
        """Note that the rule could not plan. Return whether its last round had gone well."""
        is_new = rule not in self._errors
        self._errors[rule] = printable(error)[:_MAX_MESSAGE_CHARS]
        self._stuck_since.setdefault(rule, now)
        return is_new

    def clear(self) -> None:
        """Forget what stands, when another guard has taken over."""
        self._standing, self._errors, self._stuck_since = {}, {}, {}

    def standing(self) -> list[GuardDecision]:
        decisions = (decision for by_key in self._standing.values() for decision in by_key.values())
        return sorted(decisions, key=lambda decision: (_URGENCY.index(decision.outcome), -decision.at))

    def error_of(self, policy: Policy) -> str:
        return next((error for rule, error in self._errors.items() if rule.policy == policy), "")

    def stuck_since(self, policy: Policy) -> float | None:
        return min((at for rule, at in self._stuck_since.items() if rule.policy == policy), default=None)
