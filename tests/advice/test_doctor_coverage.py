"""What doctor says of a GPU node on which gputop's installed DaemonSet has no pod."""

import pytest

from tests.advice.objects import GPU, Doctor, dcgm_exporter, needs_one_of, node, saved, with_pod_spec


@pytest.mark.parametrize(
    ("raw", "cause", "fix"),
    [
        (node("n", labels={"pool": "b"}), "does not select the node", "kubectl get nodes n --show-labels"),
        (node("n"), "does not select the node", "kubectl label node n pool=a"),
        (
            node("n", labels={"pool": "a"}, taints=[{"key": "team", "effect": "NoExecute"}]),
            "does not tolerate the taint team:NoExecute",
            "gputop install -n watch",
        ),
        (
            node("n", labels={"pool": "a"}),
            "has no pod there",
            "kubectl -n watch describe daemonset gputop-node",
        ),
        (
            node("n", labels={f"{GPU}.deploy.device-plugin": "paused-for-driver-upgrade"}),
            "while the GPU Operator changes the driver",
            "kubectl get node n --show-labels",
        ),
    ],
)
def test_it_gives_the_cause_and_not_a_first_install(tmp_path, raw, cause, fix):
    ours = {
        "name": "gputop-node",
        "namespace": "watch",
        "labels": {"app.kubernetes.io/name": "gputop-exporter"},
    }
    daemonset = with_pod_spec(dcgm_exporter(ours), affinity=needs_one_of(("pool", "In", "a")))
    (page := tmp_path / "other.prom").write_text(
        'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",Hostname="x"} 1\n'
    )
    findings = Doctor("--objects", saved(tmp_path, raw, daemonset), "--dcgm", page).findings
    (finding,) = (each for each in findings if "There are no readings" in each["message"])
    assert cause in finding["message"]
    assert finding["fix"].startswith(fix)
