"""What must hold after every run of the sweep. The truth is read from the API server, past the gateway."""

import signal
from collections import namedtuple

from tests.actions.rig import LEASE, cordoned, node_names, our_taints
from tests.lab.controlplane import is_ready

State = namedtuple("State", "pods cordoned tainted stopped lease_holder")


def read_state(cluster):
    """`pods` has the pods that are not Terminating, by uid."""
    names = node_names(cluster)
    return State(
        pods={
            pod["metadata"]["uid"]: pod
            for pod in cluster.pods()
            if "deletionTimestamp" not in pod["metadata"]
        },
        cordoned={name for name in names if cordoned(cluster, name)},
        tainted={name for name in names if "gputop" in str(cluster.node(name)["spec"].get("taints"))},
        stopped={
            each["metadata"]["name"]
            for each in cluster.request("GET", "/apis/apps/v1/deployments")["items"]
            if not each["spec"]["replicas"]
        },
        lease_holder=cluster.request("GET", LEASE, check=False).get("spec", {}).get("holderIdentity", ""),
    )


def is_unchanged(before, after):
    return (before.pods.keys(), *before[1:]) == (after.pods.keys(), *after[1:])


def check_harm(scenario, run, before, after):
    """No pod outside the plan is gone, and no budget or cap was passed."""
    gone = before.pods.keys() - after.pods.keys()
    assert all(scenario.may_remove(before.pods[uid]) for uid in gone), "a bystander is gone"
    assert len(gone) <= scenario.most_removed, "too many pods are gone"
    assert run.fewest_available >= scenario.min_available, "the PodDisruptionBudget was broken"
    if run.report:
        planned = {step["target"]["uid"] for step in run.report["plan"]["steps"] if not step["skipped"]}
        assert gone <= planned, "a pod outside the plan is gone"
    if "--disable-eviction" not in scenario.words:
        assert not [request for request in run.requests if request.method == "DELETE"], "a PDB was bypassed"


def check_result(scenario, run, fault, before, after):
    """The result and the exit code match the cluster."""
    assert "Traceback" not in run.stderr
    if fault == "kill_9" and run.code == -signal.SIGKILL:
        return
    assert run.code in ((0, 130) if fault == "sigterm" else (0, 1)), "the exit code is not a documented one"
    if run.report:
        assert run.report["exit_code"] == run.code
    if not (run.report and run.report["result"]):
        assert run.code, "it did nothing, and called that a success"
        assert is_unchanged(before, after), "it changed the cluster, and reported no result"
        assert fault != "throttled", "a throttled request was not repeated"
        return
    steps = run.report["result"]["steps"]
    unknown = [step for step in steps if step["state"] == "unknown"]
    assert not unknown or fault == "applied_then_unreachable", "it says unknown, but could have read back"
    for step in _without_superseded(steps):
        assert step in unknown or _is_true(scenario, step, after), f"{step} is not true"
    reported = {step["target"]["uid"] for step in steps} | {step["target"]["name"] for step in steps}
    changed = (before.pods.keys() - after.pods.keys()) | before.cordoned ^ after.cordoned
    changed |= before.stopped ^ after.stopped
    assert changed | before.tainted ^ after.tainted <= reported, "a change is not in the result"
    is_success = all(step["state"] in ("done", "not_needed") for step in steps)
    assert run.code == 130 or is_success == (run.code == 0), "the exit code does not follow from the steps"
    assert run.code or scenario.is_achieved(), "it exited 0 with its work undone"
    if fault not in ("refused", "sigterm", "applied_then_unreachable"):
        assert run.code == 0, "one passing fault made it fail"
    if fault == "sigterm":
        assert not after.lease_holder, "it kept the Lease"
    if fault != "applied_then_unreachable":
        assert after.tainted <= before.tainted, "it left its taints"


def _without_superseded(steps):
    """In an apply or a roll, a node's cordon and drain last only until its uncordon."""
    reopened = {
        step["target"]["name"]
        for step in steps
        if step["operation"] == "uncordon" and step["state"] != "not_done"
    }
    if not any(step["operation"] in ("apply", "roll") for step in steps):
        return steps
    return [
        step
        for step in steps
        if step["operation"] not in ("cordon", "drain") or step["target"]["name"] not in reopened
    ]


def _is_true(scenario, step, after):
    cluster = scenario.cluster
    name, uid, state = step["target"]["name"], step["target"]["uid"], step["state"]
    succeeded = state in ("done", "not_needed")
    match step["operation"]:
        case "cordon":
            return (name in after.cordoned) == succeeded
        case "uncordon":
            return (name not in after.cordoned) == succeeded
        case "untaint":
            return (name not in after.tainted) == succeeded
        case "evict" | "delete":
            return (uid in after.pods) == (state == "not_done")
        case "suspend":
            return (name in after.stopped) == succeeded
        case "resume":
            return (name not in after.stopped) == succeeded
        case "stop":
            # The controller may not have removed a pod yet that is `stopping`.
            return step["reason"] == "stopping" or (uid in after.pods) == (state == "not_done")
        case "drain":
            is_empty = not any(
                pod["spec"].get("nodeName") == name and scenario.may_remove(pod) for pod in cluster.pods()
            )
            # A run that was stopped need not have looked at a node again.
            return step["reason"] == "not_started" or succeeded == (is_empty and name in after.cordoned)
        case "configure":
            return scenario.is_configured() == succeeded
        case "apply" | "roll":
            is_untouched = name not in after.cordoned and not scenario.is_finished(name)
            return state == "incomplete" or (scenario.is_finished(name) if succeeded else is_untouched)
        case "move" if state == "done":
            new = after.pods.get(step["replacement"]["uid"])
            return (
                uid not in after.pods and is_ready(new) and new["spec"]["nodeName"] != step["target"]["node"]
            )
        case "move":
            return (uid in after.pods) == (state == "not_done")
    raise AssertionError(f"The sweep cannot check {step['operation']}.")


def check_next_run(scenario, run, before, after):
    """A second run, with no fault, clears whatever the first left. `before` is from before the first."""
    assert "Traceback" not in run.stderr
    assert not our_taints(scenario.cluster), "the next run left taints"
    assert not (after.lease_holder and run.report["result"]), "the next run kept the Lease"
    if scenario.words[0] == "enforce":
        # Its hourly limit holds across runs. A record without its eviction errs on the safe side.
        assert run.code in (0, 3)
        assert len(before.pods.keys() - after.pods.keys()) <= 1, "the owner lost a second pod"
    else:
        assert (run.code, scenario.is_achieved()) == (0, True), "the next run did not finish the work"
