"""The interface between a rule and the cluster: for real, or in pretence."""

from collections.abc import Callable
from typing import Protocol

from gputop.actions.results import RunResult
from gputop.guard.policies.state import GuardState
from gputop.model.fleet import Fleet
from gputop.plan.steps import Plan


class Performer(Protocol):
    """Keeps the guard's state, and carries out its plans."""

    is_real: bool

    @property
    def state(self) -> GuardState: ...

    def see(self, fleet: Fleet) -> Fleet:
        """Return the fleet as this performer's work has left it."""

    async def update(self, change: Callable[[GuardState], GuardState]) -> None:
        """Store what `change` returns for the latest state. It may be called more than once."""

    async def run(self, plan: Plan) -> RunResult: ...
