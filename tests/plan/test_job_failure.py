"""Whether an eviction fails the pod's Job."""

import pytest

from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from tests.plan.fleets import fleet, node, owned_by, pod

OWNER = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": True}]}
DISRUPTED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def on_exit(action, operator, *values, container=None):
    codes = {"operator": operator, "values": values, "containerName": container}
    return {"action": action, "onExitCodes": codes}


def worker(name="w", index=0, failures=0, **more):
    notes = {
        "batch.kubernetes.io/job-completion-index": str(index),
        "batch.kubernetes.io/job-index-failure-count": str(failures),
    }
    return pod(name, meta=OWNER | {"annotations": notes}, **more)


def drained(*workers, rules=(), status=(), by_delete=False, room=8, **spec):
    source = node("src", workers or [worker()])
    job = {"spec": spec | {"podFailurePolicy": {"rules": rules}}, "status": dict(status)}
    placement = Placement(fleet(source, node("dst", replicas=room)), owned_by("Job", "j", job))
    return simulate_evictions(source.pods, placement, closed={"src"}, by_delete=by_delete)


@pytest.mark.parametrize(
    ("rules", "limit", "kind", "words"),
    [
        ([on_exit("FailJob", "In", 137, 143)], 6, "job_fails", "rule 0 of its podFailurePolicy"),
        ([on_exit("FailJob", "NotIn", 42)], 6, "job_fails", "unless the pod exits with 42"),
        ([on_exit("FailJob", "In", 137)], 6, "unsure", "Job j will fail if the pod exits with 137"),
        ([on_exit("FailJob", "In", 1, 2)], 6, "unsure", "if the pod exits with 1 or 2"),
        ([on_exit("FailJob", "NotIn", 137, 143)], 6, "unsure", "with a code other than 137 or 143"),
        ([DISRUPTED, on_exit("FailJob", "NotIn", 42)], 0, "fits", "fits on dst"),
        ([on_exit("FailJob", "NotIn", 42), DISRUPTED], 6, "job_fails", "rule 0"),
        ([on_exit("Ignore", "NotIn", 0)], 0, "fits", "fits on dst"),
        ([on_exit("Ignore", "In", 143)], 0, "unsure", "with a code other than 143"),
        ([on_exit("Count", "NotIn", 0), on_exit("FailJob", "In", 143)], 6, "fits", "fits on dst"),
        ([on_exit("Count", "In", 137, 143), DISRUPTED], 0, "job_fails", "no retries left"),
    ],
)
def test_the_first_rule_that_matches_the_exit_code_decides(rules, limit, kind, words):
    (outcome,) = drained(rules=rules, backoffLimit=limit)
    assert outcome.kind == kind
    assert words in outcome.text


def test_a_delete_skips_the_disruption_rule_and_meets_the_exit_code_rule():
    (outcome,) = drained(rules=[DISRUPTED, on_exit("FailJob", "NotIn", 42)], by_delete=True)
    assert (outcome.kind, "rule 1" in outcome.text) == ("job_fails", True)


@pytest.mark.parametrize(("container", "kind"), [("setup", "fits"), ("proxy", "job_fails")])
def test_a_rule_for_one_container_matches_only_if_that_one_still_runs(container, kind):
    starters = [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}]
    rules = [on_exit("FailJob", "NotIn", 42, container=container)]
    assert drained(worker(spec={"initContainers": starters}), rules=rules)[0].kind == kind


def test_a_container_that_has_already_exited_is_matched_by_its_own_code():
    exited = {"containerStatuses": [{"name": "helper", "state": {"terminated": {"exitCode": 3}}}]}
    tenant = worker(spec={"containers": [{"name": "main"}, {"name": "helper"}]}, status=exited)
    assert drained(tenant, rules=[on_exit("FailJob", "In", 3), DISRUPTED])[0].kind == "job_fails"


def test_a_condition_that_the_pod_already_has_is_matched():
    tenant = worker(status={"conditions": [{"type": "ConfigIssue", "status": "True"}]})
    rules = [{"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue"}]}, DISRUPTED]
    assert drained(tenant, rules=rules)[0].kind == "job_fails"


def test_an_index_fails_on_its_own_count_and_the_other_indexes_go_on():
    first, second = drained(worker("a", 3, 1), worker("b", 4, 0), backoffLimitPerIndex=1)
    assert (first.kind, first.text) == ("job_fails", "Job j will fail: index 3 has no retries left")
    assert second.kind == "fits"


def test_a_limit_per_index_lifts_the_default_backoff_limit_but_not_a_given_one():
    assert drained(backoffLimitPerIndex=2, status={"failed": 9})[0].kind == "fits"
    assert drained(backoffLimitPerIndex=2, backoffLimit=9, status={"failed": 9})[0].kind == "job_fails"


def test_fail_index_needs_no_spent_retries_and_ignore_spends_none():
    (outcome,) = drained(rules=[on_exit("FailIndex", "NotIn", 42)], backoffLimitPerIndex=5)
    assert (outcome.kind, "fails index 0" in outcome.text) == ("job_fails", True)
    assert drained(rules=[DISRUPTED], backoffLimitPerIndex=0)[0].kind == "fits"


@pytest.mark.parametrize(
    "job",
    [
        {"backoffLimit": 1},
        {"backoffLimit": 2, "status": {"uncountedTerminatedPods": {"failed": ["x"]}}},
        {"backoffLimitPerIndex": 1, "maxFailedIndexes": 3, "status": {"failedIndexes": "5,7-8"}},
    ],
)
def test_no_pod_is_replaced_when_the_whole_job_stops(job):
    assert [each.kind for each in drained(worker("a", 0, 0), worker("b", 1, 1), **job)] == ["job_fails"] * 2


def test_the_doubt_is_a_warning_when_the_replacement_has_no_room():
    outcomes = drained(worker("a"), worker("b"), rules=[on_exit("FailJob", "In", 137)], room=1)
    assert outcomes[1].kind == "pending"
    assert "Job j will fail if" in outcomes[1].warnings[0]
