"""The wall clock jumps under both roles of the running exporter, and under the TUI."""

import os
import time

import pytest

from tests.faults.rig import injected, scraped, source, workstation
from tests.lab.exporter import Exporter
from tests.lab.nvml import Card
from tests.lab.processes import wait_for
from tests.lab.standins import now
from tests.tui.driving import screen

HOUR = 3600
JUMPING = """
import os, time
real, path = time.time, os.path.dirname(__file__) + "/offset"
time.time = lambda: real() + os.stat(path).st_mtime - 10**9
"""


class Clock:
    """The offset is kept as a file's time, which changes in one step."""

    def __init__(self, folder):
        self.env, self._file = injected(folder, JUMPING), folder / "injected" / "offset"
        self._file.touch()
        self.set(0)

    def set(self, offset):
        os.utime(self._file, (10**9 + offset,) * 2)

    def jump(self, offset, exporter, name):
        self.set(offset)
        wait_for(lambda: abs((source(exporter, name)["last_success"] or 0) - offset - time.time()) < HOUR / 4)


async def test_a_jump_neither_ages_a_reading_nor_adds_to_a_counter(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.3")
    clock, began, real = Clock(tmp_path), time.monotonic(), time.time
    driver, exporter = workstation(stack, tmp_path, env=clock.env)
    with scraped(exporter):
        async with screen(exporter=(exporter.url,)) as user:
            for offset, percent in ((48 * HOUR, 61), (-48 * HOUR, 72)):
                clock.jump(offset, exporter, "nvml")
                driver.set([Card(utilization=percent)])
                with monkeypatch.context() as patch:
                    patch.setattr(time, "time", lambda offset=offset: real() - offset)
                    await user.sees(f"{percent}%", on="gpu-1", without="Stale")
                    assert 0 <= user.app.fleet.age_seconds <= time.monotonic() - began
    counted = wait_for(lambda: exporter.values("gputop_gpu_observed_seconds_total")[()])
    assert counted <= time.monotonic() - began


@pytest.mark.parametrize(("at_start", "later"), [(HOUR, 0), (0, HOUR)])
def test_a_clock_that_ran_ahead_hides_no_oom_kill(api_server, tmp_path, at_start, later):
    api_server.add_node("gpu-1")
    clock = Clock(tmp_path)
    clock.set(at_start)
    flags = ("--role", "cluster", "--kubeconfig", api_server.kubeconfig)
    with Exporter(tmp_path, *flags, env=clock.env) as exporter, scraped(exporter):
        clock.jump(later, exporter, "kubernetes")
        second = int(time.time())
        wait_for(lambda: int(time.time()) > second)  # Its own first second is not counted.
        killed = {"reason": "OOMKilled", "exitCode": 137, "containerID": "x://1", "finishedAt": now()}
        container = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": 1}
        status = {
            "phase": "Running",
            "containerStatuses": [container | {"lastState": {"terminated": killed}}],
        }
        api_server.add_pod("train", "gpu-1", status=status)
        exporter.expect("gputop_pod_oom_kills_total", "pod", {"train": 1})
