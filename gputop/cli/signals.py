"""The signals that stop gputop, and output that survives the loss of the terminal."""

import asyncio
import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def on_stop_signals(stop: Callable[[int], None]) -> Iterator[None]:
    """Call `stop` in the running event loop, with the signal's number, on SIGINT, SIGTERM and SIGHUP.

    A SIGHUP that is ignored, as under `nohup`, stays ignored.
    """
    loop = asyncio.get_running_loop()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: loop.call_soon_threadsafe(stop, number))
        for number in _STOP_SIGNALS
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def cancel_on_stop_signals(task: asyncio.Task[Any], *, once: bool = False) -> AbstractContextManager[None]:
    """Cancel the task at each stop signal. With `once`, a second signal does not cut its clean-up short."""

    def stop(_: int) -> None:
        if not (once and task.cancelling()):
            task.cancel()

    return on_stop_signals(stop)


class _LossyFile(io.FileIO):
    """A file that drops what it cannot write."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(memoryview(data))


@contextmanager
def outlast_the_terminal() -> Iterator[None]:
    """Drop output that a closed terminal or pipe no longer takes, so that it cannot end a clean-up.

    Textual draws on `sys.__stderr__` from a thread. If that thread died, the event loop would block.
    """
    originals = {name: getattr(sys, name) for name in ("stdout", "stderr", "__stderr__")}
    for name, stream in originals.items():
        if isinstance(stream, io.TextIOWrapper) and isinstance(
            getattr(stream.buffer, "raw", stream.buffer), io.FileIO
        ):
            stream.flush()
            lossy = io.BufferedWriter(_LossyFile(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(lossy, stream.encoding, stream.errors, line_buffering=True))
    try:
        yield
    finally:
        for name, stream in originals.items():
            if (used := getattr(sys, name)) is not stream:
                used.flush()
                setattr(sys, name, stream)
