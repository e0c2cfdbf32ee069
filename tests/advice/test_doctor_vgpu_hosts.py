"""What doctor advises for a vGPU host that has no readings."""

import json

import pytest

from tests.actions.test_virtual_machines import host, launcher
from tests.lab.exporter import run

LABELLED = {"nvidia.com/gpu.workload.config": "vm-vgpu"}


def exporter(labels):
    labels |= {"app.kubernetes.io/name": "gputop-exporter", "app.kubernetes.io/instance": "mon"}
    container = {"name": "gputop-exporter", "ports": [{"name": "gputop", "containerPort": 9450}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "exporter", "namespace": "watch", "labels": labels},
        "spec": {"nodeName": "vh", "hostPID": True, "containers": [container]},
    }


@pytest.mark.parametrize(
    ("labels", "pods", "words"),
    [
        (LABELLED, [], ["gputop install --set vgpuHosts.enabled=true"]),
        ({}, [exporter({})], ["label node vh", "gputop install -n watch", "vgpuHosts.enabled=true"]),
        (
            LABELLED,
            [exporter({"gputop.io/daemonset": "vgpu-hosts"})],
            ["gputop install -n watch", "vgpuHosts.library="],
        ),
    ],
)
def test_the_fix_is_the_charts_daemonset_for_vgpu_hosts(tmp_path, labels, pods, words):
    node = host("vh", 2)
    node["metadata"]["labels"] = labels
    items = [node, launcher("cad", "vh"), *pods]
    (objects := tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": items}))
    (page := tmp_path / "x.prom").write_text('DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",Hostname="x"} 1\n')
    done = run("gputop", "--objects", objects, "--dcgm", page, "doctor", "-o", "json")
    findings = json.loads(done.stdout)["findings"]
    (fix,) = (one["fix"] for one in findings if "There are no readings" in one["message"])
    assert [word for word in words if word not in fix] == [], fix
    assert "memory-limit" not in [one["check"] for one in findings]
