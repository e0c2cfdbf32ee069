"""How the GPUs share threads, and what stands in for the reading of a slow one."""

import itertools
import threading
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from gputop.model.readings import GpuReading
from gputop.node.sources.nvml import gpu_threads


@pytest.mark.parametrize(("takes_seconds", "wanted"), [(2, (True, 2)), (11, (False, None))])
def test_a_slow_gpus_old_reading_is_not_kept_when_rounds_are_far_apart(monkeypatch, takes_seconds, wanted):
    clock, turns, numbers = SimpleNamespace(now=0), threading.Semaphore(1), itertools.count(1)

    def read_gpu(index):
        if index:
            turns.acquire()
        return GpuReading(uuid=str(index), index=index, power_watts=next(numbers) if index else 0)

    monkeypatch.setattr(gpu_threads, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(gpu_threads, "_LAG_SECONDS", 0)
    threads = gpu_threads.GpuThreads(read_gpu, deadline_seconds=10)
    try:
        assert [threads.read(2)[1].power_watts for _ in range(2)] == [1, 1]
        clock.now = takes_seconds
        turns.release()
        wait([threads._under_way[1].future])
        clock.now = 15
        slow = threads.read(2)[1]
        assert (slow.up, slow.power_watts) == wanted
    finally:
        turns.release(9)
        threads.close()


def test_one_thread_reads_the_gpus_in_turn_for_as_long_as_they_answer(monkeypatch):
    order = []

    def read_gpu(index):
        order.append((index, threading.get_ident()))
        return GpuReading(uuid=str(index), index=index)

    monkeypatch.setattr(gpu_threads, "_IN_TURN_SECONDS", 60)
    threads = gpu_threads.GpuThreads(read_gpu, deadline_seconds=600)
    assert [gpu.uuid for gpu in threads.read(3)] == ["0", "1", "2"]
    threads.close()
    assert order == [(index, order[0][1]) for index in range(3)]


def test_a_gpu_that_hangs_does_not_hold_up_those_after_it():
    last_was_read = threading.Event()

    def read_gpu(index):
        if index == 2:
            last_was_read.set()
        return GpuReading(uuid=str(index), index=index, up=last_was_read.wait(60))

    threads = gpu_threads.GpuThreads(read_gpu, deadline_seconds=600)
    assert [gpu.up for gpu in threads.read(3)] == [True, True, True]
    threads.close()
