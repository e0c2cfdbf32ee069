import msgspec
import pytest

from gputop.model.k8s.pod_dependencies import (
    PersistentVolume,
    PersistentVolumeClaim,
    PodDependencies,
    StorageClass,
)
from gputop.model.readings import MigInstance
from gputop.model.snapshot import ProcessUse
from gputop.plan.fit import Placement
from gputop.plan.gpu_allocation import GpuDemand
from gputop.util.units import MIB
from tests.plan.fleets import GPU, as_pod, case, fleet, node, pod, pods

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def kinds(fit):
    return [reason.kind for reason in fit.obstacles]


def needing(mib, slices=1, uid="new"):
    return GpuDemand(uid=uid, slices=slices, memory_bytes=mib * MIB, card_memory_bytes=mib * MIB)


def test_every_reason_is_given_with_what_it_is_about():
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    full = node("n", pods("p", 1, 1), replicas=2, cpu=1, spec={"unschedulable": True, "taints": [taint]})
    new = as_pod(pod("new", cpu="2", spec={"nodeSelector": {"zone": "b"}}))
    fit = Placement(fleet(full)).fit(new, "n")
    assert [(reason.kind, reason.subject, reason.needed, reason.free) for reason in fit.obstacles] == [
        ("cordoned", "n", None, None),
        ("taint", "team=a:NoSchedule", None, None),
        ("selector", "zone=b", None, None),
        ("resource", "cpu", 2000, 800),
        ("resource", GPU, 1, 0),
    ]


def test_vram_is_our_check_and_not_the_schedulers():
    fit = Placement(fleet(node("n", pods("p", 7000)))).fit(as_pod(pod("new")), "n", needing(4000))
    assert (fit.fits, fit.schedulable) == (False, True)
    assert (fit.obstacles[0].needed, fit.obstacles[0].free) == (4000 * MIB, 3000 * MIB)


def test_pods_that_were_placed_count_against_the_next_and_removed_ones_do_not():
    view = node("n", pods("p", 5000), replicas=2)
    placement, second = Placement(fleet(view)), as_pod(pod("second"))
    placement.add(as_pod(pod("first")), "n", needing(3000, uid="first"))
    assert kinds(placement.fit(second, "n", needing(3000))) == ["resource", "vram"]
    placement.remove(view.pods[0])
    assert placement.fit(second, "n", needing(3000)).fits


def test_the_pod_must_fit_the_worst_gpu_that_the_plugin_may_pick():
    tied = node("tied", [pod("a", 8000), pod("b", 100, card=1)], cards=2)
    clear = node("clear", [*pods("c", 4000, 4000), pod("d", 100, card=1)], cards=2)
    placement, new = Placement(fleet(tied, clear)), as_pod(pod("new"))
    assert placement.fit(new, "tied", needing(3000)).fits is False
    assert placement.fit(new, "clear", needing(3000)).fits is True


def test_tied_gpus_each_take_one_arrival_before_any_takes_two():
    placement = Placement(fleet(node("n", cards=2)))
    for name in "ab":
        assert placement.fit(as_pod(pod(name)), "n", needing(6000, uid=name)).fits
        placement.add(as_pod(pod(name)), "n", needing(6000, uid=name))
    assert placement.fit(as_pod(pod("c")), "n", needing(6000)).fits is False


def test_two_slices_of_one_gpu_bring_the_memory_once():
    assert Placement(fleet(node("n"))).fit(as_pod(pod("new", slices=2)), "n", needing(6000, 2)).fits


@pytest.mark.parametrize(
    ("view", "spec", "says"),
    [
        (node("n", stale=True), {}, "no current reading"),
        (node("n", foreign=True), {}, "no current reading"),
        (node("n", [pod("p", 0, status={"phase": "Pending"})]), {}, "ns/p on it is not measured yet"),
        (node("n", [pod("p", 0, status={"startTime": "2027-01-15T07:59:30Z"})]), {}, "not measured yet"),
        (node("n", pods_complete=False), {}, "not every pod"),
        (node("n"), {"schedulerName": "volcano"}, "volcano"),
        (node("n"), {"resourceClaims": [{"name": "gpu"}]}, "DRA"),
        (node("n"), {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}, "ns/c cannot be read"),
    ],
)
def test_what_cannot_be_told_is_neither_yes_nor_no(view, spec, says):
    fit = Placement(fleet(view)).fit(as_pod(pod("new", spec=spec)), "n", needing(100))
    assert fit.fits is None
    assert says in fit.doubts[0].message


def fit_messages(tenant, target):
    placement, mover = Placement(fleet(node("old", [tenant]), target)), as_pod(tenant, "old")
    fit = placement.fit(mover, target.name, placement.demand(mover))
    return [reason.message for reason in fit.obstacles], [reason.message for reason in fit.doubts]


@pytest.mark.parametrize(
    ("slices", "processes", "refused"),
    [
        (1, [2048], False),
        (1, [1536, 1536], False),
        (1, [3072], True),
        (2, [3072], True),
        (2, [3072, 512], True),
        (2, [], True),
        (2, [1024, None], True),
    ],
)
def test_mps_limits_each_process_however_many_slices_its_pod_holds(slices, processes, refused):
    """Where not every process is measured, one of them may have all of the pod's 3 GiB."""
    total = sum(processes) if processes and all(processes) else 3072
    each = tuple(
        ProcessUse(pid=pid, memory_used_bytes=mib and mib * MIB) for pid, mib in enumerate(processes)
    )
    target = node("n", replicas=4, mib=8192, labels={f"{GPU}.sharing-strategy": "mps"})
    refusal = "limits an MPS client to 2.0 GiB of VRAM, and the pod uses 3.0 GiB"
    assert fit_messages(pod("p", total, slices=slices, processes=each), target) == ([refusal] * refused, [])


NO_READING = ([], ["its VRAM has no current reading"])
TOO_FULL = (["has 1.0 GiB of VRAM free on GPU 0 MIG 1, and the pod uses 3.0 GiB"], [])


@pytest.mark.parametrize(
    ("sharing", "instances", "expected"),
    [
        ("mig-time-slicing", [(0, 4096), (512, 4096)], ([], [])),
        ("mig-time-slicing", [(None, 4096)], NO_READING),
        ("mig-time-slicing", [(0, 4096), (None, 4096)], NO_READING),
        ("mig-time-slicing", [(0, 4096), (0, None)], NO_READING),
        ("mig-time-slicing", [(None, 4096), (3072, 4096)], TOO_FULL),
        ("mig-time-slicing", [(0, 4096), (None, 1024)], TOO_FULL),
        ("mig", [(None, 4096)], ([], [])),
        ("mig", [(0, 4096), (0, None)], NO_READING),
    ],
)
def test_a_mig_instance_with_no_reading_does_not_pass_for_empty(sharing, instances, expected):
    read = tuple(
        MigInstance(id=id, memory_used_bytes=used and used * MIB, memory_total_bytes=total and total * MIB)
        for id, (used, total) in enumerate(instances)
    )
    gpu = {"sharing": sharing, "mig_enabled": True, "instances": read}
    assert fit_messages(pod("p", 3072), node("n", gpu=gpu)) == expected


def storage(claim=(), volume=()):
    claim = {"metadata": {"name": "c", "namespace": "ns"}, "spec": {"volumeName": "v"} | dict(claim)}
    return PodDependencies(
        claims={"ns/c": msgspec.convert(claim, PersistentVolumeClaim)},
        volumes={"v": msgspec.convert(dict(volume), PersistentVolume)},
        storage_classes={"late": StorageClass(volume_binding_mode="WaitForFirstConsumer")},
    )


LOCAL = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a"]}]}]}


@pytest.mark.parametrize(
    ("related", "expected"),
    [
        (storage(), [True, True]),
        (storage(volume={"spec": {"nodeAffinity": {"required": LOCAL}}}), [True, False]),
        (storage(volume={"metadata": {"labels": {"topology.kubernetes.io/zone": "b__c"}}}), [False, True]),
        (storage({"volumeName": ""}), [False, False]),
        (storage({"volumeName": "", "storageClassName": "late"}), [None, None]),
        (storage({"accessModes": ["ReadWriteOncePod"]}), [False, False]),
        (PodDependencies(claims={}), [False, False]),
    ],
)
def test_volumes_decide_where_a_pod_can_go(related, expected):
    spec = {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}
    views = [
        node(name, [pod(name, spec=spec)], labels={"topology.kubernetes.io/zone": name}) for name in "ab"
    ]
    placement = Placement(fleet(*views), related)
    assert [placement.fit(as_pod(pod("new", spec=spec)), name).fits for name in "ab"] == expected


def test_a_placed_pod_repels_the_next_by_its_anti_affinity():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "new"}}}
    placement, new = Placement(fleet(node("a"), node("b"))), as_pod(pod("new"))
    assert placement.fit(new, "a").fits
    placement.add(as_pod(pod("loner", spec={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})), "a")
    assert [kinds(placement.fit(new, name)) for name in "ab"] == [["anti_affinity"], []]


def test_a_pod_that_asks_for_the_resource_by_its_old_name_finds_none():
    cluster = case("shared-rename-pending.json")
    fit = Placement(cluster).fit(as_pod(pod("new")), cluster.nodes[0].name)
    assert f"offers no {GPU}" in [reason.message for reason in fit.obstacles]


def test_free_slices_on_a_suspect_gpu_satisfy_the_scheduler_alone():
    placement = Placement(case("unhealthy-slices.json"))
    new = as_pod(pod("new", spec={"tolerations": [{"operator": "Exists"}]}))
    assert (kinds(placement.fit(new, "gpu-24a")), placement.fit(new, "gpu-24a").schedulable) == (
        ["suspect"],
        True,
    )
    assert placement.fit(new, "gpu-24b").obstacles[0].free == 0
