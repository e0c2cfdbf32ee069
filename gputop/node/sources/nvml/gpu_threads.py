"""Read the GPUs on threads, so that one whose calls hang does not hold up the others."""

import contextlib
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from gputop.model.readings import GpuReading
from gputop.node.sources.nvml.protocol import HANGS

_MAX_GPUS = 256
_IN_TURN_SECONDS = 0.05
"""How long one thread reads the GPUs in turn, before each that is left gets a thread of its own.

Threads that run together pass the interpreter's lock around at every NVML call, which costs CPU.
"""
_LAG_SECONDS = 1.0
"""How long a round waits for a GPU once another has answered."""
_DEADLINE_SHARE = 0.8
"""The part of the deadline that a round may use, since the parent ends a child that misses the deadline."""


class _Read(NamedTuple):
    """A reading that is under way."""

    future: Future[tuple[GpuReading, float]]
    """The reading, and the time at which it was complete."""
    started_at: float


class GpuThreads:
    """Reads all GPUs, with at most one reading of each under way.

    A GPU that lags behind the others keeps its previous reading until the deadline, and is then lost until it
    answers again.
    """

    def __init__(self, read_gpu: Callable[[int], GpuReading], deadline_seconds: float) -> None:
        self._read_gpu = read_gpu
        self._deadline_seconds = deadline_seconds
        self._pool = ThreadPoolExecutor(_MAX_GPUS)
        self._under_way: dict[int, _Read] = {}
        self._latest: dict[int, GpuReading] = {}

    def read(self, count: int) -> list[GpuReading]:
        """Return a reading for each of the first `count` GPUs. It blocks for as long as none answers."""
        self._collect()
        now = time.monotonic()
        started = {index: _Read(Future(), now) for index in range(count) if index not in self._under_way}
        self._under_way |= started
        waiting = deque(started.items())
        in_turn = self._pool.submit(self._read_waiting, waiting)
        if not started or not wait([in_turn], min(_IN_TURN_SECONDS, self._deadline_seconds / 10)).done:
            for _ in range(len(waiting)):
                self._pool.submit(self._read_waiting, waiting)
            self._wait_for(started, now)
        self._collect()
        return [self._latest[index] for index in range(count)]

    def close(self) -> None:
        """Wait until no thread is inside an NVML call."""
        self._pool.shutdown()

    def _read_waiting(self, waiting: deque[tuple[int, _Read]]) -> None:
        """Take readings until none is waiting. Several threads may do so at once."""
        with contextlib.suppress(IndexError):
            while True:
                index, read = waiting.popleft()
                try:
                    read.future.set_result((self._read_gpu(index), time.monotonic()))
                except Exception as error:
                    read.future.set_exception(error)

    def _wait_for(self, started: dict[int, _Read], started_at: float) -> None:
        """Wait until any GPU has answered, and then a while for the readings that this round started."""
        wait([read.future for read in self._under_way.values()], return_when=FIRST_COMPLETED)
        seconds_left = max(started_at + _DEADLINE_SHARE * self._deadline_seconds - time.monotonic(), 0)
        # A first reading can be slow, and has no previous one to stand in for it.
        if started.keys() <= self._latest.keys():
            seconds_left = min(seconds_left, _LAG_SECONDS)
        wait([read.future for read in started.values()], seconds_left)

    def _collect(self) -> None:
        """Take the readings that are complete, and mark the GPUs that have taken too long as lost."""
        for index, read in list(self._under_way.items()):
            reading, until = self._latest.get(index), time.monotonic()
            if read.future.done():
                del self._under_way[index]
                reading, until = read.future.result()
            # The values that were read before a hang are out of date when it ends.
            if reading is None or until - read.started_at > self._deadline_seconds:
                reading = GpuReading(uuid="", index=index, up=False, error=HANGS)
            self._latest[index] = reading
