"""The idle policy: warn an idle pod that has opted in, and later suspend its workload."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop.guard.policies.limits import IDLE_WARNING
from gputop.guard.policies.situation import GuardOptions, Needs, Situation, no_change, warning
from gputop.guard.policies.suspension import plan_suspension
from gputop.guard.policies.waiting_pods import WaitingPods
from gputop.model.k8s.objects import Pod
from gputop.plan.drain import idle_seconds, uses_gpu
from gputop.plan.idle import not_idle_because
from gputop.plan.steps import Plan
from gputop.plan.why import Why
from gputop.util.errors import InputError
from gputop.util.text import excerpt
from gputop.util.units import format_duration, parse_duration

RECLAIM_AFTER = "gputop.io/reclaim-idle-after"
RECLAIM_WHEN = "gputop.io/reclaim-idle-when"
_PER_TURN = 50
_TURN_SECONDS = 60


class _Idle(NamedTuple):
    """A pod that has opted in, and has been idle for as long as it allows."""

    pod: Pod
    after: float
    always: bool
    quiet_seconds: float


def needs(situation: Situation) -> Needs:
    has_quiet_pod = next(_quiet_pods(situation), None) is not None
    idle, _ = _opted_in(situation)
    waiting = WaitingPods(situation)
    wanted = [each.pod for each in idle if each.always or waiting.would_use(each.pod)]
    warned = [pod for pod in wanted if pod.uid in situation.state.warned]
    # The others take turns, or those that can never be suspended would keep the rest from being looked at.
    others = [pod for pod in wanted if pod.uid not in situation.state.warned]
    turn = int(situation.fleet.now / _TURN_SECONDS) % max(math.ceil(len(others) / _PER_TURN), 1)
    return Needs(suspendable=warned + others[turn * _PER_TURN :][:_PER_TURN], namespaces=has_quiet_pod)


def plan_reclaims(situation: Situation) -> Iterator[Plan]:
    idle, mistakes = _opted_in(situation)
    yield from mistakes
    waiting, workloads = WaitingPods(situation), situation.inputs.workloads
    planned: set[str] = set()
    for pod, after, always, _ in idle:
        if pod.uid in planned or (workloads is not None and pod.uid not in workloads):
            continue
        if not (always or waiting.would_use(pod)):
            continue
        text = f"it has been idle for {format_duration(after)}{'' if always else ' while another pod waits'}"
        cause = f"after {format_duration(after)} of idleness, as {RECLAIM_AFTER} allows"
        plan = plan_suspension(pod, Why(text, "idle"), GuardOptions(cause=cause, idle_for=after), situation)
        if not plan.todo:
            # A tenant's pod that cannot be reclaimed is no reason to call the policy stuck.
            yield no_change("suspend", pod, plan.steps[0].why, "not_reclaimable")
        elif stranger := next((other for other in plan.pods if not _has_same_terms(other, pod)), None):
            yield no_change(
                "suspend", pod, f"{text}, but {stranger.name} has opted in differently", "not_reclaimable"
            )
        else:
            planned.update(other.uid for other in plan.pods)
            waiting.give_up(plan.pods)
            yield from _after_warning(plan, text, situation)


def _has_same_terms(pod: Pod, other: Pod) -> bool:
    return all(
        _own_marks(pod).get(key) == _own_marks(other).get(key) for key in (RECLAIM_AFTER, RECLAIM_WHEN)
    )


def _own_marks(pod: Pod) -> dict[str, str]:
    return pod.metadata.labels | pod.metadata.annotations


def _after_warning(plan: Plan, text: str, situation: Situation) -> Sequence[Plan]:
    """Return the plan once each of its pods has had its notice, and has not been used since."""
    notice = situation.settings.guard.idle.warning
    ages = [(pod, _age_of_warning(pod, situation)) for pod in plan.pods]
    if unwarned := [pod for pod, age in ages if age is None]:
        message = (
            f"{text.capitalize()}, and {RECLAIM_AFTER} allows its GPU to be reclaimed. Its workload will be "
            f"suspended in {format_duration(notice)} unless it uses the GPU before then."
        )
        return [warning(pod, message, IDLE_WARNING) for pod in unwarned]
    if all((age or 0) >= notice for _, age in ages):
        return [plan]
    return [no_change("suspend", plan.todo[0].target, f"{text}, and has been warned", "warned")]


def _age_of_warning(pod: Pod, situation: Situation) -> float | None:
    """None if it has had none in this spell of idleness."""
    at = situation.state.warned.get(pod.uid)
    quiet = idle_seconds(pod, situation.fleet.by_name.get(pod.spec.node_name)) or 0
    return None if at is None or situation.fleet.now - at > quiet else situation.fleet.now - at


def _quiet_pods(situation: Situation) -> Iterator[tuple[Pod, float]]:
    for view, _ in situation.observed():
        if any(use.quiet_seconds for gpu in view.gpus for use in gpu.pods) and situation.may_touch(view):
            for pod in view.pods:
                if (
                    uses_gpu(pod, view)
                    and (quiet := idle_seconds(pod, view))
                    and not situation.is_leaving(pod)
                ):
                    yield pod, quiet


def _opted_in(situation: Situation) -> tuple[list[_Idle], list[Plan]]:
    """Return the idle pods, those with a warning first, and a report on each opt-in that cannot be read."""
    idle, mistakes = [], []
    for pod, quiet in _quiet_pods(situation):
        marks = {**situation.inputs.namespaces.get(pod.namespace, {}), **_own_marks(pod)}
        try:
            terms = _read_terms(
                marks.get(RECLAIM_AFTER, "never"), marks.get(RECLAIM_WHEN, "needed"), situation
            )
        except InputError as error:
            mistakes.append(no_change("suspend", pod, str(error), "bad_opt_in"))
            continue
        if terms and not not_idle_because(pod, situation.fleet, terms[0]):
            idle.append(_Idle(pod, *terms, quiet))
    idle.sort(
        key=lambda each: (each.pod.uid not in situation.state.warned, -each.quiet_seconds, each.pod.key)
    )
    return idle, mistakes


def _read_terms(after: str, when: str, situation: Situation) -> tuple[float, bool] | None:
    """Return the idle time and whether it applies always, or None for a pod that has not opted in."""
    after, when = after.strip().lower(), when.strip().lower()
    if after in ("never", "false", "off", "no", ""):
        return None
    if when not in ("needed", "always"):
        raise InputError(f"{RECLAIM_WHEN} is {excerpt(when)}. Write needed or always")
    if after in ("true", "on", "yes"):
        return situation.settings.guard.idle.after, when == "always"
    try:
        # A bare number may mean minutes or hours to its writer, and 0 may mean never.
        seconds = parse_duration(after) if after[-1].isalpha() else 0
    except InputError:
        seconds = 0
    if seconds <= 0:
        raise InputError(f"{RECLAIM_AFTER} is {excerpt(after)}. Write a duration such as 2h, true or never")
    return seconds, when == "always"
