"""The apply action."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from gputop.actions.apply_evictions import plan_evictions, stranded_warnings, turn_of
from gputop.actions.apply_preview import apply_steps, describe_apply, node_warnings
from gputop.actions.base import Action, Description
from gputop.actions.drain_preview import check_drain_options, drain_warnings
from gputop.actions.find_objects import with_listed
from gputop.actions.preview import FAILED, STUCK, ActionResult, Preview, Progress
from gputop.actions.procedures.drain import read_drain_inputs
from gputop.actions.rbac import Permission
from gputop.actions.registry import Request
from gputop.feeds.monitor import Monitor
from gputop.kube.paths import parse_path
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node, Pod
from gputop.plan.drain import DrainPlan, pod_steps
from gputop.plan.steps import Plan
from gputop.plan.why import Why
from gputop.pools.ansible import Host, read_hosts
from gputop.pools.export import resized_pool
from gputop.pools.gpu_setup import read_gpu_setup
from gputop.pools.inventory import pools_of_inventory
from gputop.pools.machine_sets import machine_change
from gputop.pools.object_change import path_of
from gputop.pools.options import ApplyOptions
from gputop.pools.plan_apply import plan_apply
from gputop.pools.plan_rollback import plan_rollback
from gputop.pools.pool_file import read_pool_file
from gputop.pools.pool_plan import PoolPlan
from gputop.util.errors import InputError
from gputop.util.text import name_list, printable
from gputop.util.threads import in_background
from gputop.util.units import format_duration


class ApplyRequest(NamedTuple):
    """The flags that say what to apply. Each field is the flag of that name."""

    filename: str = ""
    inventory: str = ""
    pool: str = ""
    replicas: int = 0
    rollback: bool = False
    check: bool = False
    wait: float = 0

    @property
    def arguments(self) -> list[str]:
        words = {
            "-f": self.filename,
            "--inventory": self.inventory,
            "--pool": self.pool,
            "--replicas": self.replicas,
        }
        return [
            *(word for flag, value in words.items() if value for word in (flag, str(value))),
            *(["--rollback"] if self.rollback else []),
        ]

    def validate(self) -> None:
        sources = sum(map(bool, (self.filename, self.inventory, self.pool)))
        if sources > 1 or not (sources or self.rollback):
            raise InputError("Give one of -f FILE, --inventory PATH, or --pool NAME with --replicas N.")
        if bool(self.replicas) != (bool(self.pool) and not self.rollback):
            raise InputError("--replicas goes with --pool, and not with a file or --rollback.")
        if self.check and self.rollback:
            raise InputError("--check does not go with --rollback. To see a rollback's plan, use --dry-run.")


class Apply(Action[ApplyOptions]):
    """The action that makes nodes match their pools, or undoes that."""

    NAME = "apply"

    def __init__(self, monitor: Monitor, options: ApplyOptions, request: ApplyRequest, **how: Any) -> None:
        self._request = request
        self._pools = read_pool_file(request.filename) if request.filename else []
        self._hosts: list[Host] | None = None
        self._drain = DrainPlan((), (), ())
        super().__init__(monitor, options, **(how | {"dry_run": "client"} if request.check else how))

    async def wait_to_go_on(self, tell: Callable[[str], None]) -> bool:
        """With --wait, wait until something has arrived that the last plan had to leave undone."""
        seconds, deadline = self._request.wait, self.clock.monotonic() + self._request.wait
        awaited = cast(PoolPlan, self.planned.work).awaited if self.planned else set()
        if self.is_dry_run or not (seconds and awaited):
            return False
        tell(f"Waiting up to {format_duration(seconds)} for {name_list(sorted(awaited))}.")
        while self.clock.monotonic() < deadline:
            await self.clock.sleep(self.timeouts.retry)
            work, _ = await self._plan_pools()
            if awaited - work.awaited and not work.refusals:
                return True
        return False

    async def plan(self) -> Preview:
        preview = await super().plan()
        if self._request.check and self.planned:
            return preview._replace(code=FAILED if cast(PoolPlan, self.planned.work).has_drift else 0)
        return preview

    async def execute(self, report: Callable[[Progress], None]) -> ActionResult:
        code, lines = await super().execute(report)
        if self.is_dry_run or self.result is None:
            return ActionResult(code, lines)
        undo = self.command_for("apply", *self._request._replace(replicas=0, rollback=True).arguments)
        if code == STUCK and not self._request.wait:
            lines += ("Some changes had to wait. Repeat the command later, or add --wait.",)
        elif code not in (0, STUCK):
            lines += (
                "To go on, repeat the command." + ("" if self._request.rollback else f" To undo it: {undo}"),
            )
        return ActionResult(code, (*lines, *self.result.notes))

    async def _plan(self) -> Plan:
        self._request.validate()
        check_drain_options(self.options)
        work, fleet = await self._plan_pools()
        work = work.limited_to(self.options.at_a_time(len(work.nodes)))
        warnings = [*work.warnings, *node_warnings(work)]
        self._drain = DrainPlan((), (), ())
        clearing = [update.node for update in work.nodes if update.may_evict and not update.held]
        if clearing and not self._request.check:
            fleet, related = await self.retry.read(partial(read_drain_inputs, self, clearing, self.options))
            updates = (update._replace(view=fleet.by_name[update.view.name]) for update in work.nodes)
            work = work._replace(nodes=sorted(updates, key=turn_of))
            self._drain = await in_background(plan_evictions, work, fleet, related, self.options)
            pods = [each.pod for each in self._drain.outcomes]
            warnings += [*drain_warnings(fleet, related, pods, self.options), *stranded_warnings(self._drain)]
        else:
            work = work._replace(nodes=sorted(work.nodes, key=turn_of))
        return Plan(
            "apply",
            self.options,
            (*apply_steps(work), *pod_steps(self._drain, self.options)),
            tuple(warnings),
            (*work.refusals, *self._drain.refusals),
            stuck=work.is_incomplete,
            work=work,
        )

    async def _plan_pools(self) -> tuple[PoolPlan, Fleet]:
        request = self._request
        if request.inventory and self._hosts is None:
            self._hosts = await in_background(read_hosts, request.inventory)
        # A watch that is refused shows no nodes, which would pass for a cluster with nothing to change.
        nodes = await self.retry.read(partial(self.api.list, "/api/v1/nodes", Node))
        seen = await self.monitor.settled()
        pods = {
            node.name: seen.by_name[node.name].pods if node.name in seen.by_name else () for node in nodes
        }
        fleet = with_listed(seen, nodes, pods)
        config = await read_gpu_setup(self.api, fleet)
        pools, notes = self._pools, list[Why]()
        if self._hosts is not None:
            pools, notes = pools_of_inventory(self._hosts, printable(request.inventory), nodes)
        if request.rollback:
            names = {request.pool} if request.pool else {pool.name for pool in pools} or None
            return await in_background(plan_rollback, names, fleet, config), fleet
        if request.pool:
            pools = resized_pool(fleet, request.pool, request.replicas)
        work = await in_background(plan_apply, pools, fleet, config)
        return work._replace(warnings=[*work.warnings, *notes]), fleet

    def _describe(self, plan: Plan) -> Description:
        request = self._request
        subject = printable(request.filename or request.inventory) or (
            request.pool and f"pool {request.pool}"
        )
        if request.rollback:
            title = f"Roll back the last apply of {subject}" if subject else "Roll back the last apply"
        else:
            title = f"{'Check' if request.check else 'Apply'} {subject}"
        summary, tables, diff = describe_apply(plan, self._drain.kept, is_check=request.check)
        return Description(title, summary, request.arguments, tables, diff)

    def _permissions(self, plan: Plan, pods: Sequence[Pod]) -> list[Permission]:
        work = cast(PoolPlan, plan.work)
        changes = [change for change in work.objects if change.is_written]
        for update in (update for update in work.nodes if not update.held):
            if change := machine_change(update.node, update.changes, work.config):
                changes.append(change)
        needed = super()._permissions(plan, pods)
        for change in changes:
            target = parse_path(path_of(change.target))
            if change.target.uid:
                needed += [
                    Permission(verb, target) for verb in ("get", "delete" if change.deletes else "patch")
                ]
            else:
                needed.append(Permission("create", target._replace(name="")))
        return needed


def build_apply(monitor: Monitor, request: Request, **how: Any) -> Apply:
    what = {field: value for field, value in request.flags.items() if field in ApplyRequest._fields}
    return Apply(monitor, ApplyOptions(**request.without(*what)), ApplyRequest(**what), **how)
