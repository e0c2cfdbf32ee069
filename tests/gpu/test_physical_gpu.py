"""Two CUDA processes of known size and duty on a physical GPU, checked against nvidia-smi.

The first GPU must be otherwise idle, not in MIG mode, and seen from the host's PID namespace.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

from gputop.node.sources.nvml.source import NvmlSource

pytestmark = pytest.mark.gpu

MIB = 2**20
SMALL, LARGE = (512, 0.15), (2048, 0.5)


def smi(query):
    command = ["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True, timeout=60).splitlines()]


@pytest.fixture(scope="module")
def pids():
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": smi("--query-gpu=uuid")[0][0]}
    with contextlib.ExitStack() as stack:
        started = []
        for mib, duty in (SMALL, LARGE):
            command = [sys.executable, Path(__file__).with_name("load.py"), str(mib), str(duty)]
            load = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert stack.enter_context(load).stdout.readline() == b"ready\n"
            started.append(load.pid)
        yield started


@pytest.fixture
async def source(pids):
    async with contextlib.aclosing(NvmlSource(60)) as source:
        yield source


def by_pid(gpu, pids):
    listed = {process.pid: process for process in gpu.processes}
    assert set(pids) <= set(listed), "The driver lists other pids. Run in the host's PID namespace."
    return [listed[pid] for pid in pids]


async def test_the_gpu_is_the_one_that_nvidia_smi_shows(source):
    gpu = (await source.read())[0]
    query = "--query-gpu=uuid,name,driver_version,memory.total,memory.used,temperature.gpu"
    ((uuid, model, driver, total, used, degrees),) = smi(query)
    assert (gpu.uuid, gpu.model, gpu.driver, gpu.up, gpu.error) == (uuid, model, driver, True, "")
    assert gpu.memory_total_bytes / MIB == pytest.approx(int(total), abs=1)
    assert gpu.memory_used_bytes / MIB == pytest.approx(int(used), abs=16)
    assert gpu.temperature_celsius == pytest.approx(int(degrees), abs=5)


async def test_each_process_has_its_own_memory(source, pids):
    small, large = by_pid((await source.read())[0], pids)
    shown = {int(pid): int(mib) for pid, mib in smi("--query-compute-apps=pid,used_gpu_memory")}
    for process in (small, large):
        assert process.memory_used_bytes / MIB == pytest.approx(shown[process.pid], abs=4)
    # Each also holds a context, of the same size.
    difference = large.memory_used_bytes - small.memory_used_bytes
    assert difference / MIB == pytest.approx(LARGE[0] - SMALL[0], abs=16)


async def test_each_process_has_its_own_share_of_the_time(source, pids):
    gpus, shown = [], []
    await source.read()
    for _ in range(30):
        await asyncio.sleep(2)
        gpus.append((await source.read())[0])
        shown.append(int(smi("--query-gpu=utilization.gpu")[0][0]) / 100)
    busy = fmean(gpu.utilization_ratio for gpu in gpus)
    assert busy == pytest.approx(fmean(shown), abs=0.1)
    # Kernels that overlap share the time that they both wait out.
    assert LARGE[1] - 0.1 < busy < LARGE[1] + SMALL[1] + 0.1
    seconds = [gpu.sampled_seconds for gpu in gpus]
    small, large = (
        fmean([process.utilization_ratio for process in readings], seconds)
        for readings in zip(*(by_pid(gpu, pids) for gpu in gpus), strict=True)
    )
    assert 0 < small < large
    assert (small, large) == pytest.approx((SMALL[1], LARGE[1]), abs=0.15)
