"""The enforce action."""

from collections.abc import Callable, Sequence
from typing import Any

from gputop.actions.base import Action, Description
from gputop.actions.procedures.enforce import decide
from gputop.actions.registry import Request
from gputop.feeds.monitor import Monitor
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.plan.enforce import EnforceDecision, EnforceOptions, enforce_steps
from gputop.plan.eviction_outcomes import EvictionOutcome, simulate_evictions
from gputop.plan.fit import Placement
from gputop.plan.gpu_allocation import SUSTAINED_SECONDS
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.render.table import Row, Table
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background
from gputop.util.units import percent

SCRAPE_WAIT_SECONDS = 120
"""How long past the minute `observe` waits for Prometheus to scrape again."""
_LONGEST_PAUSE_SECONDS = 10


def _severity(decision: EnforceDecision) -> Severity:
    if decision.pod:
        return Severity.ERROR
    if decision.held or decision.early:
        return Severity.WARNING
    return Severity.MUTED


def _verdict(decision: EnforceDecision) -> str:
    verb = "evict" if decision.pod else "leave"
    return f"{verb}: {decision.text}"


class Enforce(Action[EnforceOptions]):
    """The action that evicts the pod furthest over its VRAM budget from a GPU that stays nearly full."""

    NAME = "enforce"

    def __init__(self, monitor: Monitor, options: EnforceOptions, *, watch: bool = False, **how: Any) -> None:
        super().__init__(monitor, options, **how)
        self._watch = watch
        self._decisions: Sequence[EnforceDecision] = ()
        self._unconfirmed: set[str] = set()
        """The GPUs that `observe` gave up on, since no later reading came."""

    async def prepare(self, tell: Callable[[str], None]) -> None:
        if not self._watch and await self.must_observe_first():
            tell("A GPU is nearly full, and this feed has no history. Observing it for a minute first.")
            await self.observe()

    async def must_observe_first(self) -> bool:
        """True if a GPU is nearly full and its feed has no history, so we must observe it for 60 s first."""
        return bool(await self._gpus_to_observe())

    async def observe(self) -> None:
        """Wait until the GPUs that are nearly full now have stayed so for a minute, or have recovered."""
        pause, began = self.monitor.settings.interval, self.clock.monotonic()
        self._unconfirmed = await self._gpus_to_observe()
        while self._unconfirmed and self.clock.monotonic() - began < SUSTAINED_SECONDS + SCRAPE_WAIT_SECONDS:
            await self.clock.sleep(pause)
            if self.clock.monotonic() - began >= SUSTAINED_SECONDS:
                # Only a reading from after the minute is missing, and the feed's next poll may be far off.
                await self.monitor.refresh()
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._unconfirmed &= await self._gpus_to_observe()

    async def _gpus_to_observe(self) -> set[str]:
        fleet = await self.monitor.settled()
        decisions, _ = await decide(self, fleet, self.options)
        return {
            decision.gpu_name
            for decision in decisions
            if decision.early and not fleet.by_name[decision.node].capabilities.has_history
        }

    async def _plan(self) -> Plan:
        fleet = await self.monitor.settled()
        decisions, related = await decide(self, fleet, self.options)
        if not self._watch and not any(view.gpus for view in fleet.nodes):
            raise GputopError("No GPU has a current reading, so nothing can be enforced. Check the feed.")
        pods = [decision.pod for decision in decisions if decision.pod]
        outcomes = await in_background(simulate_evictions, pods, Placement(fleet, related)) if pods else []
        by_uid = {outcome.pod.uid: outcome for outcome in outcomes}
        steps = tuple(
            _with_outcome(step, by_uid.get(step.target.uid)) for step in enforce_steps(decisions, fleet)
        )
        warnings = [
            Why(f"{step.target.key}: {text}.", "replacement") for step in steps for text in step.warnings
        ]
        if unconfirmed := [
            each.gpu_name for each in decisions if each.early and each.gpu_name in self._unconfirmed
        ]:
            text = (
                f"No new reading of {name_list(unconfirmed)} came, so it is unknown whether it stayed nearly "
                "full. Check the scrape interval."
            )
            warnings.insert(0, Why(text, "no_reading"))
        self._decisions = decisions
        stuck = not pods and (bool(unconfirmed) or any(decision.held for decision in decisions))
        return Plan("watch" if self._watch else "enforce", self.options, steps, tuple(warnings), stuck=stuck)

    def _describe(self, plan: Plan) -> Description:
        rows = [
            Row(
                (decision.gpu_name, percent(decision.gpu.fill_ratio), _verdict(decision)), _severity(decision)
            )
            for decision in self._decisions
        ]
        summary = f"{plural(len(plan.pods), 'pod')} to evict." if rows else "No GPU is nearly full."
        if self._watch:
            summary += " It then keeps watching, and evicts without asking."
        return Description(
            "Enforce VRAM budgets",
            summary,
            ["--watch"] if self._watch else [],
            [Table(("GPU", "FULL", "VERDICT"), rows)],
        )

    def _pods_at_stake(self, plan: Plan) -> list[Pod]:
        if not self._watch:
            return plan.pods
        pods = (pod for view in self.monitor.fleet().nodes for pod in view.gpu_pods)
        return [pod for pod in pods if self.options.namespace in ("", pod.namespace)]


def _with_outcome(step: Step, outcome: EvictionOutcome | None) -> Step:
    """Add to an eviction what is expected of the pod's replacement."""
    if outcome is None:
        return step
    trouble = () if outcome.kind in ("fits", "unsure") else (f"its replacement {outcome.text}",)
    return step._replace(warnings=(*trouble, *outcome.warnings), destination=outcome.node)


def build_enforce(monitor: Monitor, request: Request, **how: Any) -> Enforce:
    watch = bool(request.flags.get("watch"))
    if watch and how.get("dry_run") == "client":
        # A watch has no single plan to show, and a client dry run would stop after the preview.
        how["dry_run"] = "server"
    options = EnforceOptions(namespace=request.namespace, **request.without("watch"))
    return Enforce(monitor, options, watch=watch, **how)
