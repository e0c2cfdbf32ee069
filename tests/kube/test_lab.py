"""The lab does what the other tests count on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.controlplane import is_ready
from tests.lab.mock import serve
from tests.lab.processes import wait_for
from tests.lab.prometheus import Alertmanager, Prometheus

ROOT = Path(__file__).parents[2]


def test_workloads_run_come_back_after_eviction_and_are_gone_after_a_reset(cluster):
    cluster.add_node("gpu-1", gpus=4)
    first, _ = cluster.add_deployment("web", replicas=2, namespace="team")
    assert [pod["metadata"]["name"] for pod in cluster.add_statefulset("db")] == ["db-0"]
    assert len(cluster.add_daemonset("agent", expect=1)) == 1
    name = first["metadata"]["name"]
    cluster.request("POST", f"/api/v1/namespaces/team/pods/{name}/eviction", {"metadata": {"name": name}})
    wait_for(lambda: not cluster.pod(name, "team") and sum(map(is_ready, cluster.pods("app=web"))) == 2)
    cluster.reset()
    assert cluster.kubectl("get", "nodes,pods,deployments,replicasets", "-A", "-o", "name") == ""


def test_annotations_hold_a_pod_unready_or_terminating(api_server):
    assert not is_ready(api_server.add_pod("slow", "gpu-1", ready=False, hold=True))
    api_server.annotate_pod("slow", {"lab/ready": None})
    wait_for(lambda: is_ready(api_server.pod("slow")))
    api_server.request("DELETE", "/api/v1/namespaces/default/pods/slow")
    api_server.add_pod("failed", "gpu-1", status={"reason": "Mine"})
    api_server.add_pod("later", "gpu-1")  # The kubelets work in order, so they have seen the others.
    assert "deletionTimestamp" in api_server.pod("slow")["metadata"]
    assert api_server.pod("failed")["status"]["phase"] == "Pending"
    api_server.annotate_pod("slow", {"lab/hold": None})
    wait_for(lambda: api_server.pod("slow") is None)


def test_an_alert_goes_from_a_scraped_page_to_a_receiver(tmp_path):
    rules = tmp_path / "rules.yml"
    rules.write_text("groups: [{name: g, rules: [{alert: Hot, expr: heat > 80}]}]")
    with serve(lambda request: b'heat{gpu="0"} 90\n') as server:
        slack = {"api_url": f"{server.url}/slack", "channel": "gpu"}
        config = {
            "route": {"receiver": "slack", "group_wait": "0s", "group_by": ["alertname"]},
            "receivers": [{"name": "slack", "slack_configs": [slack]}],
        }
        with (
            Alertmanager(tmp_path, config) as manager,
            Prometheus(
                tmp_path, targets=[server.address], rule_files=[rules], alertmanager=manager
            ) as prometheus,
        ):
            sent = wait_for(lambda: [request for request in server.requests if request.path == "/slack"])
            assert prometheus.values("heat", "gpu") == {"0": 90}
    assert b"[FIRING:1] Hot" in sent[0].body


def test_a_server_dies_when_pytest_is_killed(tmp_path):
    script = (
        "import sys; from tests.lab.processes import Process;"
        "print(Process(['sleep', '300'], sys.argv[1]).pid, flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "log"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        os.kill(pid, 0)
        parent.send_signal(signal.SIGKILL)

    def state():
        try:
            return Path(f"/proc/{pid}/stat").read_text().split()[2]
        except OSError:
            return "gone"

    wait_for(lambda: state() in ("gone", "Z"))


@pytest.mark.parametrize(("ci", "code"), [("true", 1), ("", 0)])
def test_a_skip_fails_only_in_ci(tmp_path, ci, code):
    (tmp_path / "test_it.py").write_text("import pytest\n@pytest.mark.skip(reason='why')\ndef test_it(): ...")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", "-p", "tests.conftest", "-p", "no:cacheprovider"],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "why" in done.stdout) == (code, True)
