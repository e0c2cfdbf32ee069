"""The budgets policy: what `enforce` does, and a way to stop a workload that offends again."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gputop.guard.policies.situation import GuardOptions, Needs, Situation, no_change
from gputop.guard.policies.suspension import plan_suspension
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.plan.drain import uses_gpu
from gputop.plan.enforce import (
    EnforceDecision,
    EnforceOptions,
    enforce_steps,
    full_gpus,
    owner_of,
    plan_enforce,
)
from gputop.plan.gpu_allocation import pod_of
from gputop.plan.steps import Plan
from gputop.plan.why import Why

_CLOCK_SLACK_SECONDS = 5


def needs(situation: Situation) -> Needs:
    settings = situation.settings.guard.budgets
    over = [
        pod
        for view, gpu in full_gpus(_full_nodes(situation), situation.settings, "")
        for use in gpu.pods
        if use.over_budget_bytes and (use.budget_kind == "explicit" or settings.fair_share)
        if (pod := pod_of(use, view)) and uses_gpu(pod, view)
    ]
    return Needs(over, over if settings.suspend_repeat_offenders else (), enforced=bool(over))


def plan_budgets(situation: Situation) -> Iterator[Plan]:
    fleet, guard = _full_nodes(situation), situation.settings.guard
    options = EnforceOptions(
        fair_share=guard.budgets.fair_share, delete_emptydir_data=guard.delete_emptydir_data
    )
    own = {removal.owner: removal.at for removal in situation.state.removals if removal.policy == "budgets"}
    history = own | dict(situation.inputs.enforced)

    def decide(history: Mapping[str, float]) -> list[EnforceDecision]:
        return plan_enforce(fleet, situation.inputs.related, situation.settings, options, history)

    # enforce spares a workload that has lost a pod this hour. Planning without that finds a repeat offender.
    owners = {owner_of(pod) for view in fleet.nodes for pod in view.pods} if history else set()
    without_owners = {key: at for key, at in history.items() if key not in owners}
    decisions = decide(history)
    sparing_none = decisions if without_owners == history else decide(without_owners)
    for decision, unspared in zip(decisions, sparing_none, strict=True):
        (step,) = enforce_steps([decision], fleet)
        if unspared.pod and _offends_again(unspared.pod, history):
            yield _plan_for_repeat(unspared.pod, unspared.text, situation)
        elif decision.pod:
            if not situation.is_leaving(decision.pod):
                yield Plan("enforce", options, (step,))
        elif decision.held or decision.early:
            yield no_change("evict", step.target, step.why, step.why.code)


def _full_nodes(situation: Situation) -> Fleet:
    full = {view.name: view for view, _ in full_gpus(situation.fleet, situation.settings, "")}
    return replace(situation.fleet, nodes=tuple(filter(situation.may_touch, full.values())))


def _offends_again(pod: Pod, history: Mapping[str, float]) -> bool:
    """Whether the pod was created after an eviction from its workload, which therefore did not help."""
    last, created = history.get(owner_of(pod)), pod.metadata.creation_timestamp
    return last is not None and created is not None and created.timestamp() >= last - _CLOCK_SLACK_SECONDS


def _plan_for_repeat(pod: Pod, offence: str, situation: Situation) -> Plan:
    why = Why(f"{offence}, again within an hour of an eviction", "repeat_offender")
    if not situation.settings.guard.budgets.suspend_repeat_offenders:
        return no_change("evict", pod, why, why.code)
    return plan_suspension(pod, why, GuardOptions(cause=f"because {why}"), situation)
