import functools
import json

import msgspec
import pytest

from gputop.demo.simulation import Simulation
from gputop.model.k8s import compact
from gputop.model.k8s.compact import Compactor
from gputop.model.k8s.objects import Node, Pod
from gputop.model.lean_snapshot import for_decisions
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse, ProcessUse
from tools.bench import large_objects


def pod(number, place=0, change=lambda obj: None):
    obj = json.loads(large_objects.pod(number, place))
    change(obj)
    return msgspec.convert(obj, Pod)


def compacted(compactor, pod):
    compactor.share_requests(pod)
    return compactor.pod(pod)


def test_replicas_share_their_parts_and_keep_what_is_their_own():
    compactor = Compactor()
    first, second = compacted(compactor, pod(0)), compacted(compactor, pod(1))
    assert first.spec.containers is second.spec.containers
    assert first.metadata.labels is second.metadata.labels
    assert first.requests is second.requests
    whole = pod(1)
    assert second.metadata == whole.metadata
    assert second.status.container_statuses == whole.status.container_statuses
    assert second.condition("PodScheduled") == whole.condition("PodScheduled")
    assert (second.ready, [volume.name for volume in second.spec.volumes]) == (True, ["shm"])


def _resized(obj):
    obj["status"]["containerStatuses"][0]["allocatedResources"] = {"cpu": "3"}


def _infeasible(obj):
    obj["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "9"}}
    obj["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": "Infeasible"})


@pytest.mark.parametrize("most_parts", [2, 1000])
def test_pods_that_ask_for_different_amounts_never_share_their_requests(monkeypatch, most_parts):
    monkeypatch.setattr(compact, "MAX_PARTS", most_parts)
    side = {"name": "side", "resources": {"limits": {"cpu": "5"}}}
    changes = [
        lambda obj: None,
        _resized,
        _infeasible,
        lambda obj: obj["spec"]["containers"][0].update(resources={"requests": {"cpu": "9"}}),
        lambda obj: obj["spec"].update(overhead={"cpu": "1"}),
        lambda obj: obj["spec"].update(resources={"requests": {"cpu": "7"}}),
        lambda obj: obj["spec"].update(initContainers=[side]),
        lambda obj: obj["spec"].update(initContainers=[side | {"restartPolicy": "Always"}]),
    ]
    compactor = Compactor()
    cpus = [compacted(compactor, pod(0, change=change)).requests["cpu"] for change in changes]
    assert cpus == [1000, 3000, 1000, 9000, 2000, 7000, 5000, 6000]


def test_what_tells_of_trouble_is_kept_also_without_a_gpu():
    def crashing(obj):
        obj["status"]["conditions"][2]["status"] = "False"
        obj["status"]["containerStatuses"][0]["lastState"] = {"terminated": {"exitCode": 1}}
        obj["spec"]["volumes"].append({"name": "kube-api-access-mine", "emptyDir": {}})

    kept, whole = compacted(Compactor(), pod(0, 12, crashing)), pod(0, 12, crashing)
    assert kept.condition("Ready") == whole.condition("Ready")
    assert kept.status.container_statuses == whole.status.container_statuses
    assert [volume.name for volume in kept.spec.volumes] == ["shm", "kube-api-access-mine"]


def test_a_node_keeps_its_value():
    text = large_objects.node(3)
    assert Compactor().node(msgspec.json.decode(text, type=Node)) == msgspec.json.decode(text, type=Node)


def test_a_lean_snapshot_keeps_what_plans_read():
    processes = (ProcessUse(pid=1, memory_used_bytes=5), ProcessUse(pid=2, memory_used_bytes=3))
    use = PodUse(namespace="a", name="b", device_ids=("GPU-a",), memory_used_bytes=8, processes=processes)
    whole_gpu = NodeSnapshot(node="n", gpus=(Gpu(uuid="GPU-a", index=0, pods=(use,)),))
    assert for_decisions(whole_gpu) == whole_gpu
    for snapshot, _ in Simulation(Settings()).read():
        for gpu, lean in zip(snapshot.gpus, for_decisions(snapshot).gpus, strict=True):
            assert [use.largest_process_bytes for use in lean.pods] == [
                use.largest_process_bytes for use in gpu.pods
            ]
            assert not any(use.slice_use for use in lean.pods)


def test_a_pod_caches_nothing_else_since_replicas_share_the_cache():
    cached = {name for name in dir(Pod) if isinstance(getattr(Pod, name), functools.cached_property)}
    assert cached == {"requests", "gpu_requests"}
