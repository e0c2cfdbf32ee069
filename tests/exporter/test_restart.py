"""A node exporter whose container lacks the driver's library exits, so that the kubelet replaces it."""

import msgspec
import pytest

from gputop.model.k8s.objects import Node, Pod
from gputop.model.settings import ExporterSettings, Settings
from gputop.model.snapshot import NodeSnapshot, SourceState
from gputop.node.sources.nvml.protocol import HANGS, NO_LIBRARY, WRONG_LIBRARY
from gputop_exporter.collectors import NodeCollector
from gputop_exporter.restart import EXIT_CODE, LibraryWatch, NeedsNewContainerError, wait_seconds
from tests.advice.objects import node
from tests.lab.clock import ManualClock
from tests.lab.nvml import Driver

WITH_GPUS = msgspec.convert(node("a"), Node)
WITHOUT_GPUS = msgspec.convert(node("a", capacity=0), Node)


def failing(error):
    return NodeSnapshot(node="a", sources=(SourceState(name="nvml", up=not error, error=error),))


def exits_at(folder, *rounds):
    """The time of the first round, each `(seconds, error, node)`, at which the exporter exits."""
    watch = LibraryWatch(folder)
    for now, error, seen in rounds:
        try:
            watch.check(failing(error), seen, (), now)
        except NeedsNewContainerError:
            return now
    return None


@pytest.mark.parametrize(("error", "at"), [(NO_LIBRARY, 30), (WRONG_LIBRARY, 30), (HANGS, None), ("", None)])
def test_only_a_missing_or_outdated_library_ends_it(tmp_path, error, at):
    assert exits_at(tmp_path, *((now, error, WITH_GPUS) for now in (0, 29, 30, 9999))) == at


def test_while_the_node_has_no_driver_either_it_stays_up(tmp_path):
    installing = [(now, NO_LIBRARY, WITHOUT_GPUS) for now in (0, 600)]
    assert exits_at(tmp_path, *installing) is None
    assert exits_at(tmp_path, *installing, *((now, NO_LIBRARY, WITH_GPUS) for now in (610, 639, 640))) == 640
    (tmp_path / "driver/nvidia").mkdir(parents=True)  # A node of DRA or vGPUs offers no GPU resource.
    assert exits_at(tmp_path, *installing) == 600


def test_a_library_that_comes_back_starts_the_count_again(tmp_path):
    errors = {0: WRONG_LIBRARY, 20: "", 40: WRONG_LIBRARY, 60: WRONG_LIBRARY}
    assert exits_at(tmp_path, *((now, error, WITH_GPUS) for now, error in errors.items())) is None


@pytest.mark.parametrize(
    ("code", "ended", "wait"),
    [
        (EXIT_CODE, "00:00:35", 70),
        (EXIT_CODE, "01:00:05", 3600),
        (EXIT_CODE, "20:00:00", 30),
        (137, "00:10:00", 30),
    ],
)
def test_each_container_that_gives_up_waits_twice_as_long_as_the_last(code, ended, wait):
    last = {"exitCode": code, "startedAt": "2026-01-01T00:00:00Z", "finishedAt": f"2026-01-01T{ended}Z"}
    status = {"containerStatuses": [{"name": "gputop-exporter", "lastState": {"terminated": last}}]}
    assert wait_seconds([msgspec.convert({"status": status}, Pod)]) == wait


@pytest.mark.parametrize("restart", [True, False])
async def test_the_collector_gives_up_on_a_library_that_cannot_be_loaded_only_if_it_is_told_to(
    tmp_path, monkeypatch, restart
):
    driver, clock = Driver(tmp_path), ManualClock()
    driver.set([], state="absent")
    for name, value in driver.env.items():
        monkeypatch.setenv(name, str(value))
    collector = NodeCollector(
        "a", Settings(exporter=ExporterSettings(restart_without_driver=restart)), None, clock
    )
    try:
        assert (await collector.round(None)).sources[0].error == NO_LIBRARY
        await clock.advance(30)
        if restart:
            with pytest.raises(NeedsNewContainerError, match="creates a new container"):
                await collector.round(None)
        else:
            assert not (await collector.round(None)).sources[0].up
    finally:
        await collector.aclose()
