import signal
import socket
import subprocess

import pytest

from gputop.model.metrics import METRICS
from gputop.util.units import MIB
from gputop_exporter.metrics_writer import MetricsWriter, labels
from tests.lab.exporter import Exporter, GpuNode, run, samples, values
from tests.lab.in_process import run_here
from tests.lab.nvml import Card, Driver, Process
from tests.lab.proc import ProcTree
from tests.lab.tools import tool


@pytest.fixture(scope="module")
def demo_metrics():
    return run("gputop-exporter", "--demo", "--once", check=True).stdout


def test_promtool_accepts_the_demo_metrics(demo_metrics):
    linted = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=demo_metrics, capture_output=True, text=True
    )
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")
    assert values(demo_metrics, "gputop_build_info", "demo") == {"true": 1}


def test_each_series_is_there_once_and_has_only_declared_labels(demo_metrics):
    found = samples(demo_metrics)
    assert len({(sample.name, *sample.labels.items()) for sample in found}) == len(found)
    for sample in found:
        if not sample.name.startswith("gputop_scheduling_latency_seconds"):
            assert set(sample.labels) <= set(METRICS[sample.name].labels), sample


def test_label_values_survive_the_librarys_parser():
    writer, nasty = MetricsWriter(), 'a"b\\c\nd{}=,é'
    writer.add("gpu_up", labels(node=nasty, gpu=0, uuid=None), True)
    writer.add("gpu_power_watts", labels(node="n"), None)
    assert [(sample.name, sample.labels, sample.value) for sample in samples(writer.render().decode())] == [
        ("gputop_gpu_up", {"node": nasty, "gpu": "0"}, 1)
    ]


def test_a_workstation_with_no_cluster_serves_its_gpus_and_stops_on_sigterm(tmp_path):
    driver, proc = Driver(tmp_path), ProcTree(tmp_path / "proc")
    driver.set([Card(processes=[Process(7, memory_mib=400, sm=9)], used_mib=420)])
    proc.add(7, name="Xorg")
    with Exporter(tmp_path, "--proc-root", proc.root, "--node-name", "desk", env=driver.env) as exporter:
        exporter.expect(
            "gputop_gpu_other_memory_bytes", "owner", {"host": 400 * MIB, "unattributed": 20 * MIB}
        )
        assert exporter.values("gputop_source_up", "source", "role", "node") == {("nvml", "node", "desk"): 1}
        assert exporter.values("gputop_gpu_slices") == {}
        assert [exporter.get(path).status_code for path in ("/", "/healthz", "/readyz", "/other")] == [
            200,
            200,
            200,
            404,
        ]
        snapshot = exporter.snapshot()
        assert (snapshot["version"], snapshot["age_seconds"] >= 0) == (1, True)
        assert exporter.stop(signal.SIGTERM) == 0


def test_listed_pod_labels_and_the_workload_are_on_pod_info(api_server, tmp_path):
    with GpuNode(tmp_path, "gpu-1", api_server) as node:
        labelled = {"example.com/team": "art", "secret": "x", "pod-template-hash": "abc"}
        node.run("vdi/web-abc-1", slices=[0], pod={"labels": labelled, "owner": ("ReplicaSet", "web-abc")})
        exporter = node.start(env={"GPUTOP_PODS_LABELS": "example.com/team"})
        names = "workload_kind workload label_example_com_team label_secret"
        exporter.expect("gputop_pod_info", names, {("Deployment", "web", "art", ""): 1})


def test_slice_series_are_left_out_above_64_replicas(api_server, tmp_path):
    with GpuNode(tmp_path, "gpu-1", api_server, slices=65) as node:
        node.run("vdi/a", slices=[64], memory_mib=100)
        exporter = node.start()
        exporter.expect("gputop_pod_gpu_slices", "pod", {"a": 1})
        assert "gputop_slice_" not in exporter.page()


def test_the_driver_is_released_while_the_operator_changes_it(api_server, tmp_path):
    def label(value):
        patch = {"metadata": {"labels": {"nvidia.com/gpu.deploy.dcgm-exporter": value}}}
        api_server.request("PATCH", "/api/v1/nodes/gpu-1", patch)

    with GpuNode(tmp_path, "gpu-1", api_server) as node:
        exporter = node.start()
        exporter.expect("gputop_gpu_up", "gpu", {"0": 1})
        label("paused-for-driver-upgrade")
        exporter.expect("gputop_node_driver_released", "node", {"gpu-1": 1})
        assert (exporter.values("gputop_gpu_up"), exporter.children()) == ({}, [])
        label("true")
        exporter.expect("gputop_gpu_up", "gpu", {"0": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--listen", "9450"], "Write HOST:PORT"),
        (["--interval", "soon"], "--interval"),
        (["--role", "cluster"], "needs a cluster"),
        (["--dcgm", "ftp://x"], "is not a URL"),
        (["--kubeconfig", "missing"], "missing"),
    ],
)
def test_a_wrong_flag_is_one_line(arguments, message):
    done = run_here("gputop-exporter", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run("gputop-exporter", "--demo", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (done.returncode, "Address already in use" in done.stderr) == (1, True)
