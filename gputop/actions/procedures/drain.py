"""Running a drain: cordon the nodes, list their pods again, remove them, and check that nothing is left."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from gputop.actions.context import ActionContext
from gputop.actions.find_objects import pods_on, with_listed
from gputop.actions.node_writes import cordon, uncordon
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.procedures.drain_pods import PodRemover
from gputop.actions.results import REMOVALS, Reason, StepResult
from gputop.actions.stopping import NoAnswerError, run_all
from gputop.kube.writes import NodeChangedError, refetch_node
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import driver_changing
from gputop.model.k8s.cordon import cordon_record
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.drain import DrainOptions, DrainPlan, plan_drain, pods_left
from gputop.plan.steps import Plan, cap_refusals
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.threads import in_background
from gputop.util.units import format_duration


class _NotDrainedError(GputopError):
    """A node is not drained, for a reason that has a code."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


async def read_drain_inputs(
    context: ActionContext, nodes: Sequence[Node], options: DrainOptions
) -> tuple[Fleet, PodDependencies]:
    """Return the fleet with the nodes' pods freshly listed, and the objects that those pods depend on."""
    pods = await pods_on(context.api, nodes, options.chunk_size)
    fleet = with_listed(context.monitor.fleet(), nodes, pods)
    return fleet, await read_plan_inputs(context.api, fleet, [pod for each in pods.values() for pod in each])


async def run(context: ActionContext, plan: Plan) -> None:
    await NodeDrain(context, cast(DrainOptions, plan.options), plan.nodes("drain")).run()


class NodeDrain:
    """One run of a drain. With `select`, only the pods whose uids it returns for a node are removed."""

    def __init__(
        self,
        context: ActionContext,
        options: DrainOptions,
        nodes: Sequence[Node],
        select: Callable[[NodeView], Collection[str]] | None = None,
    ) -> None:
        self._context = context
        self._options = options
        self._nodes = nodes
        self._select = select
        self._cordoned_by_us: list[Node] = []
        self._kept: set[str] = set()
        """The uids of the pods that the drain leaves on purpose."""

    async def run(self) -> None:
        context, options = self._context, self._options
        try:
            for node in self._nodes:
                await context.finish(self._cordon(node))
            fleet, related = await context.retry.read(
                partial(read_drain_inputs, context, self._nodes, options)
            )
            names = [node.name for node in self._nodes]
            plan = await in_background(
                plan_drain, fleet, names, options, related, self._selected(fleet, names)
            )
            pods = [outcome.pod for outcome in plan.outcomes]
            if refusals := (*plan.refusals, *cap_refusals(pods, context.caps)):
                raise GputopError(f"The pods have changed since the preview. {'. '.join(refusals)}.")
        except GputopError:
            with suppress(NoAnswerError):
                await context.clean_up(self._undo_cordons())
            raise
        remover = PodRemover(context, options, fleet, plan.outcomes, self._nodes)
        self._adopt(plan, fleet, remover)
        if options.wait_idle:
            await run_all(self._drain_node(node, remover) for node in self._nodes)
        else:
            for node in self._nodes:
                if context.stopping.abandoned:
                    raise NoAnswerError
                await self._drain_node(node, remover)
        # A node may have changed while the drain was waiting for the others.
        for node in self._nodes if len(self._nodes) > 1 else ():
            if context.ledger.get("drain", node).succeeded:
                await self._is_drained(node)

    def _selected(self, fleet: Fleet, names: Sequence[str]) -> set[str] | None:
        if self._select is None:
            return None
        return {uid for name in names for uid in self._select(fleet.by_name[name])}

    def _adopt(self, plan: DrainPlan, fleet: Fleet, remover: PodRemover) -> None:
        """Bring the ledger in line with the pods that are on the nodes after the cordon."""
        ledger = self._context.ledger
        names = {node.name for node in self._nodes}
        to_remove = {outcome.pod.uid for outcome in plan.outcomes}
        present = {pod.uid for name in names for pod in fleet.by_name[name].pods}
        self._kept = present - to_remove if self._select else {skipped.pod.uid for skipped in plan.kept}
        for result in ledger:
            pod = result.target
            if not (result.operation in REMOVALS and isinstance(pod, Pod) and pod.spec.node_name in names):
                continue
            if pod.uid not in present:
                ledger.enter(result._replace(reason="already_gone"))
            elif pod.uid not in to_remove:
                ledger.enter(result._replace(reason="no_longer_needed", detail="the drain now skips it"))
        ledger.expect(remover.evictor.operation, (outcome.pod for outcome in plan.outcomes))

    async def _cordon(self, node: Node) -> None:
        if cordoned := await cordon(self._context, node, self._options.reason, for_drain=True):
            self._cordoned_by_us.append(cordoned)

    async def _undo_cordons(self) -> None:
        """Uncordon the nodes that this drain cordoned, so that a refused drain changes nothing."""
        context = self._context
        for node in () if context.is_dry_run else self._cordoned_by_us:
            try:
                await uncordon(context, node)
            except NodeChangedError as error:
                context.say(
                    f"node/{node.name}", f"stays cordoned: {_who_needs(error.node)}", Severity.WARNING
                )
            except GputopError:
                context.conclude(context.ledger.get("uncordon", node))

    async def _drain_node(self, node: Node, remover: PodRemover) -> None:
        context = self._context
        try:
            await self._require_cordon(node)
            if not await self._remove_pods(node, remover):
                if remover.has_lost_track(node):
                    context.stopping.hurry()
                    raise _NotDrainedError("read_back_failed", "its pods were not seen to go")
                raise _NotDrainedError("pods_remain", "")
        except GputopError as error:
            self._fail(node, error, "failed")
            return
        if not await self._is_drained(node):
            return
        pods = plural(remover.count_on(node), "pod")
        if self._select:
            context.conclude(StepResult("drain", node, "drained", f"as far as needed ({pods})"))
        else:
            context.conclude(StepResult("drain", node, "drained"))
            await context.record(node, "Drained", f"Drained of {pods}")

    async def _remove_pods(self, node: Node, remover: PodRemover) -> bool:
        """Remove the node's pods, until --timeout has passed or someone uncordons it."""
        timeout = self._options.timeout
        ended_by = _NotDrainedError("timed_out", f"timed out after {format_duration(timeout)}")

        async def watch_cordon(limit: asyncio.Timeout) -> None:
            nonlocal ended_by
            ended_by = await self._uncordoned(node)
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with asyncio.timeout(timeout or None) as limit:
                watching = asyncio.create_task(watch_cordon(limit))
                try:
                    return await remover.remove_from(node)
                finally:
                    watching.cancel()
        except TimeoutError:
            self._context.stopping.hurry()
            raise ended_by from None

    async def _uncordoned(self, node: Node) -> _NotDrainedError:
        """Return once the node has been uncordoned. The watch may lag, so the API server is asked too."""
        context = self._context
        while True:
            await context.clock.sleep(context.timeouts.poll * 4)
            fleet = context.monitor.fleet()
            view = fleet.by_name.get(node.name)
            is_seen_cordoned = fleet.connected and view is not None and view.schedulable is False
            if not (is_seen_cordoned or context.is_dry_run):
                with suppress(GputopError):
                    if error := self._check_cordon(node, await refetch_node(context.api, node)):
                        return error

    def _check_cordon(self, node: Node, current: Node | None) -> _NotDrainedError | None:
        """Return an error if the node takes new pods. One that was deleted takes none."""
        if current is None or current.spec.unschedulable:
            return None
        reason: Reason = "uncordoned_meanwhile" if current.uid == node.uid else "node_changed"
        what = "uncordoned" if current.uid == node.uid else "replaced by a new node"
        error = _NotDrainedError(reason, f"it was {what} meanwhile")
        self._context.ledger.enter(StepResult("cordon", node, reason, str(error)))
        return error

    async def _require_cordon(self, node: Node) -> None:
        context = self._context
        if context.is_dry_run:
            return
        reading = context.waiting.read(partial(refetch_node, context.api, node))
        # An API server that has failed one node must not cost each of the others as long a wait.
        try:
            current = await (context.clean_up(reading) if context.stopping.is_hurried else reading)
        except GputopError:
            context.stopping.hurry()
            raise
        if error := self._check_cordon(node, current):
            raise error

    async def _is_drained(self, node: Node) -> bool:
        """Whether the node is cordoned, and has no pod that a drain would remove. If not, report why."""
        context, options = self._context, self._options
        if context.is_dry_run:
            return True
        try:
            await self._require_cordon(node)
            pods = await context.waiting.read(partial(pods_on, context.api, [node], options.chunk_size))
            left = pods_left(pods[node.name], options, self._kept, context.clock.time())
            if left and self._select:
                selected = self._select(with_listed(context.monitor.fleet(), [node], pods).by_name[node.name])
                left = [pod for pod in left if pod.uid in selected]
            if left:
                raise _NotDrainedError(
                    "pods_remain", f"{name_list(pod.key for pod in left)} arrived meanwhile"
                )
        except GputopError as error:
            self._fail(node, error, "read_back_failed")
            return False
        return True

    def _fail(self, node: Node, error: GputopError, otherwise: Reason) -> None:
        reason = error.reason if isinstance(error, _NotDrainedError) else otherwise
        self._context.conclude(StepResult("drain", node, reason, str(error)))


def _who_needs(node: Node) -> str:
    """Say why a node that this drain cordoned is not opened again."""
    if driver_changing(node):
        return "its driver upgrade or MIG change has begun"
    record = cordon_record(node)
    return "another drain is using it" if record and record.drain else "someone else has cordoned it"
