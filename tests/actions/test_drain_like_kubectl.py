"""Each row of kubectl's filters and eviction answers, on twin nodes: one for kubectl and one for gputop."""

import asyncio
import time

import pytest

from gputop.actions.drain import Drain
from gputop.actions.option_flags import equivalent_command
from gputop.model.cluster_ref import ClusterRef
from gputop.plan.drain import DrainOptions
from tests.actions.rig import act, add_budget, cordoned
from tests.lab.processes import eventually, wait_for

OWNED = {"owner": ("ReplicaSet", "web")}
DAEMON = {"owner": ("DaemonSet", "agent")}
ORPHAN = {"owner": ("DaemonSet", "gone")}
DONE = {"status": {"phase": "Succeeded"}}
SCRATCH = {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}
SHM = {"spec": {"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}}
GUARDED = OWNED | {"labels": {"guard": "one"}}

ROWS = {
    "finished-daemon": (DAEMON | DONE, {}, 0, True),
    "orphan": (ORPHAN, {"ignore_daemonsets": True}, 1, False),
    "orphan-forced": (ORPHAN, {"force": True}, 0, True),
    "daemon": (DAEMON, {"force": True}, 1, False),
    "daemon-ignored": (DAEMON, {"ignore_daemonsets": True}, 0, False),
    "daemon-with-emptydir": (DAEMON | SCRATCH, {"ignore_daemonsets": True}, 0, False),
    "mirror": ({"annotations": {"kubernetes.io/config.mirror": "x"}}, {}, 0, False),
    "emptydir": (OWNED | SCRATCH, {"force": True}, 1, False),
    "emptydir-in-memory": (OWNED | SHM, {}, 1, False),
    "emptydir-allowed": (OWNED | SCRATCH, {"delete_emptydir_data": True}, 0, True),
    "finished-bare-emptydir": (SCRATCH | DONE, {}, 0, True),
    "bare": ({}, {"delete_emptydir_data": True}, 1, False),
    "bare-forced": ({}, {"force": True}, 0, True),
    "job": ({"owner": ("Job", "batch")}, {}, 0, True),
    "opted-out": (OWNED | {"annotations": {"gputop.io/do-not-move": "true"}}, {}, 0, True),
    "not-selected": ({"labels": {"keep": "yes"}}, {"pod_selector": "!keep", "chunk_size": 1}, 0, False),
    "no-grace": (OWNED | {"hold": True}, {"grace_period": 0}, 0, True),
    "budget": (GUARDED, {"timeout": 4.0, "force": True}, 1, False),
    "budget-bypassed": (GUARDED, {"disable_eviction": True}, 0, True),
    "budget-pending": (GUARDED | {"status": {"phase": "Pending"}}, {}, 0, True),
    "two-budgets": (OWNED | {"labels": {"guard": "one", "again": "two"}}, {}, 1, False),
}
EVICTION_FAILS = ("budget", "two-budgets")


def left_on(cluster, node):
    return sorted(
        pod["metadata"]["name"].removeprefix(f"{node}-")
        for pod in cluster.pods()
        if pod["spec"].get("nodeName") == node
    )


def twins(cluster, pod, name="n", namespace="default"):
    for node in (f"{name}-k", f"{name}-g"):
        cluster.add_node(node)
        cluster.add_pod(f"{node}-plain", node, **OWNED)
        cluster.add_pod(f"{node}-subject", node, namespace=namespace, **pod)


async def both(cluster, options, name="n", user=None):
    """Return the exit code and the pods left, once they are seen to be the same."""
    options = DrainOptions(**options)
    flags = equivalent_command([], options, ClusterRef(as_user=user)).replace("'", "").split()[1:]
    theirs, ours = await asyncio.gather(
        asyncio.to_thread(cluster.kubectl, "drain", f"{name}-k", *flags, check=False),
        act(cluster, Drain, options, [f"{name}-g"], impersonate=user),
    )
    code = ours.result.code if ours.result else 1
    assert (code, left_on(cluster, f"{name}-g")) == (theirs.returncode, left_on(cluster, f"{name}-k")), (
        ours,
        theirs,
    )
    assert cordoned(cluster, f"{name}-g") == (not ours.preview.refusals)
    return code, left_on(cluster, f"{name}-g")


@pytest.mark.parametrize("row", ROWS)
async def test_the_same_pods_go(api_server, row):
    pod, options, code, goes = ROWS[row]
    api_server.add_daemonset("agent", 0, wait=False)
    for name, labels in (("one", {"guard": "one"}), ("two", {"again": "two"})):
        spec = {"minAvailable": 9, "selector": {"matchLabels": labels}}
        status = {"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 9}
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
        api_server.apply(budget | {"spec": spec, "status": status | {"expectedPods": 2}})
    twins(api_server, pod)
    stay = ["plain"] * (code == 1 and row not in EVICTION_FAILS) + ["subject"] * (not goes)
    assert await both(api_server, options) == (code, stay)


async def test_a_pod_that_is_long_overdue_is_not_waited_for(api_server):
    twins(api_server, {"hold": True})
    for node in ("n-k", "n-g"):
        api_server.request(
            "DELETE", f"/api/v1/namespaces/default/pods/{node}-subject", {"gracePeriodSeconds": 1}
        )
    overdue = time.time() + 3.1
    wait_for(lambda: time.time() > overdue)
    assert await both(api_server, {"skip_wait_for_delete_timeout": 1}) == (0, ["subject"])


async def test_a_daemonset_that_cannot_be_read_blocks(api_server):
    api_server.add_daemonset("agent", 0, wait=False)
    twins(api_server, DAEMON)
    api_server.grant("ann", "get list watch patch create", "nodes pods pods/eviction")
    assert await both(api_server, {"ignore_daemonsets": True}, user="ann") == (1, ["plain", "subject"])


async def test_a_daemonset_of_another_api_group_is_any_other_controller(api_server):
    twins(api_server, OWNED)
    owner = {
        "apiVersion": "apps.kruise.io/v1",
        "kind": "DaemonSet",
        "name": "x",
        "uid": "x",
        "controller": True,
    }
    for node in ("n-k", "n-g"):
        api_server.request(
            "PATCH",
            f"/api/v1/namespaces/default/pods/{node}-subject",
            {"metadata": {"ownerReferences": [owner]}},
        )
    assert await both(api_server, {"force": True}) == (0, [])


async def test_in_a_namespace_that_is_terminating_a_pod_is_waited_for(api_server):
    twins(api_server, OWNED | {"hold": True}, namespace="closing")
    api_server.request("DELETE", "/api/v1/namespaces/closing")
    probe = "/api/v1/namespaces/closing/configmaps?dryRun=All"
    wait_for(lambda: api_server.request("POST", probe, {"metadata": {"name": "x"}}, check=False).get("code"))
    assert await both(api_server, {"timeout": 4.0}) == (1, ["subject"])
    api_server.request("DELETE", "/api/v1/namespaces/closing/pods")
    for node in ("n-k", "n-g"):
        api_server.add_pod(f"{node}-plain", node, **OWNED)
    draining = asyncio.create_task(both(api_server, {}))
    await eventually(lambda: left_on(api_server, "n-g") == left_on(api_server, "n-k") == ["subject"])
    for node in ("n-k", "n-g"):
        api_server.annotate_pod(f"{node}-subject", {"lab/hold": None}, "closing")
    assert await draining == (0, [])


async def test_a_pdb_is_waited_out(cluster):
    twins(cluster, {"labels": {"guard": "one"}})
    add_budget(cluster, "one", {"guard": "one"}, allowed=0, minAvailable=2)
    draining = asyncio.create_task(both(cluster, {"force": True}))
    await eventually(lambda: left_on(cluster, "n-g") == left_on(cluster, "n-k") == ["subject"])
    cluster.request("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/one")
    assert await draining == (0, [])


async def test_an_eviction_that_admission_forbids_fails_that_pod_alone(api_server):
    twins(api_server, OWNED)
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "keep"}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    check = {"expression": "!request.name.endsWith('subject')", "reason": "Forbidden"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": "keep", "validationActions": ["Deny"]}
    made = [
        api_server.apply(kind | {"kind": "ValidatingAdmissionPolicy", "spec": policy}),
        api_server.apply(kind | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
    ]

    def answer():
        path = "/api/v1/namespaces/default/pods/n-k-subject/eviction?dryRun=All"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "n-k-subject"}}
        return api_server.request("POST", path, body, check=False).get("code")

    try:
        wait_for(lambda: answer() == 403)
        assert await both(api_server, {}) == (1, ["subject"])
    finally:
        for obj in made:
            api_server.request("DELETE", api_server.path_of(obj))
        wait_for(lambda: answer() != 403)
