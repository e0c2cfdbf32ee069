import json
import time
from datetime import UTC, datetime
from pathlib import Path

from gputop.model.k8s.scheduling import STEERING_TAINT
from tests.lab.exporter import Exporter, status
from tests.lab.processes import wait_for

WATCH = Path(__file__).parents[1] / "fixtures/captures/kubelet/pod-oom-watch.jsonl"


def start(cluster, tmp_path, **env):
    exporter = Exporter(tmp_path, "--role", "cluster", "--kubeconfig", cluster.kubeconfig, env=env)
    exporter.expect("gputop_source_up", "source role", {("kubernetes", "cluster"): 1})
    ready = int(time.time())
    wait_for(lambda: int(time.time()) > ready)  # Its own first second is not counted.
    return exporter


def replay_kills(cluster):
    """The statuses of a real kubelet's pod that was OOM killed three times, as if that were now."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for line in WATCH.read_text().splitlines():
        pod = json.loads(line)["object"]
        if pod["metadata"]["name"] == "oom-loop" and (statuses := pod["status"].get("containerStatuses")):
            for state in (statuses[0]["state"], statuses[0]["lastState"]):
                state.get("terminated", {}).update(finishedAt=now)
            kept = {
                key: statuses[0].get(key)
                for key in ("name", "containerID", "restartCount", "state", "lastState")
            }
            patch = {"status": {"phase": "Running", "containerStatuses": [kept]}}
            cluster.request("PATCH", "/api/v1/namespaces/default/pods/oom-loop/status", patch)


def test_oom_kills_count_once_and_not_again_after_a_restart(api_server, tmp_path):
    api_server.add_node("gpu-1")
    api_server.add_pod("oom-loop", "gpu-1", status={"phase": "Pending"})
    with start(api_server, tmp_path) as exporter:
        exporter.expect("gputop_pod_oom_kills_total", "pod", {"oom-loop": 0})
        assert exporter.values("gputop_cluster_target_met", "target") == {"scheduling": 1}
        replay_kills(api_server)
        exporter.expect("gputop_pod_oom_kills_total", "pod", {"oom-loop": 3})
        exporter.expect("gputop_cluster_target_met", "target", {"oom": 0, "scheduling": 1})
        shown = status("--exporter", exporter.url, "--kubeconfig", api_server.kubeconfig)
        assert shown["targets"][2]["value"] == 3, "by now the pod's status shows only one kill"
    with start(api_server, tmp_path) as exporter:
        exporter.expect("gputop_pod_oom_kills_total", "pod", {"oom-loop": 0})
        assert list(exporter.values("gputop_pod_last_oom_kill_timestamp_seconds", "pod", "node")) == [
            ("oom-loop", "gpu-1")
        ]


def test_a_pending_pod_misses_the_target_and_is_timed_once_it_is_scheduled(cluster, tmp_path):
    with start(cluster, tmp_path, GPUTOP_TARGETS_SCHEDULING_MAX="1s") as exporter:
        cluster.add_pod("desk")
        cluster.add_pod("web", gpus=0)
        exporter.expect("gputop_cluster_target_met", "target", {"scheduling": 0})
        assert (
            exporter.values("gputop_pods_waiting"),
            list(exporter.values("gputop_pod_waiting_seconds", "pod")),
        ) == ({(): 1}, ["desk"])
        cluster.add_node("gpu-1")
        exporter.expect("gputop_scheduling_latency_seconds_count", "", {(): 1})
        assert exporter.values("gputop_scheduling_latency_seconds_bucket", "le")["1.0"] == 0
        assert exporter.values("gputop_cluster_threshold", "name", "bound")["scheduling", "max"] == 1
        shown = status("--exporter", exporter.url, "--kubeconfig", cluster.kubeconfig)
        assert (shown["targets"][3]["max"], shown["targets"][3]["state"]) == (1, "missed")
    with start(cluster, tmp_path) as exporter:
        assert exporter.values("gputop_scheduling_latency_seconds_count") == {(): 0}


def test_node_state_capacity_rejections_and_leftover_taints(api_server, tmp_path):
    leftover = {"key": STEERING_TAINT, "value": "run.1000", "effect": "PreferNoSchedule"}
    api_server.add_node(
        "gpu-1", labels={"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"}, taints=[leftover]
    )
    api_server.add_node("cpu-1", gpus=0)
    api_server.add_pod("big", "gpu-1", gpus=5)
    api_server.add_pod("refused", "gpu-1", status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})
    api_server.request(
        "PATCH", "/api/v1/nodes/gpu-1/status", {"status": {"allocatable": {"nvidia.com/gpu": "4"}}}
    )
    with start(api_server, tmp_path) as exporter:
        wanted = {
            "ready": 1,
            "unschedulable": 0,
            "admission_failed_pods": 1,
            "oversubscription_ratio": 2.5,
            "slices_capacity": 8,
            "slices_allocatable": 4,
            "slices_requested": 5,
            "slices_oversubscribed": 1,
        }
        assert {name: exporter.values(f"gputop_node_{name}", "node") for name in wanted} == {
            name: {"gpu-1": value} for name, value in wanted.items()
        }
        assert exporter.values("gputop_node_steering_taints", "state") == {"active": 0, "expired": 1}
        patch = {"metadata": {"labels": {"nvidia.com/gpu.count": "1"}}, "spec": {"unschedulable": True}}
        api_server.request("PATCH", "/api/v1/nodes/gpu-1", patch)
        exporter.expect("gputop_node_unschedulable", "node", {"gpu-1": 1})
        assert exporter.values("gputop_node_gpus_expected", "node") == {"gpu-1": 2}
        assert exporter.values("gputop_node_gpus_stated") == {}
        for text, stated, expected in (("1", {"gpu-1": 1}, 1), ("many", {}, 2), ("0", {"gpu-1": 0}, 0)):
            patch = {"metadata": {"annotations": {"gputop.io/expected-gpus": text}}}
            api_server.request("PATCH", "/api/v1/nodes/gpu-1", patch)
            exporter.expect("gputop_node_gpus_stated", "node", stated)
            assert exporter.values("gputop_node_gpus_expected", "node") == {"gpu-1": expected}
