"""Each test makes a prediction, evicts, and sees what the real controllers and the scheduler do."""

import asyncio

import pytest

from gputop.actions.plan_inputs import read_plan_inputs
from gputop.model.fleet import Fleet
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from tests.actions.rig import add_nodes, connected, uids
from tests.advice.objects import saved
from tests.cases import fleet_of
from tests.deviceplugin import test_allocation_policy as packed
from tests.lab.controlplane import is_ready, pod_template
from tests.lab.processes import wait_for
from tests.plan.fleets import as_pod
from tests.plan.fleets import pod as fleet_pod

PODS = "/api/v1/namespaces/default/pods"
DISRUPTED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_JOB = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}


def name_of(pod):
    return pod["metadata"]["name"]


async def predict(cluster, name, **how):
    async with connected(cluster) as monitor:
        fleet = await monitor.settled()
        pods = [pod for pod in fleet.all_pods() if pod.name == name]
        placement = Placement(fleet, await read_plan_inputs(monitor.api, fleet, pods))
        return simulate_evictions(pods, placement, **how)[0]


def evict(cluster, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.request("POST", f"{PODS}/{name}/eviction", eviction)


def set_status(cluster, name, status):
    cluster.request("PATCH", f"{PODS}/{name}/status", {"status": status})


def unschedulable(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))


def node_of_replacement(cluster, name):
    """Evict the pod. Return the node that its replacement gets, or "" once it is found unschedulable."""
    before = uids(cluster)
    evict(cluster, name)

    def decided():
        new = (pod for pod in cluster.pods() if pod["metadata"]["uid"] not in before)
        return next((pod for pod in new if pod["spec"].get("nodeName") or unschedulable(pod)), None)

    return wait_for(decided)["spec"].get("nodeName", "")


def cordon(cluster, node):
    cluster.request("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})


def resize(cluster, name, cpu):
    patch = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": cpu}]
    cluster.request("PATCH", f"{PODS}/{name}/resize", patch, content_type="application/json-patch+json")


@pytest.mark.parametrize(
    ("rules", "spec", "by_delete", "fails"),
    [
        ([FAIL_JOB], {}, False, True),
        ([DISRUPTED, FAIL_JOB], {"backoffLimit": 0}, False, False),
        ([DISRUPTED, FAIL_JOB], {}, True, True),
        ([FAIL_JOB | {"action": "FailIndex"}], {"backoffLimitPerIndex": 3}, False, True),
        ([], {"backoffLimitPerIndex": 1}, False, True),
    ],
)
async def test_the_job_controller_agrees(cluster, rules, spec, by_delete, fails):
    add_nodes(cluster, "n")
    template = pod_template(hold=True, spec={"restartPolicy": "Never"})
    spec = spec | {"template": template, "completions": 1, "completionMode": "Indexed"}
    spec |= {"podFailurePolicy": {"rules": rules}} if rules else {}
    job = cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec})
    pod = wait_for(lambda: next(filter(is_ready, cluster.pods()), None))
    name = name_of(pod)
    if not rules:
        # As on the pod of a second try, which the controller creates only after a back-off.
        cluster.annotate_pod(name, {"batch.kubernetes.io/job-index-failure-count": "1"})
    assert ((await predict(cluster, name, by_delete=by_delete)).kind == "job_fails") == fails

    if by_delete:
        cluster.request("DELETE", f"{PODS}/{name}")
    else:
        evict(cluster, name)
    ended = {"state": {"terminated": {"exitCode": 143}}, "ready": False, "started": False}
    statuses = [pod["status"]["containerStatuses"][0] | ended]
    set_status(cluster, name, {"phase": "Failed", "containerStatuses": statuses})

    def failed():
        conditions = cluster.request("GET", cluster.path_of(job))["status"].get("conditions", [])
        return any(each["type"] in ("FailureTarget", "Failed") for each in conditions)

    wait_for(lambda: failed() or len(cluster.pods()) > 1, timeout=120)
    assert failed() == fails


@pytest.mark.parametrize(("template", "resized", "node"), [("12", "2", ""), ("2", "12", "small")])
async def test_a_replacement_has_the_size_of_its_template(cluster, template, resized, node):
    add_nodes(cluster, "large")
    name = name_of(cluster.add_deployment("web", cpu=template)[0])
    status = cluster.pod(name)["status"]["containerStatuses"][0]
    # The API server resizes only a pod whose kubelet reports its resources.
    set_status(cluster, name, {"containerStatuses": [status | {"resources": {"requests": {"cpu": resized}}}]})
    resize(cluster, name, resized)
    cordon(cluster, "large")
    add_nodes(cluster, "small", cpu=6)
    assert ((await predict(cluster, name)).node, node_of_replacement(cluster, name)) == (node, node)


async def test_a_replacement_gets_the_defaults_of_a_limit_range_again(cluster):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Gi"}}]}
    cluster.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "disk"}, "spec": limits})
    add_nodes(cluster, "disk", "diskless")
    for node, size in (("disk", "10Gi"), ("diskless", "100Mi")):
        status = {part: {"ephemeral-storage": size} for part in ("capacity", "allocatable")}
        cluster.request("PATCH", f"/api/v1/nodes/{node}/status", {"status": status})
    name = name_of(cluster.add_deployment("web")[0])
    cordon(cluster, "disk")
    assert "ephemeral-storage" in (await predict(cluster, name)).text
    assert node_of_replacement(cluster, name) == ""


async def test_an_infeasible_resize_leaves_room_for_a_replacement(cluster):
    add_nodes(cluster, "src")
    name = name_of(cluster.add_deployment("web", cpu="4")[0])
    cordon(cluster, "src")
    add_nodes(cluster, "dst")
    status = cluster.add_pod("greedy", "dst", cpu="15")["status"]
    held = {"resources": {"requests": {"cpu": "10"}}, "allocatedResources": {"cpu": "10"}}
    infeasible = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    containers, conditions = [status["containerStatuses"][0] | held], [*status["conditions"], infeasible]
    set_status(cluster, "greedy", {"containerStatuses": containers, "conditions": conditions})
    assert (await predict(cluster, name)).node == "dst"
    evict(cluster, name)
    wait_for(lambda: any(pod["spec"].get("nodeName") == "dst" for pod in cluster.pods("app=web")))


async def test_a_pending_pod_takes_the_freed_slice(cluster):
    add_nodes(cluster, "n", gpus=1)
    # Of two pods that are both due, the scheduler takes the one with the higher priority.
    first = {"value": 1, "preemptionPolicy": "Never", "metadata": {"name": "first"}}
    cluster.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"} | first)
    name = name_of(cluster.add_statefulset("desk")[0])
    cluster.add_pod("waiting", spec={"priorityClassName": "first"})
    wait_for(lambda: unschedulable(cluster.pod("waiting")))
    outcome = await predict(cluster, name)
    assert (outcome.kind, "default/waiting takes the slice" in outcome.text) == ("pending", True)
    await asyncio.sleep(3)  # Until its back-off of a second or two ends, any new pod would pass it.
    assert node_of_replacement(cluster, name) == ""
    wait_for(lambda: cluster.pod("waiting")["spec"].get("nodeName") == "n")


async def test_a_user_who_cannot_read_the_plugins_config_still_gets_a_plan(api_server, tmp_path):
    fleet = await fleet_of(objects=str(saved(tmp_path, *packed.objects())), dcgm=(str(packed.READINGS),))
    api_server.grant("ann", "get list watch", "nodes pods")
    pods = [pod for pod in fleet.by_name["b"].pods if pod.wants_gpu]
    async with connected(api_server, user="ann") as monitor:
        placement = Placement(fleet, await read_plan_inputs(monitor.api, fleet, pods))
    (outcome,) = simulate_evictions(pods, placement, closed={"b"})
    assert (outcome.kind, "allocation policy" in outcome.text) == ("unsure", True)


async def test_pvcs_that_can_be_read_in_one_namespace_say_nothing_of_the_others(api_server):
    api_server.grant("ann", "get list watch", "nodes pods")
    api_server.grant("ann", "list", "persistentvolumeclaims", namespace="default")
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    waiting = as_pod(fleet_pod("waiting", spec={"volumes": volumes}))
    evicted = as_pod(fleet_pod("web", meta={"namespace": "default"}), "n")
    async with connected(api_server, user="ann") as monitor:
        related = await read_plan_inputs(monitor.api, Fleet(unbound=(waiting,)), [evicted])
    assert (related.claims, related.claim_namespaces) == ({}, {"default"})
