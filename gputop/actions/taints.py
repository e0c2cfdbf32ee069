"""The steering taints of a run: adding them, and removing them again whatever happens."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from gputop.actions.context import ActionContext
from gputop.actions.result_text import taint_lines
from gputop.actions.results import Reason, StepResult
from gputop.actions.settle import for_each
from gputop.actions.stopping import NoAnswerError
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease
from gputop.kube.writes import edit_taints
from gputop.model.k8s.objects import Node, ObjectMeta
from gputop.model.k8s.scheduling import Taint
from gputop.model.severity import Severity
from gputop.util.errors import GputopError

CLEANUP_TRIES = 3


def leftover_taints(node: Node, now: float) -> list[Taint]:
    """Return the taints that a killed run or a killed guard may have left on the node."""
    return [taint for taint in node.spec.taints if taint.is_steering or taint.expired(now)]


async def tainted_nodes(action: ActionContext) -> list[Node]:
    """Return the nodes that have a steering taint, or an expired one of the guard."""
    nodes = await action.retry.read(partial(action.api.list, "/api/v1/nodes", Node))
    return [node for node in nodes if leftover_taints(node, action.clock.time())]


class SteeringTaints:
    """The steering taints that one run has added or is to remove."""

    def __init__(self, action: ActionContext) -> None:
        self.left: dict[str, list[Taint]] = {}
        """The taints that may be on each node, and that this run must remove."""
        self._context = action

    @asynccontextmanager
    async def steering(self, counts: Mapping[str, int], lease: Lease, seconds: float) -> AsyncIterator[None]:
        """Keep `counts[node]` steering taints on each node during the block. They expire in `seconds`."""
        context, expires = self._context, self._context.clock.time() + seconds
        failures: list[GputopError] = []
        caller = asyncio.current_task()

        async def add_taints(name: str) -> None:
            suffixes = ["", *(f"-{number}" for number in range(2, counts[name] + 1))]
            taints = tuple(Taint.steering(context.run_id, expires, suffix) for suffix in suffixes)
            try:
                if not (failures or (caller and caller.cancelling())):
                    await lease.check()
                    await self._add(Node(ObjectMeta(name=name)), taints)
            except GputopError as error:
                failures.append(error)

        try:
            await context.finish(for_each(counts, add_taints))
            if failures:
                raise failures[0]
            yield
        finally:
            await self._remove_all()
        self._raise_if_left()

    async def sweep(self, lease: Lease | None) -> list[Node]:
        """Remove the taints that earlier runs left, and return the nodes that had them.

        With the Lease, all are removed. Without it, only those that have expired.
        """
        context, now = self._context, self._context.clock.time()
        nodes = await tainted_nodes(context)
        if lease is not None:
            await lease.check()
        names = {node.name for node in nodes}
        for planned in context.ledger:
            if planned.operation == "untaint" and planned.target.name not in names:
                context.ledger.enter(planned._replace(reason="no_longer_needed", detail="it has none"))
        swept = []
        for node in nodes:
            steering = leftover_taints(node, now)
            if old := [taint for taint in steering if lease or context.is_dry_run or taint.expired(now)]:
                self._enter(node, "not_started", old)
                swept.append(node)
        await self._remove_all()
        for node in swept:
            if context.ledger.get("untaint", node).succeeded:
                context.say(f"node/{node.name}", "cleared of a leftover steering taint", Severity.OK)
                await context.record(node, "TaintSwept", "Cleared of a leftover steering taint")
        self._raise_if_left()
        return swept

    async def release(self, name: str) -> None:
        """Remove one node's taints before the end of `steering`. If that fails, the end tries again."""
        if name in self.left:
            await self._context.finish(self._untaint(self._result_of(name)))

    def state(self) -> list[str]:
        """Return lines that say which taints may be left and how to remove them; empty if none are."""
        return taint_lines(self._open_results(), self._context.monitor.ref)

    def _open_results(self) -> list[StepResult]:
        return list(map(self._result_of, self.left))

    def _result_of(self, name: str) -> StepResult:
        result = self._context.ledger.get("untaint", Node(ObjectMeta(name=name)))
        return result._replace(taints=tuple(self.left[name]))

    def _enter(self, node: Node, reason: Reason, taints: Sequence[Taint]) -> StepResult:
        self.left[node.name] = list(taints)
        return self._context.ledger.enter(StepResult("untaint", node, reason, taints=tuple(taints)))

    async def _add(self, node: Node, taints: tuple[Taint, ...]) -> None:
        context = self._context
        # Entered first: a write whose response is lost may still be applied.
        entry = self._enter(node, "no_answer", taints)
        try:
            await edit_taints(
                context.api, node.name, lambda old: old.is_steering, taints, retry=context.retry
            )
        except ApiError as error:
            if not error.may_have_applied:
                context.ledger.enter(entry._replace(reason="not_started"))
            raise
        context.ledger.enter(entry._replace(reason="not_started"))

    def _raise_if_left(self) -> None:
        if self.left:
            raise GputopError("The clean-up failed.")

    async def _remove_all(self) -> None:
        """Remove the taints in `left`.

        This needs no Lease: it removes only the exact taints that were recorded, whose values name their run.
        """
        context = self._context

        async def remove() -> None:
            for attempt in range(CLEANUP_TRIES):
                if left := self._open_results():
                    await context.clock.sleep(context.timeouts.poll * 4 * attempt)
                    await for_each(left, self._untaint)

        with suppress(NoAnswerError):
            await context.clean_up(remove())

    async def _untaint(self, left: StepResult) -> None:
        context, recorded = self._context, {(taint.key, taint.value) for taint in left.taints}
        may_still_arrive = left.reason == "no_answer"
        if not may_still_arrive:
            left = context.ledger.enter(left._replace(reason="read_back_failed"))
        try:
            was_there = await edit_taints(
                context.api,
                left.target.name,
                lambda taint: (taint.key, taint.value) in recorded,
                dry_run=context.is_dry_run,
                retry=context.retry,
            )
        except GputopError as error:
            context.ledger.enter(left._replace(detail=str(error)))
            return
        if may_still_arrive and not was_there:
            context.ledger.enter(
                left._replace(detail="a request to add them got no answer, and may still be applied.")
            )
        else:
            del self.left[left.target.name]
            context.ledger.enter(StepResult("untaint", left.target, "untainted"))
