"""Recorded answers of a real driver: the simulated driver must match them, and gputop must read them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gputop.model.settings import Settings
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.node.sources.nvml import processes
from gputop.node.sources.nvml.calls import NvmlCalls
from gputop.node.sources.nvml.window import SampleWindow, mean_ratio
from tests.lab.nvml import Card, Driver, Process
from tests.lab.nvml.reading import MIB, bench
from tests.node import build

FOLDER = Path(__file__).parents[1] / "fixtures/captures/h100"
LISTS = {
    "compute": "ComputeRunningProcesses_v2",
    "graphics": "GraphicsRunningProcesses_v2",
    "mps": "MPSComputeRunningProcesses_v2",
}


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


class Replay(NvmlCalls):
    def __init__(self, answers):
        super().__init__()
        self.answers = answers

    def _call(self, name, arguments):
        name = name.removeprefix("nvmlDeviceGet")
        answer = self.answers["Samples gpu" if name == "Samples" else name]
        if "error" in answer:
            return answer["error"], None
        if name != "Samples":
            return None, [SimpleNamespace(**record) for record in answer]
        kind, samples = answer
        value = [{"sampleValue": SimpleNamespace(uiVal=sample["sampleValue"])} for sample in samples]
        return None, (
            kind,
            [SimpleNamespace(**sample | more) for sample, more in zip(samples, value, strict=True)],
        )


def simulated(answers):
    """The scenario of the same GPU, to the nearest MiB."""
    users = {}
    for kind, call in LISTS.items():
        for record in answers[call]:
            users.setdefault(record["pid"], Process(record["pid"], record["usedGpuMemory"] // MIB, kinds=()))
            users[record["pid"]].kinds += (kind,)
    for record in answers["ProcessUtilization"] if isinstance(answers["ProcessUtilization"], list) else ():
        users[record["pid"]].sm = record["smUtil"]
    memory = answers["MemoryInfo v2"]
    return Card(
        model=answers["Name"],
        processes=list(users.values()),
        **{f"{part}_mib": memory[part] // MIB for part in ("total", "reserved", "used")},
        utilization=answers["UtilizationRates"]["gpu"],
        memory_activity=answers["UtilizationRates"]["memory"],
        temperature=answers["TemperatureV"],
        memory_temperature=answers["FieldValues"][0]["value"],
        power_watts=answers["PowerUsage"] / 1000,
        power_limit_watts=answers["EnforcedPowerLimit"] / 1000,
        sm_mhz=answers["ClockInfo"],
        throttle_bits=answers["CurrentClocksEventReasons"],
        virtualization="passthrough",
    )


def timeless(value, name=""):
    if isinstance(value, dict):
        moving = ("timeStamp", "timestamp", "now_us", "since_us", "TotalEnergyConsumption", "free")
        return {key: timeless(item, key) for key, item in value.items() if key not in moving}
    if name.startswith("Samples"):
        return value[0]
    if name in ("EncoderUtilization", "DecoderUtilization"):
        return value[0]  # The other is the period, which differs by GPU.
    if isinstance(value, list):
        return sorted(
            map(timeless, value), key=lambda record: record["pid"] if "'pid'" in repr(record) else 0
        )
    return value // MIB if name in ("total", "reserved", "used", "usedGpuMemory") else value


@pytest.mark.parametrize("name", ["idle", "graphics", "four", "blind", "one-and-a-half-percent", "mps"])
def test_the_simulated_driver_answers_as_the_real_driver_did(name, tmp_path):
    real, driver = recorded(name)["answers"], Driver(tmp_path)
    driver.set([simulated(real)])
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.gpu.answers"], env=os.environ | driver.env
    )
    assert timeless(json.loads(printed)) == timeless(real)


@pytest.mark.parametrize(
    ("name", "mib", "kinds"),
    [
        ("four", [1030, 2566, 1542, 774], [("compute",)] * 4),
        ("graphics", [135, 1677], [("graphics",), ("compute", "graphics")]),
        ("mps", [1028, 2564], [("compute", "mps")] * 2),
    ],
)
def test_a_process_in_two_lists_has_its_memory_once(name, mib, kinds):
    state, listing = recorded(name), {}
    assert processes.list_processes(Replay(state["answers"]), None, listing)
    found = [listing[pid, None] for pid in state["pids"]]
    assert ([process.memory // MIB for process in found], [tuple(process.kinds) for process in found]) == (
        mib,
        kinds,
    )


def account(name, rounds=1):
    """Each recorded process is a pod. Returns the GPU, and the pods' busy share of the whole time."""
    state, tracker, now = recorded(name), UsageTracker("n", Settings()), 0
    names = [f"pod-{number}" for number in range(len(state["pids"]))]
    listing = {}
    processes.list_processes(Replay(state["answers"]), None, listing)
    for poll in state["polls"] * rounds:
        calls, span = Replay(poll), SampleWindow(poll["since_us"], poll["now_us"], 2)
        users = processes.join(listing, processes.read_utilization(calls, span), [], encoder=False)
        inputs = build.inputs(
            [build.card(*users, utilization_ratio=mean_ratio(calls, 1, span), has_encoder=False)],
            [build.pod(pod) for pod in names],
            [build.held(pod, f"GPU-a::{number}") for number, pod in enumerate(names)],
            {pid: build.owner(pod) for pid, pod in zip(state["pids"], names, strict=True)},
        )
        (gpu,) = tracker.account(inputs, now, now).gpus
        now += 2
    busy = [counters.busy_seconds for counters in tracker.counters.pods.values()]
    return gpu, [None if seconds is None else seconds / (now - 2) for seconds in busy]


def test_four_pods_share_the_gpus_busy_time_and_the_one_that_does_nothing_gets_none():
    gpu, shares = account("four")
    assert shares == pytest.approx([0.10, 0.43, 0, 0.06], abs=0.005)
    assert sum(shares) == pytest.approx(gpu.target("utilization").value, abs=0.015)


@pytest.mark.parametrize(("name", "state"), [("half-percent", "idle"), ("one-and-a-half-percent", "active")])
def test_only_a_pod_under_one_percent_turns_idle(name, state):
    gpu, _ = account(name, rounds=120)
    assert [use.state for use in gpu.pods] == [state]


def test_mps_clients_are_neither_charged_the_servers_time_nor_taken_for_idle():
    gpu, shares = account("mps", rounds=45)
    assert (shares, [use.state for use in gpu.pods]) == ([None, None], ["unknown", "unknown"])


async def test_without_the_hosts_pids_only_the_memory_shows_that_processes_are_invisible(tmp_path):
    async with bench(tmp_path) as lab:
        reading = await lab.card(simulated(recorded("blind")["answers"]))
    assert (reading.processes, reading.unlisted_pids) == ((), 0)
    inputs = build.inputs([reading], [build.pod("a")], [build.held("a", f"{reading.uuid}::0")])
    (gpu,) = UsageTracker("n", Settings()).account(inputs, 0, 0).gpus
    assert (gpu.blind, gpu.pods[0].memory_used_bytes) == (True, None)
