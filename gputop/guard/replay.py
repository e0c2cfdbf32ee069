"""Runs the rules over a recording, and reports what they would have done."""

import math
from collections.abc import Callable, Mapping

from gputop.guard.journal import Journal
from gputop.guard.performer import Performer
from gputop.guard.policies.limits import tidied
from gputop.guard.policies.observations import Observations
from gputop.guard.policies.rules import RULES
from gputop.guard.policies.situation import Situation
from gputop.guard.pretending import Pretending
from gputop.guard.rule_runner import RuleRunner
from gputop.guard.status import StatusKeeper
from gputop.history.past import Past
from gputop.model.fleet import Fleet
from gputop.model.guard import Mode, Policy
from gputop.model.settings import Settings
from gputop.util.clock import StoppedClock
from gputop.util.errors import GputopError

CAVEAT = (
    "A recording has no PodDisruptionBudgets, workloads or namespaces, and its pods do not react. So a live "
    "guard may have done less, and knows of opt-ins on namespaces."
)


class Replay:
    """A guard that only reports, and whose time is that of the moments it is given."""

    def __init__(
        self, settings: Settings, modes: Mapping[Policy, Mode], journal: Journal, tell: Callable[[str], None]
    ) -> None:
        self._settings, self._journal, self._tell = settings, journal, tell
        self._fleet = Fleet()
        self._seen = Observations(settings)
        self._pretending = Pretending()
        self._status = StatusKeeper(modes, journal, tell)
        clock = StoppedClock(0)
        self._runners = [
            RuleRunner(rule, self._pretending, journal, self._look, clock)
            for rule in RULES
            if modes[rule.policy] != "off"
        ]

    async def step(self, fleet: Fleet) -> None:
        self._fleet, self._journal.demo = fleet, fleet.demo
        self._seen.update(fleet)
        if not fleet.nodes:
            return
        self._status.update(self._look(self._pretending), is_real=False)
        self._pretending.state = tidied(self._look(self._pretending))
        for runner in self._runners:
            try:
                await runner.round()
            except GputopError as error:
                if self._journal.fail_round(runner.rule, str(error), fleet.now) and not runner.rule.is_notice:
                    self._tell(f"{runner.rule.policy} would be waiting. {error}")

    async def run(self, past: Past, progress: Callable[[float], None]) -> tuple[float, float]:
        """Go through all of it, and return its first and its last time."""
        start, end = await past.span()
        start = end if start is None else start
        step = max(await past.reading_interval(end), 1)
        count = math.ceil((end - start) / step)
        for number in range(count + 1):
            await self.step(await past.fleet_at(min(start + number * step, end)))
            progress(number / max(count, 1))
        return start, end

    def _look(self, performer: Performer) -> Situation:
        return Situation(performer.see(self._fleet), self._settings, self._seen, performer.state)
