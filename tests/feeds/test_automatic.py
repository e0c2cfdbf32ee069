"""The default feed on a fleet that counts as large: a stand-in API server, and a real Prometheus."""

import socket
from contextlib import asynccontextmanager

import pytest

from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.feeds import automatic
from gputop.feeds.prometheus import feed, gputop_series
from gputop.model.feed_capabilities import PREVIEW
from tests.lab.mock import serve
from tests.lab.processes import eventually, wait_for
from tests.lab.prometheus import Prometheus
from tests.lab.store_fronts import forward, refusal, strict
from tools.bench import large_cluster, simulated_exporters
from tools.bench.fleet import node_name

NODES, UNSCRAPED = 8, 7
"""Prometheus lacks the last node."""


@pytest.fixture(autouse=True)
def _a_few_nodes_are_many(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.1")
    monkeypatch.setenv("GPUTOP_FEED_PROMETHEUS_INTERVAL", "0.2")
    monkeypatch.setattr(automatic, "LARGE_FLEET", 4)
    monkeypatch.setattr(feed, "MANY_TARGETS", 4)
    monkeypatch.setattr(gputop_series, "MANY_TARGETS", 4)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    def page(request):
        number = int(request.query["node"])
        text = simulated_exporters.of_node(simulated_exporters.METRICS, number).body
        # One node has a threshold of its own.
        return (
            text.replace(b'name="sessions",bound="max"} 8', b'name="sessions",bound="max"} 4')
            if number == 1
            else text
        )

    with serve(page) as exporters:
        groups = [
            {"targets": [exporters.address], "labels": {"__param_node": str(n), "instance": node_name(n)}}
            for n in range(UNSCRAPED)
        ]
        config = {"scrape_configs": [{"job_name": "gputop", "honor_labels": True, "static_configs": groups}]}
        with Prometheus(tmp_path_factory.mktemp("prometheus"), config) as server:
            wait_for(lambda: server.values("sum(up)") == {(): UNSCRAPED})
            yield server


@asynccontextmanager
async def cluster_with(prometheus_url, tmp_path, nodes=NODES, **arguments):
    async with large_cluster.serving(nodes, tmp_path, socket.create_server(("127.0.0.1", 0))) as cluster:
        if prometheus_url:
            cluster.add_prometheus(prometheus_url)
        yield cluster, build_monitor(Options(kubeconfig=str(tmp_path / "kubeconfig")), **arguments)


async def test_prometheus_is_found_and_only_the_node_that_it_lacks_is_polled(prometheus, tmp_path):
    async with cluster_with(prometheus.url, tmp_path) as (cluster, monitor), monitor:
        fleet = await monitor.settled()
        assert (fleet.feed, fleet.notices) == ("prometheus 7 + exporters 1/8", ())
        assert {len(gpu.pods) for view in fleet.nodes for gpu in view.gpus} == {5}
        assert set(cluster.exporter_reads) == {UNSCRAPED}

        # Before an eviction, and in view, a node has its exporter's own reading, which is newer.
        assert (await monitor.refresh([node_name(2)])).by_name[node_name(2)].feed == "exporter"
        monitor.set_visible_nodes([node_name(3)])
        monitor.start_pollers()
        await eventually(
            lambda: cluster.exporter_reads[3] > 1 and "does not evaluate" in monitor.fleet().alerts_error
        )
        assert set(cluster.exporter_reads) == {2, 3, UNSCRAPED}


async def test_a_forbidden_pod_proxy_costs_no_reading_that_prometheus_has(prometheus, tmp_path):
    async with cluster_with(prometheus.url, tmp_path) as (cluster, monitor), monitor:
        await monitor.settled()
        cluster.has_exporters = False
        view = (await monitor.refresh([node_name(2)])).by_name[node_name(2)]
        assert (view.feed, view.error, len(view.gpus)) == ("prometheus", "", 2)


async def test_the_exporters_take_over_while_prometheus_fails(prometheus, tmp_path):
    answers = [forward(prometheus)]
    with serve(lambda request: answers[-1](request)) as front:
        async with cluster_with(front.url, tmp_path) as (_, monitor), monitor:
            await monitor.settled()
            answers.append(lambda _: refusal("out of memory", 422))
            await eventually(lambda: monitor.fleet().feed == "exporters 8/8")
            # Its further failures must not cut the exporters' readings short.
            failures = len(front.requests)
            await eventually(lambda: len(front.requests) > failures + 1)
            assert not any(monitor.store.errors.values())
            [notice] = monitor.fleet().notices
            assert "since Prometheus has failed" in notice
            answers.pop()
            await eventually(lambda: monitor.fleet().feed.startswith("prometheus 7"))
            await eventually(lambda: monitor.fleet().notices == ())


@pytest.mark.parametrize("why", ["none", "setting", "guard", "no library", "refuses", "a tenant's"])
async def test_without_a_prometheus_to_use_every_exporter_is_polled(prometheus, tmp_path, monkeypatch, why):
    if why == "setting":
        monkeypatch.setenv("GPUTOP_FEED_FIND_PROMETHEUS", "false")
    if why == "no library":
        monkeypatch.setattr(automatic, "find_spec", lambda name: None)
    url = {"none": "", "refuses": prometheus.url + "/nothing"}.get(why, prometheus.url)
    async with cluster_with(url, tmp_path, for_guard=why == "guard") as (cluster, monitor):
        for service in cluster.others.objects("Service") if why == "a tenant's" else ():
            cluster.others.remove(service)
            cluster.others.put(service | {"metadata": service["metadata"] | {"namespace": "team-1"}})
        async with monitor:
            fleet = await monitor.settled()
    assert (fleet.feed, fleet.notices) == ("exporters 8/8", ())


@pytest.mark.parametrize("front", [lambda behind: behind, strict])
async def test_the_preview_agrees_with_the_full_reading_and_is_gone_once_settled(prometheus, tmp_path, front):
    with serve(front(forward(prometheus))) as server:
        async with cluster_with(server.url, tmp_path) as (_, monitor):
            store, previews = monitor.store, {}
            store.wants_preview, put = True, store.put

            def remember(snapshot, *arguments, capabilities):
                if capabilities == PREVIEW:
                    previews[snapshot.node] = snapshot
                put(snapshot, *arguments, capabilities=capabilities)

            store.put = remember
            async with monitor:
                fleet = await monitor.settled()

    def shown(gpu):
        return gpu.uuid, gpu.model, gpu.fill_ratio, gpu.utilization_ratio, gpu.encoder_sessions, gpu.targets

    assert len(previews) == UNSCRAPED
    assert previews[node_name(1)].gpus[0].target("sessions").max == 4
    for view in fleet.nodes[:UNSCRAPED]:
        preview = previews[view.name]
        assert [*map(shown, preview.gpus)] == [*map(shown, view.gpus)]
        assert preview.thresholds == view.snapshot.thresholds != {}
        assert {(gpu.pods, gpu.sessions) for gpu in preview.gpus} == {((), None)}
        assert view.capabilities.measures_pods


async def test_a_prometheus_that_comes_later_is_found_and_its_other_nodes_are_left_out(
    prometheus, tmp_path, monkeypatch
):
    monkeypatch.setattr(automatic, "SEARCH_SECONDS", 0.1)
    async with cluster_with("", tmp_path, nodes=5) as (cluster, monitor), monitor:
        assert (await monitor.settled()).feed == "exporters 5/5"
        cluster.add_prometheus(prometheus.url)
        await eventually(lambda: monitor.fleet().feed == "prometheus 5/5")
        assert monitor.fleet().notices == ()


async def test_a_node_that_cannot_be_read_again_before_an_eviction_is_stale(prometheus, tmp_path):
    """Neither Prometheus nor the exporter has the node any more, and its last reading would last for long."""
    is_gone, name = False, node_name(2)

    def reply(request):
        status, headers, answer = forward(prometheus)(request)
        rows = answer["data"]["result"]
        answer["data"]["result"] = [
            row for row in rows if not (is_gone and row["metric"].get("node") == name)
        ]
        return status, headers, answer

    with serve(reply) as front:
        async with cluster_with(front.url, tmp_path) as (cluster, monitor), monitor:
            await monitor.settled()
            is_gone, cluster.has_exporters = True, False
            await monitor.refresh()
            reading = monitor.store.readings[name]
            monitor.store.readings[name] = reading._replace(read_at=reading.read_at - 60)
            assert monitor.fleet().by_name[name].gpus
            fleet = await monitor.refresh([name, node_name(3)])
    assert [view.name for view in fleet.nodes if not view.gpus] == [name]
