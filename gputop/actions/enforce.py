"""The enforce action."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from gputop.actions.base import Action, uninterrupted
from gputop.actions.evictor import PodEvictor
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.preview import FAILED, STUCK, Preview
from gputop.actions.rbac import LEASE_PERMISSIONS, eviction_permissions
from gputop.feeds.monitor import Monitor
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease, read_annotations
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.plan.drain import uses_gpu
from gputop.plan.enforce import (
    OWNER_PAUSE_SECONDS,
    EnforceDecision,
    EnforceOptions,
    full_gpus,
    owner_of,
    plan_enforce,
)
from gputop.plan.gpu_allocation import SUSTAINED_SECONDS
from gputop.plan.preconditions import require_complete_view
from gputop.render.table import Row, Table
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.units import percent

HISTORY_ANNOTATION = "gputop.io/enforced"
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

    def __init__(self, monitor: Monitor, options: EnforceOptions, *, watch: bool = False, **how: Any) -> None:
        super().__init__(monitor, options, **how)
        self._watch = watch
        self._decisions: Sequence[EnforceDecision] = ()
        self._evictor = PodEvictor(self, "")
        self._last_verdicts: dict[str, tuple[Severity, bool]] = {}
        self._unconfirmed: set[str] = set()
        """The GPUs that `observe` gave up on, since no later reading came."""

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
        return {
            decision.gpu_name
            for decision in await self._decide(fleet)
            if decision.early and not fleet.by_name[decision.node].capabilities.has_history
        }

    async def _plan(self) -> Preview:
        fleet = await self.monitor.settled()
        self._decisions = await self._decide(fleet)
        if not self._watch and not any(view.gpus for view in fleet.nodes):
            raise GputopError("No GPU has a current reading, so nothing can be enforced. Check the feed.")
        pods = [decision.pod for decision in self._decisions if decision.pod]
        rows = [
            Row(
                (decision.gpu_name, percent(decision.gpu.fill_ratio), _verdict(decision)),
                _severity(decision),
            )
            for decision in self._decisions
        ]
        summary = f"{plural(len(pods), 'pod')} to evict." if rows else "No GPU is nearly full."
        if self._watch:
            summary += " It then keeps watching, and evicts without asking."
        warnings = []
        if unconfirmed := [
            each.gpu_name for each in self._decisions if each.early and each.gpu_name in self._unconfirmed
        ]:
            warnings.append(
                f"No new reading of {name_list(unconfirmed)} came, so it is "
                "unknown whether it stayed nearly full. "
                "Check the scrape interval."
            )
        blocked = bool(unconfirmed) or any(decision.held for decision in self._decisions)
        preview = Preview(
            title="Enforce VRAM budgets",
            summary=summary,
            command=self._command("enforce", *(["--watch"] if self._watch else [])),
            tables=[Table(("GPU", "FULL", "VERDICT"), rows)],
            warnings=warnings,
            writes=bool(pods) or self._watch,
            code=STUCK if blocked and not pods else 0,
        )
        if self._watch:
            pods = [
                pod
                for view in fleet.nodes
                for pod in view.gpu_pods
                if self.options.namespace in ("", pod.namespace)
            ]
        return await self._checked(preview, [*LEASE_PERMISSIONS, *eviction_permissions(pods)], pods)

    async def _read_history(self) -> dict[str, float]:
        """Return the times of the last hour's evictions, by owner and by GPU UUID.

        They are stored on the Lease, so that the hourly limit applies across runs and machines.
        """
        try:
            text = (await read_annotations(self.api)).get(HISTORY_ANNOTATION, "{}")
            history = msgspec.json.decode(text, type=dict[str, float])
        except msgspec.DecodeError:
            return {}
        except ApiError as error:
            # Taking the Lease needs the same permission, so no eviction can follow from an empty history.
            if error.status == 403:
                return {}
            raise
        return {key: at for key, at in history.items() if self.clock.time() - at < OWNER_PAUSE_SECONDS}

    async def _decide(self, fleet: Fleet) -> list[EnforceDecision]:
        require_complete_view(fleet, "enforce")
        settings = self.monitor.settings
        views = {view.name: view for view, _ in full_gpus(fleet, settings, self.options.selector)}
        if not views:
            return []
        pods = [pod for view in views.values() for pod in view.pods if uses_gpu(pod, view)]
        return plan_enforce(
            fleet,
            await read_plan_inputs(self.api, fleet, pods),
            settings,
            self.options,
            await self._read_history(),
        )

    async def _run(self) -> int:
        if not self._watch:
            return await self._evict_round({decision.pod.uid for decision in self._decisions if decision.pod})
        while True:
            try:
                decisions = await self._decide(self.monitor.fleet())
                for decision in decisions:
                    self._report_decision(decision)
                to_evict = {decision.pod.uid for decision in decisions if decision.pod}
                if to_evict and not self.is_dry_run:
                    await self._evict_round(to_evict)
            except GputopError as error:
                self.say("enforce", f"is waiting: {error}", Severity.WARNING)
            await self.clock.sleep(self.monitor.settings.interval)

    def _report_decision(self, decision: EnforceDecision) -> None:
        """Report a GPU only when its verdict changes, since the values change with every reading."""
        if self._last_verdicts.get(decision.gpu.uuid) != (verdict := (_severity(decision), decision.early)):
            self._last_verdicts[decision.gpu.uuid] = verdict
            self.say(
                decision.gpu_name,
                f"is {percent(decision.gpu.fill_ratio)} full: {decision.text}",
                Severity.WARNING,
            )

    async def _evict_round(self, shown: Collection[str]) -> int:
        """Evict those of the `shown` pods, by uid, that fresh readings still select.

        The Lease is held only for the round, so that `enforce --watch` does not lock rebalance out.
        """
        if self.is_dry_run:
            errors = [
                await self._evict(decision, decision.pod) for decision in self._decisions if decision.pod
            ]
            return FAILED if any(errors) else 0
        code, not_evicted = 0, set(shown)
        async with self.leased() as lease:
            for decision in await self._decide(await self.monitor.refresh()):
                if decision.pod is not None and decision.pod.uid in shown:
                    not_evicted.discard(decision.pod.uid)
                    code = max(
                        code, await uninterrupted(self._record_and_evict(decision, decision.pod, lease))
                    )
        for decision in self._decisions:
            if decision.pod is not None and decision.pod.uid in not_evicted:
                self.say(decision.pod.key, "not evicted: its GPU's readings have changed", Severity.MUTED)
        return code

    async def _record_and_evict(self, decision: EnforceDecision, pod: Pod, lease: Lease) -> int:
        """Record the eviction on the Lease, then evict the pod.

        In that order, a crash cannot make an owner lose two pods in an hour.
        """
        history = await self._read_history() | {decision.gpu.uuid: self.clock.time()}
        await lease.renew(_history_annotation(history | {owner_of(pod): self.clock.time()}))
        error = await self._evict(decision, pod)
        # Only a refusal clears the owner's record: with no response, the eviction may have happened.
        if error is not None and error.status:
            await lease.renew(_history_annotation(history))
        return FAILED if error else 0

    async def _evict(self, decision: EnforceDecision, pod: Pod) -> ApiError | None:
        try:
            await self._evictor.send(
                pod, f"from {decision.gpu_name}, which stayed nearly full: {decision.text}"
            )
        except ApiError as error:
            self._evictor.fail(pod, error)
            return error
        self.say(pod.key, "evicted", Severity.OK, f"pod/{pod.name} evicted")
        return None


def _history_annotation(history: Mapping[str, float]) -> dict[str, str]:
    return {HISTORY_ANNOTATION: msgspec.json.encode({key: int(at) for key, at in history.items()}).decode()}
