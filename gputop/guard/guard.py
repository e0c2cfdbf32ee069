"""The running guard: it watches the fleet, contends for the Lease, and runs the rules while it leads."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from gputop.actions.context import ActionContext, Timeouts
from gputop.actions.rbac import AccessReviewer
from gputop.deviceplugin.allocation import read_policies
from gputop.feeds.monitor import Monitor
from gputop.guard.acting import Acting
from gputop.guard.inputs import InputReader
from gputop.guard.journal import Journal
from gputop.guard.performer import Performer
from gputop.guard.permissions import write_permissions
from gputop.guard.policies.limits import tidied
from gputop.guard.policies.observations import Observations
from gputop.guard.policies.placement import plan_untainting
from gputop.guard.policies.rules import RULES, Rule
from gputop.guard.policies.situation import Situation
from gputop.guard.policies.state import STATUS_ANNOTATION, GuardState
from gputop.guard.pretending import Pretending
from gputop.guard.rule_runner import RuleRunner
from gputop.guard.status import StatusKeeper
from gputop.kube.lease import GUARD_NAME, Lease, LeaseBusyError
from gputop.model.fleet import Fleet
from gputop.model.guard import GuardDecision, GuardStatus, Mode, Policy
from gputop.model.k8s.objects import Node
from gputop.plan.why import Why
from gputop.util.errors import GputopError
from gputop.util.text import name_list

_PLUGIN_CONFIG_SECONDS = 300
_AFTER_ERROR_SECONDS = 2
_REST_FACTOR = 20
"""A rule rests this many times as long as it took of the CPU, so that a large fleet slows it evenly."""
_LONGEST_REST = 2


class Guard:
    """The guard of one cluster. `monitor` must be started.

    It writes nothing, and needs no Lease, unless a policy acts or `publish` is set.
    """

    def __init__(
        self,
        monitor: Monitor,
        modes: Mapping[Policy, Mode],
        *,
        publish: bool = False,
        on_decision: Callable[[GuardDecision], None] = lambda decision: None,
        tell: Callable[[str], None] = lambda text: None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.modes = modes
        self.writes = publish or "act" in modes.values()
        self.is_leading = False
        self.journal = Journal(on_decision, demo=monitor.demo)
        self.left_tainted: list[str] = []
        """The nodes that the stop could not clear."""
        self._context = ActionContext(monitor, dry_run="none" if self.writes else "client", timeouts=timeouts)
        self._monitor, self._clock, self._tell = monitor, monitor.clock, tell
        self._seen = Observations(monitor.settings)
        self._status = StatusKeeper(modes, self.journal, tell)
        self._pretending = Pretending()
        self._acting: Acting | None = None
        self._holder = f"{socket.gethostname()} (run {self._context.run_id})"

    @property
    def status(self) -> GuardStatus:
        return replace(self._status.latest, leader=self._holder if self.is_leading else None)

    async def run(self) -> NoReturn:
        """Run until cancelled, and then take the taints off and give up the Lease."""
        fleet = await self._monitor.settled()
        if self.writes:
            await self._check_permissions()
        await self._read_plugin_config(fleet)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._observe())
                tasks.create_task(self._contend() if self.writes else self._run_rules(lambda: True))
        except* GputopError as errors:
            raise errors.exceptions[0] from None
        raise AssertionError("The guard's tasks never end by themselves.")

    def _fleet(self) -> Fleet:
        fleet = self._monitor.fleet()
        self._seen.update(fleet)
        self.journal.demo = fleet.demo
        return fleet

    def _look(self, performer: Performer) -> Situation:
        fleet = performer.see(self._fleet())
        return Situation(fleet, self._monitor.settings, self._seen, performer.state)

    async def _check_permissions(self) -> None:
        context = self._context
        needed = write_permissions([policy for policy, mode in self.modes.items() if mode == "act"])
        if missing := await context.retry.read(partial(AccessReviewer(context.api).missing, needed)):
            raise GputopError(
                f"Forbidden: context {context.api.context} is missing the RBAC permission to "
                f"{'; '.join(missing)}. Ask for it, or leave out --act and --publish to only report."
            )
        context.user = f"the guard ({await context.retry.read(context.api.whoami)})"

    async def _read_plugin_config(self, fleet: Fleet) -> None:
        if self.modes["placement"] != "off":
            with suppress(GputopError):  # The last answer stands.
                self._seen.allocation_policies = await read_policies(self._context.api, fleet)

    async def _observe(self) -> NoReturn:
        """A guard that stands by watches too, so that it knows the recent past when it takes over."""
        read_at = self._clock.monotonic()
        while True:
            performer = self._acting if self._acting and self.is_leading else self._pretending
            situation = self._look(performer)
            self._status.update(situation, is_real=performer.is_real)
            if self._clock.monotonic() - read_at >= _PLUGIN_CONFIG_SECONDS:
                await self._read_plugin_config(situation.fleet)
                read_at = self._clock.monotonic()
            await self._clock.sleep(self._seen.slowdown)

    async def _contend(self) -> NoReturn:
        context, seconds = self._context, self._context.timeouts.lease
        lease = Lease(
            context.api,
            self._holder,
            seconds,
            clock=self._clock,
            retry=context.retry,
            name=GUARD_NAME,
            notes=lambda: {STATUS_ANNOTATION: msgspec.json.encode(self._status.latest).decode()},
        )
        self._acting = Acting(self._monitor, lease, context.user, context.timeouts, self._tell)
        try:
            while True:
                await self._acquire(lease)
                self.is_leading = True
                self._tell("This guard leads.")
                await self._run_rules(lambda: lease.is_fresh)
                self.is_leading = False
                self._tell("This guard has lost its Lease, and changes nothing until it has it again.")
                self.journal.clear()
                await lease.release()
        finally:
            with suppress(GputopError):  # The taints and the Lease expire.
                await context.clean_up(self._stop(lease))

    async def _acquire(self, lease: Lease) -> None:
        said = ""
        while True:
            try:
                return await lease.acquire()
            except LeaseBusyError as error:
                text = f"Standing by: {error.holder} leads."
            except GputopError as error:
                text = f"Cannot take the Lease. {error}"
            if text != said:
                self._tell(said := text)
            await self._clock.sleep(self._context.timeouts.lease / 8)

    async def _stop(self, lease: Lease) -> None:
        context, was_leading, self.is_leading = self._context, self.is_leading, False
        try:
            if was_leading and self._acting and self.modes["placement"] == "act":
                why = Why("the guard has stopped", "stopped")
                watched = (view.node for view in self._monitor.fleet().by_name.values() if view.node)
                self.left_tainted = [node.name for node in plan_untainting(watched, why).nodes("untaint")]
                # The watch may not show the last taints yet.
                nodes = await context.retry.read(partial(context.api.list, "/api/v1/nodes", Node))
                plan = plan_untainting(nodes, why)
                result = await self._acting.run(plan)
                cleared = [step.target.name for step in result.steps if step.succeeded]
                self.left_tainted = [node.name for node in plan.nodes("untaint") if node.name not in cleared]
                if cleared:
                    self._tell(f"Took the taint off {name_list(cleared)}.")
        finally:
            await lease.release()

    async def _run_rules(self, may_go_on: Callable[[], bool]) -> None:
        """Run every rule for as long as `may_go_on` allows. A pause or the breaker stops a move half way."""
        performers: list[Performer] = [each for each in (self._acting, self._pretending) if each]
        runners = [self._runner(rule) for rule in RULES if self.modes[rule.policy] != "off"]
        async with asyncio.TaskGroup() as group:
            tasks = {runner: group.create_task(self._repeat(runner)) for runner in runners}
            upkeep = group.create_task(self._tidy(performers))
            was_halted = False
            while may_go_on():
                state = performers[0].state
                self._pretending.state = replace(self._pretending.state, paused=state.paused)
                if (is_halted := bool(state.paused or state.breaker)) and not was_halted:
                    for runner in (each for each in runners if each.rule.needs):
                        tasks[runner].cancel()
                        await asyncio.wait([tasks[runner]])
                        tasks[runner] = group.create_task(self._repeat(runner))
                was_halted = is_halted
                await self._clock.sleep(0.25)
            for task in (upkeep, *tasks.values()):
                task.cancel()

    def _runner(self, rule: Rule) -> RuleRunner:
        acts = rule.is_notice or self.modes[rule.policy] == "act"
        performer = self._acting if acts and self._acting else self._pretending
        reader = InputReader(self._context, acts=performer.is_real)
        return RuleRunner(rule, performer, self.journal, self._look, self._clock, reader)

    async def _repeat(self, runner: RuleRunner) -> NoReturn:
        rule = runner.rule
        while True:
            rest = rule.period_seconds * self._seen.slowdown
            try:
                await runner.round()
            except GputopError as error:
                if self.journal.fail_round(rule, str(error), self._clock.time()) and not rule.is_notice:
                    self._tell(f"{rule.policy} is waiting. {error}")
                rest = _AFTER_ERROR_SECONDS
            await self._clock.sleep(
                max(rest, min(runner.planning_seconds * _REST_FACTOR, rest + _LONGEST_REST))
            )

    async def _tidy(self, performers: list[Performer]) -> NoReturn:
        while True:
            for performer in performers:
                situation = self._look(performer)
                if situation.fleet.connected and tidied(situation) != situation.state:
                    with suppress(GputopError):  # It is tried again.
                        await performer.update(partial(self._tidied, performer))
            await self._clock.sleep(self._seen.slowdown)

    def _tidied(self, performer: Performer, state: GuardState) -> GuardState:
        return tidied(self._look(performer)._replace(state=state))
