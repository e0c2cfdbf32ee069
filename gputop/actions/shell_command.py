"""Runs the user's command for one node."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from gputop.util.errors import GputopError

MAX_LINE_BYTES = 2000
_EXIT_SECONDS = 3
"""How long a command gets to exit after SIGTERM."""
_OUTPUT_SECONDS = 0.5
"""How long output is read after the shell has exited. An ssh master that it started may hold the pipe."""


class _Output(asyncio.SubprocessProtocol):
    """Passes on each line that the command prints."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._on_line = on_line
        self._partial = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, rest = (self._partial + data).replace(b"\r", b"\n").split(b"\n")
        self._partial = rest[:MAX_LINE_BYTES]
        for line in filter(bytes.strip, lines):
            self._on_line(line[:MAX_LINE_BYTES].decode(errors="replace"))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.pipe_data_received(fd, b"\n")
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_for_node(command: str, node: str, on_line: Callable[[str], None]) -> int:
    """Run the command in a shell with $NODE set, and return its exit code, which is negative after a signal.

    It has no terminal, so that it cannot draw over the TUI or wait at a prompt. A cancellation ends it.
    """
    try:
        transport, output = await asyncio.get_running_loop().subprocess_shell(
            lambda: _Output(on_line),
            command,
            env=os.environ | {"NODE": node},
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise GputopError(f"the command cannot be started: {error}") from None
    try:
        await output.exited.wait()
        await _wait_briefly(output.closed, _OUTPUT_SECONDS)
    except asyncio.CancelledError:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGTERM)
        await _wait_briefly(output.exited, _EXIT_SECONDS)
        raise
    finally:
        transport.close()
    return transport.get_returncode() or 0


async def _wait_briefly(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
