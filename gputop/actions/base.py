"""The base class of all actions: it makes a plan, draws its preview, and hands it to the executor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from gputop.actions.context import ActionContext, DryRun, Timeouts
from gputop.actions.executor import execute_plan
from gputop.actions.option_flags import equivalent_command
from gputop.actions.preview import STUCK, ActionResult, Description, Preview, Progress
from gputop.actions.rbac import AccessReviewer, Permission, event_permissions, permissions_for
from gputop.actions.registry import ACTIONS, Need
from gputop.actions.result_text import closing_lines
from gputop.actions.results import RunResult
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.k8s.objects import Pod
from gputop.plan.caps import NO_CAPS, Caps
from gputop.plan.steps import Plan, Target, cap_refusals, timeout_of
from gputop.plan.why import Why
from gputop.util.errors import GputopError

__all__ = ["Action", "Description", "DryRun", "Timeouts"]

Options = TypeVar("Options", bound=Record)


class Action(ActionContext, ABC, Generic[Options]):
    """A command that changes the cluster, in two steps: `plan`, then `execute`.

    Call `plan` again after any change to `options`. `execute` does what the last preview showed.
    """

    NAME: ClassVar[str]
    """The action's entry in the registry."""

    def __init__(
        self,
        monitor: Monitor,
        options: Options,
        *,
        dry_run: DryRun = "none",
        timeouts: Timeouts | None = None,
        caps: Caps = NO_CAPS,
    ) -> None:
        super().__init__(monitor, dry_run=dry_run, timeouts=timeouts, caps=caps)
        self.options = options
        self.timeout = timeout_of(options)
        self.planned: Plan | None = None
        """The plan that the last preview was drawn from."""
        self.planning_stage = ""
        """How far `plan` has come, for an action that tells."""
        self.result: RunResult | None = None
        """The typed result of the last run."""
        self._access = AccessReviewer(self.api)

    @property
    def name(self) -> str:
        return self.NAME

    async def prepare(self, tell: Callable[[str], None]) -> None:
        """Do any slow work that a command does before it plans, and `tell` the user of it."""

    async def wait_to_go_on(self, tell: Callable[[str], None]) -> bool:
        """After a plan that was stuck, wait for what it lacked. Return whether to plan again."""
        return False

    async def plan(self) -> Preview:
        """Make the plan, and return its preview. Nothing is changed."""
        self.planned = None
        self.user = self.user or await self.api.whoami()
        plan = await self._plan()
        title, summary, arguments, tables, diff = self._describe(plan)
        refusals = (*plan.refusals, *cap_refusals(plan.pods, self.caps))
        self.planned = plan = await self._checked(plan._replace(refusals=refusals, caps=self.caps))
        return Preview(
            title=title,
            summary=summary,
            command=equivalent_command((self.name, *arguments), plan.options, self.monitor.ref, plan.caps),
            tables=tables,
            warnings=plan.warnings,
            refusals=plan.refusals,
            writes=plan.writes,
            code=STUCK if plan.stuck else 0,
            diff=diff,
        )

    async def execute(self, report: Callable[[Progress], None]) -> ActionResult:
        """Run the plan of the last preview, calling `report` with each step.

        Cancel the task to stop it; the result then describes the state that is left.
        """
        if (plan := self.planned) is None:
            raise GputopError("Nothing was changed: there is no plan that may be carried out.")
        self.result = result = await execute_plan(self, plan, report)
        lines = closing_lines(plan, result, self.monitor.ref, is_dry_run=self.is_dry_run)
        return ActionResult(result.code, tuple(lines))

    @abstractmethod
    async def _plan(self) -> Plan: ...

    @abstractmethod
    def _describe(self, plan: Plan) -> Description: ...

    def _needs(self) -> Sequence[Need]:
        return ACTIONS[self.name].needs

    def _pods_at_stake(self, plan: Plan) -> list[Pod]:
        """Return the pods that the run must be permitted to remove."""
        return plan.pods

    def _permissions(self, plan: Plan, pods: Sequence[Pod]) -> list[Permission]:
        return permissions_for(self._needs(), plan, pods)

    async def _checked(self, plan: Plan) -> Plan:
        """Return the plan with a refusal for each missing RBAC permission, and related warnings.

        A client dry run writes nothing, so it needs no permissions.
        """
        if not plan.writes or self.dry_run == "client":
            return plan
        pods = self._pods_at_stake(plan)
        refusals = [
            Why(
                f"Forbidden: context {self.api.context} is missing the RBAC permission to {what}. "
                "Ask for it, or use a context that has it.",
                "forbidden",
            )
            for what in await self._access.missing(self._permissions(plan, pods))
        ]
        about: list[Target] = [*(step.target for step in plan.todo if step.operation != "configure"), *pods]
        warnings = [
            Why(f"Some {what} cannot be read, and the plan does not count them.", "objects_unreadable")
            for what in self.api.skipped
        ]
        warnings += [
            Why(f"No Event will be created without the RBAC permission to {what}.", "no_events")
            for what in await self._access.missing(event_permissions(about))
        ]
        return plan._replace(refusals=(*refusals, *plan.refusals), warnings=(*plan.warnings, *warnings))
