"""Feeds against a real API server, in a network namespace where its proxies work."""

import asyncio
from contextlib import ExitStack

import msgspec
import pytest

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.feeds import automatic, discovery
from gputop.guard.policies.fault_signs import gpu_faults, is_driver_down
from gputop.model.settings import Settings
from gputop.model.snapshot import NO_ANSWER_YET, NodeSnapshot, SourceState
from gputop.util.units import MIB
from tests.advice.objects import Doctor
from tests.feeds.pages import dcgm_page, figures
from tests.lab.exporter import GpuNode, status
from tests.lab.mock import serve
from tests.lab.nvml import Card
from tests.lab.port_forward import PortForwardKubelet, dropping
from tests.lab.processes import eventually, wait_for
from tests.lab.prometheus import Prometheus
from tests.tui.driving import screen

GPUTOP = {"app.kubernetes.io/name": "gputop-exporter"}
OPERATOR = {"app": "nvidia-dcgm-exporter"}
CHART = {"app.kubernetes.io/name": "dcgm-exporter"}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.2")


def announce(cluster, node, labels, host):
    name = f"{next(iter(labels.values()))}-{node}"
    cluster.add_pod(name, node, namespace="monitoring", gpus=0, labels=labels, ip=f"192.0.2.{host}")
    return name


def busy_node(stack, cluster, tmp_path, name):
    node = stack.enter_context(GpuNode(tmp_path, name, cluster, cards=[Card(uuid=f"GPU-{name}")]))
    node.run(f"vdi/desk-{name}", slices=[0], memory_mib=3072, sm=30, encoder=12)
    node.run(f"ml/train-{name}", slices=[1, 2], memory_mib=8192, sm=50)
    return node


async def _feed_of_the_only_node(api_server):
    async with build_monitor(Options(kubeconfig=str(api_server.kubeconfig))) as monitor:
        [view] = (await monitor.settled()).nodes
    return view.feed


def test_one_node_gives_the_same_values_through_every_feed(api_server, netns, tmp_path, monkeypatch):
    with ExitStack() as stack:
        node = busy_node(stack, api_server, tmp_path, "a")
        exporter = node.start(host="192.0.2.10", port=9450)
        dcgm = stack.enter_context(serve(lambda _: dcgm_page(node), "192.0.2.11", 9400))
        jobs = [
            {
                "job_name": "gputop",
                "honor_labels": True,
                "static_configs": [{"targets": [exporter.address], "labels": {"kind": "ours"}}],
            },
            {
                "job_name": "dcgm",
                "static_configs": [
                    {
                        "targets": [dcgm.address],
                        "labels": {"kind": "theirs", "pod": "exporter", "namespace": "monitoring"},
                    }
                ],
            },
        ]
        prometheus = stack.enter_context(Prometheus(tmp_path, {"scrape_configs": jobs}, host="0.0.0.0"))
        meta, port = (
            {"name": "prometheus", "namespace": "monitoring"},
            {"name": "web", "port": prometheus.port},
        )
        labelled = meta | {"labels": {"app.kubernetes.io/name": "prometheus"}}
        api_server.apply(
            {"apiVersion": "v1", "kind": "Service", "metadata": labelled, "spec": {"ports": [port]}}
        )
        pod = api_server.add_pod("prometheus", "a", namespace="monitoring", gpus=0, ip="192.0.2.12")
        target = {"ip": "192.0.2.12", "targetRef": {"kind": "Pod", "uid": pod["metadata"]["uid"], **meta}}
        api_server.apply(
            {
                "apiVersion": "v1",
                "kind": "Endpoints",
                "metadata": meta,
                "subsets": [{"addresses": [target], "ports": [port]}],
            }
        )
        exporter.expect("gputop_pod_gpu_utilization_ratio", "pod", {"desk-a": 0.3, "train-a": 0.5})
        wait_for(
            lambda: (
                prometheus.query("gputop_pod_gpu_utilization_ratio")
                and prometheus.query("DCGM_FI_DEV_GPU_UTIL")
            )
        )

        def through(*feed):
            shown = status(*feed, "--kubeconfig", api_server.kubeconfig)
            [found] = shown["nodes"]
            assert shown["notices"] == []
            return found["feed"], figures(found)

        feed, wanted = through("--exporter", exporter.url)
        assert (feed, wanted[0]["utilization_ratio"], wanted[0]["pods"][1]["memory_used_bytes"]) == (
            "exporter",
            0.8,
            8192 * MIB,
        )
        assert through("--dcgm", dcgm.url) == ("dcgm", wanted)
        assert through("--prometheus", prometheus.url) == ("prometheus", wanted)
        assert through("--prometheus", "monitoring/prometheus:web") == ("prometheus", wanted)
        monkeypatch.setattr(automatic, "LARGE_FLEET", 0)
        assert asyncio.run(_feed_of_the_only_node(api_server)) == "prometheus"
        assert through("--prometheus", prometheus.url, "--prometheus-selector", "kind=theirs") == (
            "prometheus",
            wanted,
        )
        announce(api_server, "a", OPERATOR, 11)
        assert through() == ("dcgm", wanted)
        announce(api_server, "a", GPUTOP, 10)
        assert through() == ("exporter", wanted)


def test_doctor_reports_an_exporter_without_the_driver_although_dcgm_exporter_stands_in(
    api_server, netns, tmp_path
):
    with ExitStack() as stack:
        node = busy_node(stack, api_server, tmp_path, "a")
        node.apply(state="absent")
        node.start(host="192.0.2.10", port=9450)
        stack.enter_context(serve(lambda _: dcgm_page(node), "192.0.2.11", 9400))
        announce(api_server, "a", OPERATOR, 11)
        announce(api_server, "a", GPUTOP, 10)
        assert status("--kubeconfig", api_server.kubeconfig)["nodes"][0]["feed"] == "dcgm"
        finding = Doctor("--kubeconfig", api_server.kubeconfig).only("nvml")
    assert finding.startswith("error: node a: The exporter cannot read the driver.")
    assert finding.endswith("gputop install -n monitoring --set node.runtimeClassName=nvidia")


async def test_dcgm_exporter_hides_neither_a_lost_gpu_nor_a_driver_that_both_have_lost(
    api_server, netns, tmp_path
):
    with ExitStack() as stack:
        node = busy_node(stack, api_server, tmp_path, "a")
        node.start(host="192.0.2.10", port=9450)
        pages = [dcgm_page(node)]
        stack.enter_context(serve(lambda _: pages[-1], "192.0.2.11", 9400))
        announce(api_server, "a", OPERATOR, 11)
        announce(api_server, "a", GPUTOP, 10)
        async with build_monitor(Options(kubeconfig=str(api_server.kubeconfig))) as monitor:

            def shown():
                """Return the feed, whether each GPU is up, and whether NVML is."""
                view = monitor.fleet().by_name.get("a")
                if view and view.snapshot:
                    nvml = [source.up for source in view.snapshot.sources if source.name == "nvml"]
                    return view.feed, [gpu.up for gpu in view.gpus], nvml
                return None

            await eventually(lambda: shown() == ("exporter", [True], [True]))
            pages.append((503, {}, b""))
            node.apply(state="unloaded")
            await eventually(lambda: shown() == ("exporter", [False], [False]))
            view = monitor.fleet().by_name["a"]
            assert (is_driver_down(view), list(gpu_faults(view, Settings(), 0))) == (True, [])
            pages.append(pages[0])
            node.cards[0].lost = True
            node.apply()
            await eventually(lambda: shown() == ("exporter", [False], [True]))


def test_doctor_waits_for_an_exporter_whose_driver_has_yet_to_answer(api_server):
    api_server.add_node("a")
    answers = iter([SourceState(name="nvml", up=False, error=NO_ANSWER_YET)] * 2)

    def snapshot(_):
        source = next(answers, SourceState(name="nvml", up=True))
        return msgspec.json.encode(NodeSnapshot(node="a", sources=(source,)))

    with serve(snapshot) as exporter:
        findings = Doctor("--kubeconfig", api_server.kubeconfig, "--exporter", exporter.url).findings
    assert "nvml" not in [finding["check"] for finding in findings]
    assert next(answers, None) is None


def test_a_private_cluster_is_read_through_port_forwards(api_server, netns, tmp_path):
    with ExitStack() as stack:
        kubelet = stack.enter_context(PortForwardKubelet(api_server))
        ours, theirs = (busy_node(stack, api_server, tmp_path, name) for name in ("ours", "theirs"))
        exporter, dcgm = ours.start(), stack.enter_context(serve(lambda _: dcgm_page(theirs)))
        exporter.expect("gputop_pod_gpu_utilization_ratio", "pod", {"desk-ours": 0.3, "train-ours": 0.5})
        # The proxy's connection to the first is dropped, and that to the second is refused.
        stack.enter_context(dropping("192.0.2.10", 9450))
        kubelet.pods[f"monitoring/{announce(api_server, 'ours', GPUTOP, 10)}", 9450] = exporter.port
        kubelet.pods[f"monitoring/{announce(api_server, 'theirs', OPERATOR, 11)}", 9400] = dcgm.port
        shown = status("--kubeconfig", api_server.kubeconfig, env={"GPUTOP_INTERVAL": "1h"})
    assert shown["notices"] == []
    assert [(node["feed"], node["gpus"][0]["utilization_ratio"]) for node in shown["nodes"]] == [
        ("exporter", 0.8),
        ("dcgm", 0.8),
    ]


async def test_each_node_uses_what_it_has_and_a_slow_one_delays_no_other(api_server, netns, tmp_path):
    with ExitStack() as stack:
        nodes = {
            name: busy_node(stack, api_server, tmp_path, name)
            for name in ("ours", "operator", "chart", "bare", "slow")
        }
        exporter = nodes["ours"].start(host="192.0.2.10", port=9450)
        announce(api_server, "ours", GPUTOP, 10)
        for name, labels, host in (("ours", OPERATOR, 11), ("operator", OPERATOR, 12), ("chart", CHART, 13)):
            pod = announce(api_server, name, labels, host)
            stack.enter_context(
                serve(lambda _, name=name, pod=pod: dcgm_page(nodes[name], host=pod), f"192.0.2.{host}", 9400)
            )
        announce(api_server, "slow", OPERATOR, 14)
        slow = stack.enter_context(
            serve(lambda request: request.stopping.wait() and None, "192.0.2.14", 9400)
        )
        async with build_monitor(Options(kubeconfig=str(api_server.kubeconfig))) as monitor:

            def feeds():
                return {view.name: view.feed for view in monitor.fleet().nodes if view.gpus}

            await eventually(
                lambda: feeds() == {"ours": "exporter", "operator": "dcgm", "chart": "dcgm"} and slow.requests
            )
            assert monitor.fleet().feed == "dcgm 2 + exporters 1/5"
            assert monitor.fleet().by_name["bare"].slices.used == 3
            nodes["chart"].run("lab/new", slices=[3], memory_mib=100, sm=1)
            await eventually(lambda: monitor.fleet().by_name["chart"].gpus[0].sessions == 3)
            exporter.stop()
            await eventually(lambda: feeds().get("ours") == "dcgm")


async def test_a_large_fleet_is_read_whole_and_prometheus_is_suggested(api_server, netns, monkeypatch):
    monkeypatch.setattr(discovery, "LARGE_FLEET", 20)
    for number in range(30):
        api_server.add_node(f"n{number:02}")
        announce(api_server, f"n{number:02}", OPERATOR, 20)
    with serve(lambda _: b'DCGM_FI_DEV_GPU_UTIL{UUID="GPU-a"} 5\n', "192.0.2.20", 9400):
        # However slowly the round goes, its first reading must not have expired by the end.
        monkeypatch.setenv("GPUTOP_INTERVAL", "1h")
        async with build_monitor(Options(kubeconfig=str(api_server.kubeconfig))) as monitor:
            fleet = await monitor.settled()
    assert (fleet.feed, fleet.notices) == (
        "dcgm 30/30",
        ("30 nodes are slow to read one by one. Try --prometheus.",),
    )


def test_limited_users_get_what_is_permitted_and_the_name_of_the_missing_permission(
    api_server, netns, tmp_path
):
    with ExitStack() as stack:
        busy_node(stack, api_server, tmp_path, "a")
        announce(api_server, "a", OPERATOR, 11)
    api_server.grant("viewer", "list watch", "nodes pods")
    shown = status("--kubeconfig", api_server.kubeconfig_for("viewer"))
    assert (shown["nodes"][0]["slices"]["used"], shown["nodes"][0]["gpus"]) == (3, [])
    assert "pods/proxy" in shown["notices"][0]

    api_server.grant("tenant", "list watch", "pods", namespace="vdi")
    shown = status("--kubeconfig", api_server.kubeconfig, "--as", "tenant", "-n", "vdi")
    [node] = shown["nodes"]
    assert ([pod["name"] for pod in node["unplaced_pods"]], node["slices"]["used"], node["schedulable"]) == (
        ["desk-a"],
        None,
        None,
    )
    assert {target["state"] for target in shown["targets"]} == {"unknown"}
    notices = " ".join(shown["notices"])
    assert ("Only pods of the namespace vdi" in notices, "nodes" in notices, "list" in notices) == (True,) * 3


async def test_the_tui_keeps_its_data_through_a_restart_of_the_api_server(api_server, netns, tmp_path):
    with ExitStack() as stack:
        node = busy_node(stack, api_server, tmp_path, "a")
        node.start(host="192.0.2.10", port=9450)
        announce(api_server, "a", GPUTOP, 10)
        async with screen(kubeconfig=str(api_server.kubeconfig)) as user:
            await user.sees("lab  exporters 1 of 1 nodes", "vdi/desk-a", "3/4")
            await asyncio.to_thread(api_server.stop_apiserver)
            await user.sees("DISCONNECTED", "~ a", "Stale", "vdi/desk-a", "11.0/22.0")
            await asyncio.to_thread(api_server.start_apiserver)
            await asyncio.to_thread(node.run, "lab/new", slices=[3], memory_mib=100)
            await user.sees("lab/new", "4/4", "Ready", without="DISCONNECTED")


def test_readings_of_another_cluster_are_marked(api_server, netns, tmp_path):
    with ExitStack() as stack:
        node = busy_node(stack, api_server, tmp_path, "a")
        metrics = dcgm_page(node).replace(b'pod_uid="', b'pod_uid="other-')
        dcgm = stack.enter_context(serve(lambda _: metrics))
        shown = status("--dcgm", dcgm.url, "--kubeconfig", api_server.kubeconfig)
    assert "not of this cluster" in shown["nodes"][0]["notes"]
    assert {pod["memory_used_bytes"] for pod in shown["nodes"][0]["gpus"][0]["pods"]} == {None}
