"""How the NVML source reads a GPU's processes. The driver is simulated; the binding is real."""

import time

import pytest

from gputop.model.readings import EncoderSession
from gputop.node.sources.nvml.window import window
from tests.lab.nvml import (
    INSUFFICIENT_SIZE,
    NO_PERMISSION,
    NOT_FOUND,
    NOT_SUPPORTED,
    TIMEOUT,
    UNKNOWN,
    Card,
    Process,
    Session,
)
from tests.lab.nvml.reading import MIB, bench


@pytest.fixture
async def lab(tmp_path):
    async with bench(tmp_path) as lab:
        yield lab


def memory(gpu):
    return {p.pid: p.memory_used_bytes and p.memory_used_bytes // MIB for p in gpu.processes}


def use(gpu):
    return {
        p.pid: (p.utilization_ratio, p.encoder_utilization_ratio, p.decoder_utilization_ratio)
        for p in gpu.processes
    }


async def test_the_three_lists_are_merged_by_the_largest_value(lab):
    processes = [
        Process(1, 400, kinds=("graphics",)),
        Process(2, 300),
        Process(2, 310, kinds=("graphics",)),
        Process(3, 900, kinds=("compute", "mps")),
        Process(4, None),
    ]
    gpu = await lab.card(Card(processes=processes))
    assert memory(gpu) == {1: 400, 2: 310, 3: 900, 4: None}
    assert [p.kinds for p in gpu.processes[:3]] == [
        ("graphics",),
        ("compute", "graphics"),
        ("compute", "mps"),
    ]


async def test_the_garbled_list_of_early_535_drivers_is_not_used(lab):
    gpu = await lab.card(Card(processes=[Process(pid, pid) for pid in (11, 12, 13)]), version="535.54.03")
    assert memory(gpu) == {11: 11, 12: 12, 13: 13}


async def test_a_driver_that_refuses_v2_is_asked_for_v3(lab):
    errors = {f"nvmlDeviceGet{kind}RunningProcesses_v2": NOT_SUPPORTED for kind in ("Compute", "Graphics")}
    assert memory(await lab.card(Card(processes=[Process(7, 5)], errors=errors))) == {7: 5}


@pytest.mark.parametrize("code", [UNKNOWN, TIMEOUT, NO_PERMISSION])
async def test_a_list_that_fails_is_no_list_rather_than_a_short_one(lab, code):
    processes = [Process(1), Process(2, kinds=("graphics",))]
    gpu = await lab.card(Card(processes=processes, errors={"nvmlDeviceGetGraphicsRunning": code}))
    assert (gpu.up, gpu.processes) == (True, None)
    assert "does not list" in gpu.error


async def test_a_driver_without_lists_gives_none(lab):
    errors = {f"nvmlDeviceGet{kind}": NOT_SUPPORTED for kind in ("ComputeRunning", "Graphics", "MPS")}
    assert (await lab.card(Card(errors=errors))).processes is None


async def test_garbage_records_are_rejected(lab):
    garbage = [Process(0, sm=5), Process(4194305, sm=5), Process(8, 10**9), Process(9, sm=4000, kinds=())]
    gpu = await lab.card(Card(used_mib=9, processes=[*garbage, Process(1, 5, sm=10), Process(2, 4, sm=101)]))
    assert memory(gpu) == {1: 5, 2: 4}
    assert use(gpu) == {1: (0.1, 0, 0), 2: (None, None, None)}
    assert gpu.unlisted_pids == 0


@pytest.mark.parametrize("version", ["535.183.01", "580.95.05"])
async def test_use_is_by_engine_and_a_process_without_a_fresh_record_is_idle(lab, version):
    processes = [
        Process(1, sm=2, encoder=24),
        Process(2, sm=6, decoder=40),
        Process(3),
        Process(4, sm=9, stale=True),
    ]
    gpu = await lab.card(Card(processes=processes), version=version)
    assert use(gpu) == {1: (0.02, 0.24, 0), 2: (0.06, 0, 0.4), 3: (0, 0, 0), 4: (0, 0, 0)}
    assert use(await lab.card(Card(processes=[Process(3)]), version=version)) == {3: (0, 0, 0)}


async def test_repeats_are_averaged_and_an_engine_never_adds_up_to_more_than_itself(lab):
    processes = [Process(1, sm=100, encoder=10), Process(1, sm=80, encoder=30), Process(2, sm=60)]
    gpu = await lab.card(Card(processes=processes))
    assert use(gpu) == {1: pytest.approx((0.6, 0.2, 0)), 2: pytest.approx((0.4, 0, 0))}


@pytest.mark.parametrize("code", [NOT_SUPPORTED, TIMEOUT])
async def test_use_is_unknown_where_the_driver_has_none(lab, code):
    gpu = await lab.card(Card(processes=[Process(1, sm=50)], errors={"nvmlDeviceGetProcess": code}))
    assert (use(gpu), gpu.sampled_seconds) == ({1: (None, None, None)}, None)


@pytest.mark.parametrize("code", [UNKNOWN, NOT_SUPPORTED, NOT_FOUND])
async def test_the_newer_call_for_use_stands_in_when_the_older_fails_or_finds_nothing(lab, code):
    gpu = Card(processes=[Process(1, sm=50)], errors={"nvmlDeviceGetProcessUtilization": code})
    assert use(await lab.card(gpu)) == {1: (0.49, 0, 0)}


async def test_readings_closer_than_a_tick_neither_read_idle_nor_count_time_twice(lab):
    started = time.monotonic()
    await lab.card(Card(processes=[Process(1, sm=50)]))
    gpus = [(await lab.source.read())[0] for _ in range(20)]
    assert {gpu.processes[0].utilization_ratio for gpu in gpus} == {0.5}
    assert 0 < sum(gpu.sampled_seconds for gpu in gpus) < time.monotonic() - started


@pytest.mark.parametrize("jump", [0, 3600, -3600])
def test_the_cursor_follows_a_clock_that_jumps(jump):
    now = 1_800_000_000 + jump
    assert window(2.0, now) == ((now - 2) * 10**6, now * 10**6, 2.0)


def test_a_window_covers_no_more_time_than_the_driver_remembers():
    assert window(60.0, 1000) == (988 * 10**6, 1000 * 10**6, 12.0)


async def test_sessions_belong_to_their_process_even_at_0_fps(lab):
    sessions = [Session("hevc", 3840, 2160, 0, 0), Session(fps=30, latency_us=2000, capture=True)]
    processes = [
        Process(1, sessions=sessions),
        Process(2, sessions=[Session("av1", latency_us=8000)]),
        Process(3),
    ]
    grown = {"nvmlDeviceGetEncoderSessions": (INSUFFICIENT_SIZE, 2)}
    gpu = await lab.card(Card(processes=processes, errors=grown))
    assert [p.streams for p in gpu.processes] == [
        (
            EncoderSession(codec="hevc", width=3840, height=2160),
            EncoderSession(kind="capture", width=1920, height=1080, fps=30, latency_seconds=0.002),
        ),
        (EncoderSession(codec="av1", width=1920, height=1080, fps=60, latency_seconds=0.008),),
        (),
    ]
    assert (gpu.encoder_sessions, gpu.encoder_fps, gpu.encoder_latency_seconds) == (2, 30, 0.004)
    assert gpu.streams_known


async def test_streams_are_unknown_when_the_driver_does_not_list_them(lab):
    gpu = Card(processes=[Process(1, sessions=[Session()])], errors={"nvmlDeviceGetEncoderSessions": UNKNOWN})
    reading = await lab.card(gpu)
    assert (reading.streams_known, reading.encoder_sessions) == (False, 1)


async def test_invisible_processes_show_as_unlisted_pids(lab):
    processes = [Process(1, sm=20), Process(2, sessions=[Session()]), Process(3)]
    gpu = await lab.card(Card(processes=processes), blind=True)
    assert (gpu.processes, gpu.unlisted_pids, gpu.memory_used_bytes) == ((), 2, 3072 * MIB)


async def test_a_process_that_has_just_ended_is_no_sign_of_invisible_processes(lab):
    await lab.card(Card(processes=[Process(1, sm=20)]))
    gpu = await lab.card(Card(processes=[Process(1, sm=20, kinds=())]))
    assert (gpu.processes, gpu.unlisted_pids) == ((), 0)


async def test_an_mps_server_is_reported_as_the_driver_charges_it(lab):
    gpu = await lab.card(Card(processes=[Process(1, 30, sm=80), Process(2, 900, kinds=("mps",))]))
    assert [(p.kinds, p.utilization_ratio) for p in gpu.processes] == [(("compute",), 0.8), (("mps",), 0)]


async def test_thousands_of_processes_all_arrive(lab):
    processes = [Process(pid, 2, sm=1, sessions=[Session()]) for pid in range(1, 2001)]
    gpu = await lab.card(Card(processes=processes))
    assert memory(gpu) == dict.fromkeys(range(1, 2001), 2)
    assert sum(p.utilization_ratio for p in gpu.processes) == pytest.approx(1)
