"""Faults of what the running screen reads: Prometheus, an exporter of another version, dcgm-exporter."""

import itertools

import pytest

from tests.faults.rig import workstation
from tests.lab.mock import serve
from tests.lab.nvml import Card
from tests.lab.processes import eventually, wait_for
from tests.lab.prometheus import Prometheus
from tests.tui.driving import screen


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.3")


def notice(user, part):
    """The screen draws the first notice, and `!` lists them all."""
    return eventually(lambda: part in " ".join(user.app.fleet.notices), what=f"the notice {part!r}")


def trickle(request):
    while not request.stopping.wait(0.1):
        yield b" "


async def test_a_prometheus_that_is_slow_or_answers_in_part(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUTOP_FEED_PROMETHEUS_INTERVAL", "0.3")
    monkeypatch.setenv("GPUTOP_FEED_PROMETHEUS_TIMEOUT", "2")
    driver, exporter = workstation(stack, tmp_path, cards=[Card(utilization=40), Card(utilization=40)])
    prometheus = stack.enter_context(Prometheus(tmp_path, targets=[exporter.address]))
    wait_for(lambda: prometheus.query("gputop_gpu_utilization_ratio"))

    def whole(request):
        return prometheus.client.get(request.path, params=request.query).json()

    def partial(request):
        answer = whole(request)
        rows = [row for row in answer["data"]["result"] if "utilization" not in str(row["metric"])]
        return answer | {"data": {"result": rows}, "warnings": ["store eu-1 is down"]}

    front = stack.enter_context(serve(whole))
    async with screen(prometheus=front.url) as user:
        await user.sees("40%", on="gpu-1")
        front.reply = partial
        await user.sees("may have answered in part: store eu-1 is down")
        await user.sees("2×A10", on="gpu-1 ", without="40%")
        assert [gpu.utilization_ratio for gpu in user.app.fleet.nodes[0].gpus] == [None, None]

        front.reply = trickle
        await notice(user, "did not answer within 2 s")
        await user.sees("Stale", on="gpu-1 ")
        await user.press("4")
        await user.sees("TARGET")
        await user.press("1")

        driver.set([Card(utilization=70), Card(utilization=70)])
        front.reply = whole
        await user.sees("70%", on="gpu-1", without="Stale")
        await eventually(lambda: not user.app.fleet.notices)


async def test_an_exporter_that_is_upgraded_downgraded_and_restarted(stack, tmp_path):
    _, exporter = workstation(stack, tmp_path)
    exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.4})
    ours = exporter.snapshot() | {"age_seconds": 0}
    [gpu] = ours["gpus"]
    pod = {"namespace": "vdi", "name": "desk", "state": "hibernating", "quota": {"soft": 1}}
    newer = ours | {"version": 2, "racks": [1], "gpus": [gpu | {"utilization_ratio": 0.55, "pods": [pod]}]}
    older = {"version": 1, "node": "gpu-1", "gpus": [{"uuid": gpu["uuid"], "utilization_ratio": 0.66}]}
    front = stack.enter_context(serve(lambda _: ours))
    async with screen(exporter=(front.url,)) as user:
        await user.sees("40%", on="gpu-1")
        front.reply = lambda _: newer
        await user.sees("55%", "vdi/desk", "newer than this gputop")
        front.reply = lambda _: newer | {"gpus": {"by_uuid": {}}}
        await notice(user, "(version 2) cannot be read")
        await user.sees("Stale", on="gpu-1 ")
        front.reply = lambda _: older
        await user.sees("66%", on="gpu-1", without="Stale")
        await user.sees("66%", without="newer than")
        front.reply = lambda _: None
        await notice(user, "Cannot read")
        front.reply = lambda _: ours | {"gpus": [gpu | {"utilization_ratio": 7, "temperature_celsius": 33}]}
        await user.sees("33°", "impossible values", without="700%")
        front.reply = lambda _: ours
        await user.sees("40%", on="gpu-1")
        await eventually(lambda: not user.app.fleet.notices)


async def test_a_dcgm_exporter_that_fails_under_the_tui(stack, monkeypatch):
    monkeypatch.setattr("gputop.feeds.dcgm.TIMEOUT_SECONDS", 2)
    monkeypatch.setattr("gputop.feeds.dcgm.MAX_METRICS_BYTES", 1 << 20)
    monkeypatch.setattr("gputop.node.sources.dcgm.FROZEN_SECONDS", 0.5)
    joules = itertools.count(1000, 1000)

    def page(percent, energy):
        card = '{gpu="0",UUID="GPU-a",Hostname="gpu-1"}'
        lines = f"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{card} {energy}\nDCGM_FI_DEV_GPU_UTIL{card} {percent}\n"
        return lines.encode()

    faults = [
        (trickle, "did not answer in full"),
        (lambda _: page(30, 10**9), "is frozen"),
        (lambda _: page(99, 1)[:-2], "broke off"),
        (lambda _: itertools.repeat(b"#\n" * 10_000), "larger than the limit"),
    ]
    dcgm = stack.enter_context(serve(lambda _: page(30, next(joules))))
    async with screen(dcgm=(dcgm.url,)) as user:
        for percent, (fault, cause) in enumerate(faults, 41):
            dcgm.reply = fault
            await user.sees(cause)
            dcgm.reply = lambda _, percent=percent: page(percent, next(joules))
            await user.sees(f"{percent}%", without=cause)
