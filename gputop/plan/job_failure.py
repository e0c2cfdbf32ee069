"""A prediction of whether removing a Job's pods fails the Job, by the Job controller's rules.

A pod failure policy can depend on a pod's exit code, which is not known in advance. So the Job is judged once
for each code that the policy tells apart, as if every running container exited with it. Code 0 is left out:
a pod that exits with it has succeeded.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import FailureRule, Workload
from gputop.util.units import parse_count

_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_SIGKILL, _SIGTERM = 137, 143
_ANY_OTHER_CODE = -1


class JobFailure(NamedTuple):
    """A way in which removing a pod fails its Job."""

    text: str
    expected: bool
    """True if the Job fails whether SIGTERM or SIGKILL ends the pod. False if only some exit codes do it."""


def job_failures(job: Workload, pods: Sequence[Pod], *, by_delete: bool) -> dict[str, JobFailure]:
    """Judge the removal of these pods of one Job. Return an entry, by key, for each that may not be retried.

    An eviction, unlike a delete, gives a pod the DisruptionTarget condition.
    """
    rules = job.spec.pod_failure_policy.rules
    named = {code for rule in rules if rule.on_exit_codes for code in rule.on_exit_codes.values}
    codes = (named - {0}) | {_SIGKILL, _SIGTERM, _ANY_OTHER_CODE}
    causes = {code: _causes(job, pods, code, by_delete) for code in codes}
    failures = {}
    for pod in pods:
        fatal = {code for code in codes if pod.key in causes[code]}
        if {_SIGKILL, _SIGTERM} <= fatal:
            unless = f", unless the pod exits with {_describe(codes - fatal, codes)}" if codes - fatal else ""
            text = f"Job {job.name} will fail: {causes[_SIGTERM][pod.key]}{unless}"
            failures[pod.key] = JobFailure(text, expected=True)
        elif fatal:
            text = f"Job {job.name} will fail if the pod exits with {_describe(fatal, codes)}"
            failures[pod.key] = JobFailure(text, expected=False)
    return failures


def _causes(job: Workload, pods: Sequence[Pod], code: int, by_delete: bool) -> dict[str, str]:
    """Return why each pod is not retried, by key, if they all exit with `code`."""
    spec, status = job.spec, job.status
    failed = status.failed + len(status.uncounted_terminated_pods.failed)
    failed_indexes: dict[str, str] = {}
    whole_job = ""
    for pod in pods:
        matches = (
            (f"rule {number} of its podFailurePolicy", rule.action)
            for number, rule in enumerate(spec.pod_failure_policy.rules)
            if _matches(rule, pod, code, by_delete)
        )
        rule_name, action = next(matches, ("", "Count"))
        if action == "Ignore":
            continue
        failed += 1
        index = pod.metadata.annotations.get(_INDEX, "of the pod")
        earlier_failures = parse_count(pod.metadata.annotations.get(_INDEX_FAILURES)) or 0
        if action == "FailJob":
            whole_job = f"{rule_name} matches"
        elif action == "FailIndex":
            failed_indexes[pod.key] = f"{rule_name} fails index {index}"
        elif spec.backoff_limit_per_index is not None and earlier_failures >= spec.backoff_limit_per_index:
            failed_indexes[pod.key] = f"index {index} has no retries left"
        if failed > spec.backoff_limit:
            whole_job = whole_job or "it has no retries left"
    limit = spec.max_failed_indexes
    if failed_indexes and limit is not None and _count(status.failed_indexes) + len(failed_indexes) > limit:
        whole_job = whole_job or f"its failed indexes exceed maxFailedIndexes ({limit})"
    # After one index has failed, the others run on, and the Job ends as Failed when they have finished.
    return {pod.key: whole_job for pod in pods} if whole_job else failed_indexes


def _matches(rule: FailureRule, pod: Pod, code: int, by_delete: bool) -> bool:
    if requirement := rule.on_exit_codes:
        return any(
            exit_code != 0 and (exit_code in requirement.values) == (requirement.operator == "In")
            for name, exit_code in _exit_codes(pod, code).items()
            if requirement.container_name in (None, name)
        )
    conditions = {condition.type: condition.status for condition in pod.status.conditions}
    if not by_delete:
        conditions["DisruptionTarget"] = "True"
    return any(conditions.get(pattern.type) == pattern.status for pattern in rule.on_pod_conditions)


def _exit_codes(pod: Pod, code: int) -> dict[str, int]:
    """Return each container's exit code, if those that still run exit with `code`."""
    if not pod.spec.node_name:
        return {}
    codes = {container.name: code for container in pod.all_containers()}
    if pod.status.phase != "Pending":
        codes |= {each.name: 0 for each in pod.spec.init_containers if each.restart_policy != "Always"}
    for status in pod.all_statuses():
        if status.state.terminated and status.name in codes:
            codes[status.name] = status.state.terminated.exit_code
    return codes


def _count(indexes: str) -> int:
    """Count the indexes in a list such as `1,3-5`."""
    ranges = (part.split("-") for part in indexes.split(",") if part)
    return sum((parse_count(ends[-1]) or 0) - (parse_count(ends[0]) or 0) + 1 for ends in ranges)


def _describe(some: Collection[int], codes: set[int]) -> str:
    """Name a subset of the exit codes that were tried."""
    if _ANY_OTHER_CODE in some:
        return f"a code other than {_describe(codes.difference(some), codes)}"
    *others, last = map(str, sorted(some))
    return f"{', '.join(others)} or {last}" if others else last
