"""What is kept from one look at a fleet to the next must equal a fresh look."""

import asyncio
import json
import socket

import pytest

from gputop.cli import progress
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.cli.output import print_json, print_json_with_list
from gputop.feeds.informer import ClusterInformer
from gputop.feeds.monitor import Monitor
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.model import graph_history
from gputop.model.fleet import NodeView
from gputop.model.graph_history import GraphHistory
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, NodeSnapshot, Verdict
from gputop.render.notes import node_notes
from gputop_exporter.cluster_collector import ClusterCollector
from gputop_exporter.metrics_writer import MetricsWriter
from tests.lab.processes import eventually
from tools.bench import fleet, large_cluster, large_objects


def _pod(number, place, **arguments):
    return json.loads(large_objects.pod(number, place, **arguments))


async def test_the_cluster_exporter_keeps_gpu_pods_alone_and_its_page_follows_their_changes():
    nodes = [json.loads(large_objects.node(number)) for number in range(3)]
    server = InMemoryApiServer(
        [*nodes, *(_pod(number, place) for number in range(3) for place in (0, 1, 12))]
    )

    async def started(**arguments):
        informer = ClusterInformer(server.api("c"), Settings().targets, **arguments)
        collector = ClusterCollector(informer, 2)
        tasks.append(asyncio.create_task(informer.run()))
        await collector.round(None)
        return informer, collector

    def samples(collector):
        collector.write(page := MetricsWriter())
        lines = page.render().decode().splitlines()
        return {line for line in lines if line.startswith(("gputop_node_", "gputop_pod_"))}

    tasks = []
    informer, lasting = await started(gpu_pods_only=True)
    before = samples(lasting)
    assert sum(map(len, informer.pods_on.values())) == 6
    server.put(_pod(0, 0, generation=1))
    server.put(_pod(0, 2, stage="pending"))
    server.remove(_pod(1, 1))
    server.put(nodes[1] | {"spec": {"unschedulable": True}})
    server.remove(nodes[2])
    await eventually(lambda: len(informer.nodes) == 2 and len(informer.pods_on["gpu-0001"]) == 1)
    after, fresh = samples(lasting), samples((await started())[1])
    for task in tasks:
        task.cancel()

    lingering = {
        f'gputop_pod_{kind}_kills_total{{namespace="ns",pod="desk-1-1"}} 0' for kind in ("oom", "vram")
    }
    assert before != after
    assert {line for line in after ^ fresh if "waiting_seconds" not in line} == lingering


async def test_a_fleet_prepared_in_turns_is_the_same_as_one_built_at_once(tmp_path):
    async with large_cluster.serving(6, tmp_path, socket.create_server(("127.0.0.1", 0))) as cluster:
        cluster.events_a_second = 400
        monitor = build_monitor(Options(kubeconfig=str(tmp_path / "kubeconfig")))
        informer = monitor.store.cluster
        other = Monitor(monitor.settings, informer, ())
        monitor.feeds = ()
        async with monitor:
            first = await monitor.settled()
            while (
                sum(old.pods != new.pods for old, new in zip(first.nodes, monitor.fleet().nodes, strict=True))
                < 3
            ):
                await asyncio.sleep(0.01)
                await monitor.prepare()
            prepared, at_once = monitor.fleet(), other.fleet()
    assert [(view.name, view.pods, view.inventory, view.slices) for view in prepared.nodes] == [
        (view.name, view.pods, view.inventory, view.slices) for view in at_once.nodes
    ]
    assert prepared.targets[:2] == at_once.targets[:2]


@pytest.mark.parametrize(("count", "text"), [(9, "9 sessions"), (None, "too many sessions")])
def test_a_crowded_gpu_has_its_note_before_its_pods_are_read(count, text):
    gpu = Gpu(uuid="GPU-a", index=0, sessions=count, targets=(Verdict(name="sessions", state="missed"),))
    view = NodeView(name="a", snapshot=NodeSnapshot(node="a", gpus=(gpu,)))
    assert text in [note.text for note in node_notes(view, Settings().thresholds)]


def test_beyond_the_limit_pods_have_graphs_from_when_their_node_is_in_view(monkeypatch):
    monkeypatch.setattr(graph_history, "MAX_PODS", 10)
    history, gpus = GraphHistory(), fleet.sample_node()[0].gpus

    def has_graph(node):
        return any(history.pod_series(node, gpus[0].pods[0].key, "vram", 100, 5))

    for node in ("a", "b", "c"):
        history.record(node, gpus, 95, is_visible=node == "c")
        history.record(node, gpus, 100, is_visible=False)
    assert [has_graph(node) for node in "abc"] == [True, False, True]
    assert any(history.series("b", "vram", 100, 5))


@pytest.mark.parametrize("items", [[], [{"a": [1, "ü\n"]}], [{"a": {}}, {"b": []}]])
def test_a_streamed_list_is_printed_as_a_whole_one_is(capsys, items):
    print_json({"version": 1, "nodes": items})
    whole = capsys.readouterr().out
    print_json_with_list({"version": 1}, "nodes", iter(items))
    assert capsys.readouterr().out == whole


@pytest.mark.parametrize("is_terminal", [True, False])
async def test_only_a_terminal_is_shown_progress(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    async with progress.showing_progress(lambda: "listed [3] nodes"):
        for _ in range(3):
            await asyncio.sleep(0)
    assert ("listed [3] nodes" in capsys.readouterr().err) == is_terminal
