"""Running enforce: once, or round after round. Each eviction is recorded on the Lease before it is sent."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import cast

import msgspec

from gputop.actions.context import ActionContext
from gputop.actions.evictor import PodEvictor
from gputop.actions.plan_inputs import read_plan_inputs
from gputop.actions.results import RunResult, StepResult
from gputop.kube.errors import ApiError
from gputop.kube.lease import Lease, read_annotations
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.caps import CapTracker
from gputop.plan.drain import uses_gpu
from gputop.plan.enforce import (
    OWNER_PAUSE_SECONDS,
    EnforceDecision,
    EnforceOptions,
    enforce_steps,
    full_gpus,
    hold_at_caps,
    owner_of,
    plan_enforce,
)
from gputop.plan.preconditions import require_complete_view
from gputop.plan.steps import Plan
from gputop.util.errors import GputopError
from gputop.util.units import percent

HISTORY_ANNOTATION = "gputop.io/enforced"


async def read_history(context: ActionContext) -> dict[str, float]:
    """Return the times of the last hour's evictions, by owner and by GPU UUID.

    They are stored on the Lease, so that the hourly limit applies across runs and machines.
    """
    annotations = await context.retry.read(partial(read_annotations, context.api))
    try:
        history = msgspec.json.decode(annotations.get(HISTORY_ANNOTATION, "{}"), type=dict[str, float])
    except msgspec.DecodeError:
        return {}
    return {key: at for key, at in history.items() if context.clock.time() - at < OWNER_PAUSE_SECONDS}


async def decide(
    context: ActionContext, fleet: Fleet, options: EnforceOptions, history: Mapping[str, float] | None = None
) -> tuple[list[EnforceDecision], PodDependencies]:
    """Return the decision for each GPU that is nearly full, and the objects that they rest on.

    Without `history`, one that the user may not read counts as empty. That is safe for a preview, because a
    run reads it again under the Lease.
    """
    require_complete_view(fleet, "enforce")
    if any(view.gpus for view in fleet.nodes) and not any(view.node for view in fleet.by_name.values()):
        raise GputopError(
            "Cannot enforce without seeing the nodes, whose labels can protect their pods. "
            "Ask for the RBAC permission to 'list' and 'watch' nodes."
        )
    settings = context.monitor.settings
    views = {view.name: view for view, _ in full_gpus(fleet, settings, options.selector)}
    if not views:
        return [], PodDependencies()
    pods = [pod for view in views.values() for pod in view.pods if uses_gpu(pod, view)]
    related = await context.retry.read(partial(read_plan_inputs, context.api, fleet, pods))
    try:
        history = await read_history(context) if history is None else history
    except ApiError as error:
        if error.status != 403:
            raise
    decisions = plan_enforce(fleet, related, settings, options, history or {})
    return hold_at_caps(decisions, CapTracker(context.caps, context.ledger.removed_pods())), related


async def run(context: ActionContext, plan: Plan) -> None:
    """Evict those of the plan's pods that fresh readings still select."""
    evictor = PodEvictor(context, "", waits=False)
    if context.is_dry_run:
        for pod in plan.pods:
            try:
                await evictor.send(pod)
            except GputopError as error:
                evictor.fail(pod, error)
        return
    async with context.leased() as lease:
        fleet = await context.monitor.refresh({pod.spec.node_name for pod in plan.pods})
        history = await read_history(context)
        decisions, _ = await decide(context, fleet, cast(EnforceOptions, plan.options), history)
        selected = {decision.pod.uid: decision for decision in decisions if decision.pod}
        for pod in plan.pods:
            if decision := selected.get(pod.uid):
                await _record_and_evict(context, evictor, lease, decision, pod, history)
            else:
                context.conclude(
                    StepResult("evict", pod, "no_longer_needed", "its GPU's readings have changed")
                )


async def _record_and_evict(
    context: ActionContext,
    evictor: PodEvictor,
    lease: Lease,
    decision: EnforceDecision,
    pod: Pod,
    history: dict[str, float],
) -> None:
    """Record the eviction in `history` and on the Lease, then evict the pod.

    In that order, a crash cannot make an owner lose two pods in an hour.
    """
    history[decision.gpu.uuid] = history[owner_of(pod)] = context.clock.time()
    try:
        await context.finish(lease.renew(_history_annotation(history)))
        await evictor.send(pod, f"from {decision.gpu_name}, which stayed nearly full: {decision.text}")
    except GputopError as error:
        evictor.fail(pod, error)
    finally:
        if not context.ledger.get("evict", pod).counts_as_made:
            del history[owner_of(pod)]
            with suppress(GputopError):
                await context.clean_up(lease.renew(_history_annotation(history)))


def _history_annotation(history: Mapping[str, float]) -> dict[str, str]:
    return {HISTORY_ANNOTATION: msgspec.json.encode({key: int(at) for key, at in history.items()}).decode()}


async def watch(context: ActionContext, plan: Plan) -> None:
    """Plan and evict until cancelled. The Lease is held only for a round, so that rebalance can run too."""
    options = cast(EnforceOptions, plan.options)
    verdicts: dict[str, tuple[bool, bool, bool]] = {}
    while True:
        context.stopping.relax()
        try:
            fleet = context.monitor.fleet()
            decisions, _ = await decide(context, fleet, options)
            for decision in decisions:
                # The values change with every reading, so a GPU is reported only when its verdict does.
                verdict = (decision.pod is None, decision.early, decision.held)
                if verdicts.get(decision.gpu.uuid) != verdict:
                    verdicts[decision.gpu.uuid] = verdict
                    text = f"is {percent(decision.gpu.fill_ratio)} full: {decision.text}"
                    context.say(decision.gpu_name, text, Severity.WARNING)
            this_round = Plan("enforce", options, enforce_steps(decisions, fleet), caps=plan.caps)
            if this_round.writes and not context.is_dry_run:
                await run(context, this_round)
                results = tuple(context.ledger.get("evict", pod) for pod in this_round.pods)
                context.on_round(this_round, RunResult(results))
        except GputopError as error:
            context.say("enforce", f"is waiting: {error}", Severity.WARNING)
        await context.clock.sleep(context.monitor.settings.interval)
