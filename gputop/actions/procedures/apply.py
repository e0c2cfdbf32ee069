"""Running an apply or its rollback: the objects that nodes depend on, and the nodes, a few at a time."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from gputop.actions.context import ActionContext
from gputop.actions.procedures.apply_node import NodeChanger
from gputop.actions.procedures.apply_object import configure
from gputop.actions.procedures.node_work import LeaseAndTaints, leased_and_steering, poll
from gputop.actions.result_text import subject_of
from gputop.actions.stopping import run_all
from gputop.deviceplugin.install import plugin_pods
from gputop.deviceplugin.objects import DaemonSet
from gputop.kube.paths import collection_path
from gputop.plan.steps import Plan
from gputop.pools.install_changes import untolerated
from gputop.pools.node_update import NodeUpdate
from gputop.pools.object_change import ObjectChange
from gputop.pools.options import ApplyOptions
from gputop.pools.pool_plan import PoolPlan
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

DEMO_MOUNT_SECONDS = 1
"""The simulated kubelets mount a ConfigMap at once."""


async def run(context: ActionContext, plan: Plan) -> None:
    await _Apply(context, cast(PoolPlan, plan.work), cast(ApplyOptions, plan.options)).run()


class _Apply:
    """One run of an apply."""

    def __init__(self, context: ActionContext, plan: PoolPlan, options: ApplyOptions) -> None:
        self._context, self._plan, self._options = context, plan, options
        self._updates = [update for update in plan.nodes if not update.held]
        self._written_at: dict[str, float] = {}
        """When this run wrote each object, by its title, on the monotonic clock."""

    async def run(self) -> None:
        context, plan = self._context, self._plan
        drained = [update.node for update in self._updates if update.may_evict]
        is_steered = len(drained) > 1 and any(update.leaving(update.view) for update in self._updates)
        async with leased_and_steering(context, drained if is_steered else ()) as held:
            await self._configure([each for each in plan.first if each.target.kind != "MachineSet"], held)
            await self._await_tolerations()
            await self._configure([each for each in plan.first if each.target.kind == "MachineSet"], held)
            await self._change_nodes(held)
            if all(context.ledger.get("apply", update.node).succeeded for update in self._updates):
                await self._configure(plan.last, held)

    async def _configure(self, changes: Sequence[ObjectChange], held: LeaseAndTaints) -> None:
        for change in (change for change in changes if change.is_written):
            await held.check()
            await configure(self._context, self._plan, change)
            self._written_at[change.target.title] = self._context.clock.monotonic()

    async def _await_tolerations(self) -> None:
        """Wait until the operator has copied the ClusterPolicy's tolerations to its DaemonSets."""
        context, plan, limit = self._context, self._plan, self._options.node_timeout
        taints = [taint for update in self._updates for taint in update.taints_for_operator]
        if plan.is_rollback or not (taints and plan.config.policy and plan.config.operator_daemonsets):
            return
        path = collection_path("apps/v1", "daemonsets", plan.config.operator_daemonsets[0].namespace)

        async def lagging() -> str:
            daemonsets = await context.waiting.read(partial(context.api.list, path, DaemonSet))
            for each in plan.config._replace(daemonsets=daemonsets).operator_daemonsets:
                if missed := untolerated(taints, each.spec.template.spec.tolerations):
                    return f"the DaemonSet {each.name} does not tolerate {missed[0]}"
            return ""

        if problem := await poll(context, subject_of(plan.config.policy), lagging, limit):
            raise GputopError(f"After {format_duration(limit)}, {problem}. Check the GPU Operator.")

    async def _change_nodes(self, held: LeaseAndTaints) -> None:
        """After a failure no other node is started, and those under way are finished."""
        queue, has_failed = iter(self._updates), False

        async def work() -> None:
            nonlocal has_failed
            while not has_failed and (update := next(queue, None)):
                await self._await_mount(update)
                if has_failed:
                    return
                changer = NodeChanger(self._context, self._plan, update, self._options, held)
                if not await changer.attempt(changer.change()):
                    has_failed = True

        await run_all(work() for _ in range(self._plan.at_a_time))

    async def _await_mount(self, update: NodeUpdate) -> None:
        """Wait until the kubelet can have mounted the profile. An earlier label crashes a sidecar."""
        context, clock, reload = self._context, self._context.clock, update.reload
        if reload is None or not reload.switches or context.is_dry_run or self._plan.is_rollback:
            return
        config_map = self._plan.config.config_map_of(reload.install)
        delay = (
            min(self._options.mount_delay, DEMO_MOUNT_SECONDS)
            if context.monitor.demo
            else self._options.mount_delay
        )
        if not reload.install.config_map:
            return  # The pods restart to get the ConfigMap, and mount it as it is then.
        if (written_at := self._written_at.get(config_map.title)) is not None:
            age = clock.monotonic() - written_at
        elif (changed_at := config_map.changed_at) is not None:
            created = [pod.metadata.creation_timestamp for pod in plugin_pods(update.view)]
            is_newer = bool(created) and all(at and at.timestamp() > changed_at for at in created)
            # The API server rounds its times down to the second.
            age = delay if is_newer else max(clock.time() - changed_at - 1, 0)
        else:
            return
        if age < delay:
            text = f"waiting {format_duration(delay - age)} for its kubelet to mount {reload.profile}"
            context.say(subject_of(update.node), text)
            await clock.sleep(delay - age)
