import asyncio
import signal
import subprocess

import httpx
import pytest

from gputop.actions.enforce import Enforce
from gputop.model.feed_capabilities import DCGM
from gputop.plan.enforce import EnforceOptions
from gputop.util.errors import GputopError
from gputop.util.units import MIB
from tests.actions.rig import (
    LEASE,
    QUICK,
    act,
    add_budget,
    add_nodes,
    cards_of,
    command,
    connected,
    events,
    fill,
    gputop,
    is_eviction,
    uids,
)
from tests.lab.processes import wait_for
from tests.lab.prometheus import Prometheus


@pytest.fixture
def cards(cluster):
    """`n-0` is furthest over its budget, and `n-1` is the largest."""
    add_nodes(cluster, "n")
    fill(cluster, {"n": [6000, 9000]})
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61}
        cards.uses = {
            app: {"memory_budget_bytes": mib * MIB, "budget_kind": "explicit"}
            for app, mib in (("n-0", 1000), ("n-1", 8900))
        }
        yield cards


def evicted(cluster):
    return [name[:3] for reason, name in events(cluster) if reason == "Evicted"]


async def test_one_pod_goes_and_its_owner_is_then_spared_in_later_runs(cluster, cards):
    assert (await act(cluster, Enforce, EnforceOptions(), **cards.exporters)).result.code == 0
    wait_for(lambda: cards.used() == {"n": 15000} and len(uids(cluster)) == len(cluster.pods()) == 2)
    again = await act(cluster, Enforce, EnforceOptions(), **cards.exporters)
    assert "measured again" in again.preview.tables[0].rows[0].cells[2]
    notes = cluster.request("GET", LEASE)["metadata"]["annotations"]
    later = {key: text.replace("GPU-n", "GPU-other") for key, text in notes.items()}
    cluster.request("PATCH", LEASE, {"metadata": {"annotations": later}})
    run = gputop(cluster, "enforce", "--yes", *cards.flags())
    assert (run.returncode, evicted(cluster)) == (3, ["n-0"])
    assert "Deployment n-0 has already had a pod evicted in the last hour" in run.stdout


async def test_a_gpu_that_recovers_after_the_preview_loses_nobody(cluster, cards):
    outcome = await act(cluster, Enforce, EnforceOptions(), meanwhile=cards.facts.clear, **cards.exporters)
    assert (outcome.result.code, evicted(cluster)) == (0, [])
    assert "not evicted" in outcome.steps[0].text


async def test_a_refused_eviction_does_not_use_up_the_owners_hour(cluster, cards):
    async def guard(method, path, body):
        if is_eviction(path, body):
            add_budget(cluster, "b", {"app": "n-0"}, allowed=0, minAvailable=1)

    assert (
        await act(cluster, Enforce, EnforceOptions(), before_write=guard, **cards.exporters)
    ).result.code == 1
    assert "Deployment" not in str(cluster.request("GET", LEASE)["metadata"]["annotations"])


async def test_without_the_nodes_it_does_not_report_that_all_is_well(cluster, cards):
    cluster.grant("ann", "get list watch", "pods")
    with pytest.raises(GputopError, match="without seeing the nodes"):
        await act(cluster, Enforce, EnforceOptions(), user="ann", **cards.exporters)


def test_watch_acts_when_the_minute_is_up_and_holds_no_lease_meanwhile(cluster, cards):
    cards.facts = {"nearly_full_seconds": 5}
    with subprocess.Popen(
        command(cluster, "enforce", "--watch", "--yes", *cards.flags()), stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert any("seen full for only 5 s" in line for line in run.stderr)
            assert evicted(cluster) == []
            cards.facts = {"nearly_full_seconds": 61}
            wait_for(lambda: evicted(cluster) and not cluster.request("GET", LEASE)["spec"]["holderIdentity"])
        finally:
            run.send_signal(signal.SIGTERM)
        assert (run.wait(60), evicted(cluster)) == (0, ["n-0"])


async def test_with_dcgm_it_watches_the_minute_itself(cluster, cards, monkeypatch):
    monkeypatch.setattr("gputop.plan.enforce.SUSTAINED_SECONDS", 1.5)
    async with connected(cluster, **cards.dcgm) as monitor:
        enforce = Enforce(monitor, EnforceOptions(fair_share=True), timeouts=QUICK)
        assert await enforce.must_observe_first()
        await asyncio.wait_for(enforce.observe(), 100)
        await enforce.plan()
        assert (await enforce.execute(print)).code == 0
    assert evicted(cluster) == ["n-1"]


async def test_with_dcgm_series_in_prometheus_it_observes_the_minute_itself(
    cluster, cards, monkeypatch, tmp_path
):
    for module in ("plan", "actions"):
        monkeypatch.setattr(f"gputop.{module}.enforce.SUSTAINED_SECONDS", 1.5)
    # Prometheus is not polled again within the wait, so the wait must end with a reading of its own.
    monkeypatch.setenv("GPUTOP_FEED_PROMETHEUS_INTERVAL", "1h")
    (page,) = map(httpx.URL, cards.dcgm["dcgm"])
    job = {
        "job_name": "dcgm",
        "metrics_path": page.path,
        "static_configs": [{"targets": [page.netloc.decode()]}],
    }
    with Prometheus(tmp_path, config={"scrape_configs": [job]}) as prometheus:
        wait_for(lambda: prometheus.query("DCGM_FI_DEV_FB_USED"))
        async with connected(cluster, prometheus=prometheus.url) as monitor:
            enforce = Enforce(monitor, EnforceOptions(fair_share=True), timeouts=QUICK)
            assert await enforce.must_observe_first()
            await enforce.observe()
            await enforce.plan()
            assert (await enforce.execute(print)).code == 0
    assert evicted(cluster) == ["n-1"]


async def test_a_gpu_that_gets_no_later_reading_loses_nobody_and_is_no_success(cluster, cards, monkeypatch):
    monkeypatch.setattr("gputop.actions.enforce.SUSTAINED_SECONDS", 0)
    monkeypatch.setattr("gputop.actions.enforce.SCRAPE_WAIT_SECONDS", 0.1)
    monkeypatch.setattr("gputop.feeds.exporter.EXPORTER", DCGM)
    cards.facts = {"nearly_full_seconds": 0}
    async with connected(cluster, **cards.exporters) as monitor:
        enforce = Enforce(monitor, EnforceOptions(), timeouts=QUICK)
        await enforce.observe()
        preview = await enforce.plan()
    assert (preview.writes, preview.code) == (False, 3)
    assert "No new reading of n GPU 0 came" in preview.warnings[0]
