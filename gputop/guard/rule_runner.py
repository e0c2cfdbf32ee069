"""Runs one rule, round after round: read, plan, pass the limits, perform, and account for it."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from gputop.actions.result_text import describe
from gputop.actions.results import RunResult, StepResult
from gputop.guard.inputs import InputReader
from gputop.guard.journal import Journal, outcome_of_skipping
from gputop.guard.performer import Performer
from gputop.guard.policies.limits import IDLE_WARNING, admit, settled
from gputop.guard.policies.rules import Rule
from gputop.guard.policies.situation import Situation, warning
from gputop.guard.policies.state import GuardState
from gputop.model.guard import GuardDecision, Outcome
from gputop.plan.preconditions import require_complete_view
from gputop.plan.steps import RENEWAL, Plan, Step
from gputop.plan.why import Why
from gputop.util.clock import Clock

NOTICE_SECONDS = 1800
"""How often a tenant's Event is repeated while its cause lasts. The API server keeps one for an hour."""
_PLAN_SECONDS = 2
"""How long a round's plans are good for. What is left after that is planned again, from new readings."""
_FIRST_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 300


class _Wait(NamedTuple):
    """The time before a step is made again, and the failure that it is due to, if any."""

    until: float
    seconds: float
    failure: GuardDecision | None = None


class RuleRunner:
    """One rule with its performer. `look` returns the present situation, as that performer sees it."""

    def __init__(
        self,
        rule: Rule,
        performer: Performer,
        journal: Journal,
        look: Callable[[Performer], Situation],
        clock: Clock,
        reader: InputReader | None = None,
    ) -> None:
        self.rule = rule
        self.planning_seconds = 0.0
        """The CPU time that the last round took to plan. Waiting for a busy machine's CPU does not count."""
        self._performer, self._journal, self._look, self._reader = performer, journal, look, reader
        self._clock = clock
        self._waits: dict[tuple[str, str, str], _Wait] = {}

    async def round(self) -> None:
        """Raises GputopError if the rule cannot plan."""
        cpu_before = time.thread_time()
        if (situation := await self._read()) is None:
            return
        began, now = situation.fleet.monotonic, situation.fleet.now
        self._waits = {
            key: wait for key, wait in self._waits.items() if began < wait.until + _LONGEST_RETRY_SECONDS
        }
        standing: list[GuardDecision] = []
        plans = list(self.rule.plan(situation))
        self.planning_seconds = time.thread_time() - cpu_before
        deadline = self._clock.monotonic() + _PLAN_SECONDS
        for plan in plans:
            standing += (
                self._decision(step, outcome_of_skipping(step.why.code, is_real=self._performer.is_real), now)
                for step in plan.steps
                if step.skipped
            )
            due, failures = self._due_part(plan, began)
            standing += failures
            if due is not None and self._clock.monotonic() < deadline:
                standing += await self._perform(due, situation)
        self._journal.end_round(self.rule, standing, now)

    async def _read(self) -> Situation | None:
        """Return the situation with the rule's inputs, or None if it changed while they were read."""
        situation, reader, needs = self._look(self._performer), self._reader, self.rule.needs
        require_complete_view(situation.fleet, "decide", readings=False)
        if reader is None or needs is None:
            return situation
        before = reader.inputs
        await reader.read(needs(situation._replace(inputs=before)), situation.fleet)
        if reader.inputs is before:
            return situation._replace(inputs=before)
        situation = self._look(self._performer)._replace(inputs=reader.inputs)
        return situation if situation.fleet.connected and reader.covers(needs(situation)) else None

    def _due_part(self, plan: Plan, now: float) -> tuple[Plan | None, list[GuardDecision]]:
        """Return the plan without the steps that must wait, and the failures that they wait for."""
        waits = {
            _key(step): wait
            for step in plan.todo
            if (wait := self._waits.get(_key(step))) and now < wait.until
        }
        due = tuple(step for step in plan.todo if _key(step) not in waits)
        failures = [wait.failure for wait in waits.values() if wait.failure]
        # Only taints are independent of the other steps of their plan.
        is_due = due and (plan.procedure == "taint" or not waits)
        return plan._replace(steps=due) if is_due else None, failures

    async def _perform(self, plan: Plan, situation: Situation) -> list[GuardDecision]:
        """Run the plan if the limits allow it, and return the decisions that stand afterwards."""
        performer, now = self._performer, situation.fleet.now
        steps = [step for step in plan.todo if step.operation != "stop"]
        if refusal := await self._admit(plan, situation):
            held = (step._replace(why=Why(f"{step.why}, but {refusal}", refusal.code)) for step in steps)
            outcome = outcome_of_skipping(refusal.code, is_real=performer.is_real)
            return [] if self.rule.is_notice else [self._decision(step, outcome, now) for step in held]

        result = await performer.run(plan)
        ended = self._look(performer).fleet
        standing = [
            each for step in steps if (each := self._account(step, result, ended.now, ended.monotonic))
        ]
        if self._reader:
            self._reader.forget()
        if result.cancelled:
            raise asyncio.CancelledError  # What was entered before the run stays counted.
        done = {step.target.uid for step in plan.todo if _result_of(step, result).state == "done"}
        undone = {step.target.uid for step in plan.todo if not _may_have_applied(step, result)}

        def settle(state: GuardState) -> GuardState:
            return settled(state, plan, done, undone, ended.now)

        if settle(performer.state) != performer.state:
            await performer.update(settle)
        return standing

    async def _admit(self, plan: Plan, situation: Situation) -> Why | None:
        """Enter the plan in the state, or return why it may not run."""
        performer, policy = self._performer, self.rule.policy
        known = performer.state
        refusal, state = admit(plan, policy, situation._replace(state=known))
        if state == known and (refusal or not (plan.pods or plan.procedure == "cordon")):
            return refusal
        opens_breaker = False

        def enter(latest: GuardState) -> GuardState:
            nonlocal refusal, opens_breaker
            refusal, state = admit(plan, policy, situation._replace(state=latest))
            opens_breaker = bool(state.breaker) and not latest.breaker
            return state

        await performer.update(enter)
        if opens_breaker:
            text = (
                f"The guard's breaker is open: {performer.state.breaker}. It cordons and evicts nothing "
                "until `gputop guard --reset`."
            )
            event = warning(plan.todo[0].target, text, "guard_breaker_open")
            result = await performer.run(event)
            self._account(event.steps[0], result, situation.fleet.now, situation.fleet.monotonic)
            if result.cancelled:
                raise asyncio.CancelledError
        return refusal

    def _account(self, step: Step, run: RunResult, now: float, monotonic: float) -> GuardDecision | None:
        """Put the step's result in the journal. Return the decision if it has failed, and so stands."""
        result, key = _result_of(step, run), _key(step)
        last = self._waits.pop(key, None)
        if result.state == "done":
            if step.operation == "warn" and step.why.code != IDLE_WARNING:
                self._waits[key] = _Wait(monotonic + NOTICE_SECONDS, 0)
            if step.why.code != RENEWAL:
                self._journal.add(
                    self.rule, self._decision(step, "done" if self._performer.is_real else "would", now)
                )
            return None
        failure = None
        if result.state != "not_needed" and not (run.cancelled and result.reason == "not_started"):
            is_open = result.state == "unknown" or result.reason == "not_applied"
            detail = describe(result) if result.reason != "not_started" else ""
            detail = ". ".join(filter(None, (detail, "" if result.detail else run.error)))
            failure = self._decision(step, "unknown" if is_open else "failed", now, detail)
            self._journal.add(self.rule, failure)
        seconds = min(
            2 * last.seconds if last and last.seconds else _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS
        )
        self._waits[key] = _Wait(monotonic + seconds, seconds, failure)
        return failure

    def _decision(self, step: Step, outcome: Outcome, now: float, detail: str = "") -> GuardDecision:
        return self._journal.decision(self.rule, step, outcome, now, detail)


def _key(step: Step) -> tuple[str, str, str]:
    return (
        step.operation,
        step.target.uid or step.target.name,
        step.why.code if step.operation == "warn" else "",
    )


def _result_of(step: Step, run: RunResult) -> StepResult:
    results = (each for each in run.of(step.operation) if each.target.uid == step.target.uid)
    return next(results, StepResult(step.operation, step.target, "not_started"))


def _may_have_applied(step: Step, run: RunResult) -> bool:
    """A move has its eviction as a result of its own."""
    return any(each.counts_as_made for each in run.steps if each.target.uid == step.target.uid)
