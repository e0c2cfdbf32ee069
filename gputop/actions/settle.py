"""The last read of a run: it settles the steps whose outcome was still open when the run ended."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from gputop.actions.context import ActionContext
from gputop.actions.results import NODE_WORK, REMOVALS, Ledger, Reason, StepResult
from gputop.kube.controllers import refetch_controller
from gputop.kube.writes import refetch_node, refetch_pod
from gputop.model.k8s.controllers import Controller
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.suspension import setting_of
from gputop.util.errors import GputopError

T = TypeVar("T")

PARALLEL_REQUESTS = 8


async def for_each(items: Iterable[T], request: Callable[[T], Awaitable[object]]) -> None:
    """Call `request` for each item, several at a time."""
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await request(item)

    await asyncio.gather(*(work() for _ in range(PARALLEL_REQUESTS)))


async def read_back_open_steps(context: ActionContext) -> None:
    """Read the object of each open step once more, and correct the ledger. A failed read changes nothing."""
    ledger = context.ledger

    async def read_back(result: StepResult) -> None:
        with suppress(GputopError):
            if isinstance(result.target, Controller):
                reason = _workload_reason(result, await refetch_controller(context.api, result.target))
            elif isinstance(result.target, Pod):
                reason = _removal_reason(result, await refetch_pod(context.api, result.target))
            else:
                assert isinstance(result.target, Node)
                reason = _node_reason(result, await refetch_node(context.api, result.target))
            if reason is None:
                # A request that was abandoned may still be applied, so `no_answer` stays unknown.
                is_settled = result.reason == "read_back_failed"
                ledger.enter(result._replace(reason="not_applied") if is_settled else result)
            elif reason == "terminating":
                ledger.enter(result._replace(reason=reason, detail=""))
            else:
                context.conclude(StepResult(result.operation, result.target, reason))

    await for_each(filter(_is_open, ledger), read_back)


def _is_open(result: StepResult) -> bool:
    if result.operation in REMOVALS:
        return result.state == "unknown" or result.reason in ("terminating", "not_applied")
    if result.operation == "stop":
        return result.state == "incomplete"
    if result.operation == "untaint":
        # With `no_answer`, the request that adds the taints may still be applied, whatever a read shows.
        return result.reason == "read_back_failed"
    return result.state == "unknown" and result.operation not in ("drain", "configure", "warn", *NODE_WORK)


def _removal_reason(result: StepResult, current: Pod | None) -> Reason | None:
    """Return how far the removal has got, or None if it was not applied."""
    if result.operation == "stop" and (current is None or current.finished):
        return "stopped"
    if current is None:
        return "evicted" if result.operation == "evict" else "deleted"
    return "terminating" if current.terminating or result.reason == "terminating" else None


def _node_reason(result: StepResult, current: Node | None) -> Reason | None:
    """Return the reason of the write's success, or None if it was not applied."""
    if current is None:
        return "already_gone"
    if result.operation == "untaint":
        return None if set(result.taints) & set(current.spec.taints) else "untainted"
    if result.operation == "taint":
        return "tainted" if set(result.taints) <= set(current.spec.taints) else None
    if result.operation == "cordon":
        return "cordoned" if current.spec.unschedulable else None
    return None if current.spec.unschedulable else "uncordoned"


def _workload_reason(result: StepResult, current: Controller | None) -> Reason | None:
    """Return the reason of the write's success, or None if it was not applied."""
    if current is None:
        return "already_gone"
    if result.operation == "suspend":
        return "suspended" if setting_of(current).is_stopped else None
    return None if setting_of(current).is_stopped else "resumed"


def settle_dependent_steps(ledger: Ledger) -> None:
    """Correct each step that depends on another.

    A move depends on its eviction, a cordon on its undoing, and the stop of a pod on its workload.
    """
    worked_on = {result.target.name for result in ledger if result.operation in NODE_WORK}
    for result in ledger:
        if result.operation == "move" and result.state == "not_done":
            eviction = ledger.get("evict", result.target)
            if eviction.state in ("done", "incomplete"):
                ledger.enter(result._replace(reason="not_replaced", detail=""))
            elif eviction.reason != "not_started" and not eviction.succeeded:
                ledger.enter(eviction._replace(operation="move"))
        elif result.operation == "cordon" and ledger.get("uncordon", result.target).succeeded:
            if result.target.name not in worked_on:
                ledger.enter(result._replace(reason="undone", detail=""))
        elif result.workload is not None and result.reason not in ("stopped", "terminating"):
            cause = ledger.get("suspend", result.workload)
            is_stopping = cause.succeeded and cause.reason != "no_longer_needed"
            reason: Reason = "stopping" if is_stopping else cause.reason
            if reason != result.reason:
                ledger.enter(result._replace(reason=reason, detail=cause.detail))
