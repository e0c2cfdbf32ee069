"""The size of a replacement pod, and of a pod that is being resized in place."""

import pytest

from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.plan.eviction_outcomes import simulate_evictions
from gputop.plan.fit import Placement
from tests.plan.fleets import GPU, READY, as_pod, fleet, moved, node, owned_by, pod, pods, rebalance

RESIZED = {"managedFields": [{"manager": "kubectl", "subresource": "resize"}]}
BY_VPA = {"annotations": {"vpaUpdates": "Pod resources updated by p: container 0: cpu request"}}
INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}


def container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def template(*containers, kind="ReplicaSet", status=(), **spec):
    raw = {"spec": {"template": {"spec": {"containers": containers} | spec}}, "status": dict(status)}
    return owned_by(kind, "p", raw)


def holding(cpu):
    size = {"cpu": cpu}
    return {"containerStatuses": [container(**size) | {"allocatedResources": size}]}


def drained(tenant, related, free_cpu=6, **more):
    source = node("src", [tenant])
    placement = Placement(fleet(source, node("dst", cpu=free_cpu, **more)), related)
    return simulate_evictions(source.pods, placement, closed={"src"})[0]


def needed_cpu(tenant, related):
    return drained(tenant, related, free_cpu="1m").text.rpartition("needs ")[2].rstrip(")")


@pytest.mark.parametrize(
    ("tenant", "wanted", "cpu"),
    [
        (pod("p", cpu=2), container(cpu=12), "12"),
        (pod("p", cpu=2), {"name": "main", "resources": {"limits": {"cpu": 12}}}, "12"),
        (pod("p", cpu=12, meta=RESIZED), container(cpu=2), "2"),
        (pod("p", cpu=2, status=holding(12)), container(cpu=2), "2"),
        (pod("p", cpu=100, status=holding(2) | {"conditions": [INFEASIBLE]}), container(cpu=2), "2"),
    ],
)
def test_a_resized_pod_comes_back_at_the_size_of_its_template(tenant, wanted, cpu):
    assert needed_cpu(tenant, template(wanted)) == cpu


@pytest.mark.parametrize(
    ("tenant", "wanted", "cpu"),
    [
        (pod("p", spec={"containers": [container(cpu=1), container("mesh", cpu=2)]}), {"cpu": 4}, "6"),
        (pod("p", cpu=1, spec={"overhead": {"cpu": 1}}), {"cpu": 4}, "5"),
        (pod("p", cpu=3, meta=RESIZED), {}, "3"),
        (pod("p", cpu=8), {"cpu": 2}, "8"),
        (pod("p", cpu=8, meta=RESIZED | BY_VPA), {"cpu": 2}, "8"),
        (pod("p", cpu=2, meta=BY_VPA), {"cpu": 8}, "2"),
    ],
    ids=["sidecar", "overhead", "LimitRange", "webhook", "VPA raises", "VPA lowers"],
)
def test_what_admission_gave_the_pod_is_given_to_its_replacement(tenant, wanted, cpu):
    assert needed_cpu(tenant, template(container(**wanted))) == cpu


def test_pod_level_requests_come_from_the_template_too():
    tenant = pod("p", spec={"resources": {"requests": {"cpu": 2}}})
    assert needed_cpu(tenant, template(container(), resources={"requests": {"cpu": 9}})) == "9"


def test_a_gpu_resource_that_a_webhook_renamed_is_not_requested_twice():
    assert drained(pod("p"), template(container(**{f"{GPU}.plain": 1}))).text == "fits on dst"


def test_a_stateful_pod_of_an_old_revision_comes_back_as_the_new_one():
    tenant = pod("p", cpu=1, owner="StatefulSet", meta={"labels": {"controller-revision-hash": "old"}})
    new = container(cpu=1, **{f"{GPU}.shared": 1}), container("logs", cpu=2)
    related = template(*new, kind="StatefulSet", status={"updateRevision": "new"})
    assert needed_cpu(tenant, related) == "3"
    assert f"offers no {GPU}.shared" in drained(tenant, related).text


@pytest.mark.parametrize("signs", [{"meta": RESIZED}, {"meta": {"generation": 2}}, {"status": holding(1)}])
def test_a_resize_is_a_doubt_if_the_owner_cannot_be_read(signs):
    tenant = pod("p", 4000, **signs)
    outcome = drained(tenant, PodDependencies())
    assert (outcome.kind, "resized" in outcome.text) == ("unsure", True)
    plan = rebalance(fleet(node("hot", [tenant, pod("bare", 5000, owner=None)]), node("dst")))
    assert (moved(plan), "resized" in plan.held[0][1]) == ([], True)


def test_a_pod_that_must_return_to_its_node_needs_room_there_for_its_template():
    view = node("n", [pod("p", cpu=2), pod("other", cpu=10)])
    placement = Placement(fleet(view), template(container(cpu=12), nodeName="n"))
    (outcome,) = simulate_evictions(view.pods[:1], placement)
    assert (outcome.kind, "has 6 cpu free, and the pod needs 12" in outcome.text) == ("harmed", True)


def test_rebalance_sends_a_pod_only_where_its_template_fits():
    hot = node("hot", [pod("p", 4000, cpu=2), pod("bare", 5000, owner=None)])
    cluster = fleet(hot, node("small", cpu=6), node("large", pods("d", 1000)))
    assert moved(rebalance(cluster, template(container(cpu=12)))) == [("p", "large")]


@pytest.mark.parametrize(
    ("status", "cpu"),
    [
        ({"conditions": [*READY, INFEASIBLE]}, 10_000),
        ({"resize": "Infeasible"}, 10_000),
        ({"conditions": [INFEASIBLE | {"reason": "Deferred"}]}, 100_000),
    ],
)
def test_a_node_holds_a_deferred_resize_but_not_an_infeasible_one(status, cpu):
    assert as_pod(pod("p", cpu=100, status=holding(10) | status)).requests == {"cpu": cpu, GPU: 1}


def test_a_stateful_pod_below_the_partition_keeps_its_revision():
    tenant = pod("p", cpu=1, owner="StatefulSet", meta={"labels": {"controller-revision-hash": "old"}})
    tenant.raw["metadata"]["name"] = "p-1"

    def needed(partition):
        spec = {
            "template": {"spec": {"containers": [container(cpu=9)]}},
            "updateStrategy": {"rollingUpdate": {"partition": partition}},
        }
        status = {"currentRevision": "old", "updateRevision": "new"}
        return needed_cpu(tenant, owned_by("StatefulSet", "p", {"spec": spec, "status": status}))

    assert (needed(2), needed(1)) == ("1", "9")


def test_a_resize_of_a_request_that_admission_set_is_a_doubt():
    outcome = drained(pod("p", cpu=3, meta=RESIZED), template(container()))
    assert (outcome.kind, "leaves a request to admission" in outcome.text) == ("unsure", True)
    assert drained(pod("p", cpu=3), template(container())).kind == "fits"


def test_an_infeasible_resize_of_the_whole_pod_is_not_held_either():
    status = {"conditions": [INFEASIBLE], "resources": {"requests": {"cpu": 10}}}
    tenant = pod("p", spec={"resources": {"requests": {"cpu": 100}}}, status=status)
    assert as_pod(tenant).requests["cpu"] == 10_000
