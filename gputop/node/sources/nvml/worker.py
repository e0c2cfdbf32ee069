"""Start, query and stop the child process that calls NVML."""

import asyncio
import signal
import socket
import subprocess
import sys
import time

import msgspec

from gputop.model.validate import convert_valid
from gputop.node.sources.nvml.protocol import DEADLINE_SECONDS, LENGTH, Reply
from gputop.util.errors import GputopError, cause_of

# Starting Python is slow on a throttled container, which is not the driver's fault.
_START_SECONDS = 60
_REPLY_DECODER = msgspec.msgpack.Decoder(Reply)


def _decode(frame: bytearray) -> Reply:
    try:
        return _REPLY_DECODER.decode(frame)
    except msgspec.ValidationError:
        # A value that is out of range becomes unknown, and the rest of the reading is kept.
        return convert_valid(msgspec.msgpack.decode(frame), Reply)[0]


class Worker:
    """The parent's handle on one child process.

    It uses `Popen`, because asyncio's subprocesses wait for their child, and one that hangs may never exit.
    """

    def __init__(self, deadline_seconds: float = DEADLINE_SECONDS) -> None:
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            try:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "gputop.node.sources.nvml.child",
                        str(child_socket.fileno()),
                        str(deadline_seconds),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[child_socket.fileno()],
                    start_new_session=True,  # Ctrl-C is for the parent
                )
            except OSError as error:
                self._socket.close()
                raise GputopError(
                    f"Cannot start the NVML reader: {cause_of(error)}. Check the memory and process limits."
                ) from None
        self._socket.setblocking(False)
        self._ready = False
        self._asking = False
        self._kill_timer: asyncio.TimerHandle | None = None
        self.started_at = time.monotonic()

    @property
    def stopping(self) -> bool:
        return self._kill_timer is not None

    async def ask(self, deadline_seconds: float) -> Reply:
        """Request one reading. Raises `TimeoutError` at the deadline."""
        self._asking = True
        try:
            if not self._ready:
                async with asyncio.timeout(_START_SECONDS):
                    await self._read_frame()
                self._ready = True
            async with asyncio.timeout(deadline_seconds):
                self._socket.send(b"?")
                return _decode(await self._read_frame())
        except (ConnectionError, EOFError):
            await self.ended(within_seconds=1)
            return Reply(failure=self._describe_exit())
        except msgspec.DecodeError as error:
            return Reply(failure=f"The NVML reader's answer is garbled ({error}). Check the driver.")
        finally:
            self._asking = False
            if self._process.returncode is not None:
                self._socket.close()

    def stop(self, grace_seconds: float) -> None:
        """Ask the child to shut NVML down cleanly, and kill it only after the grace period.

        Killing it outright has been seen to freeze a GPU.
        """
        if self._kill_timer is None:
            self._process.terminate()
            self._kill_timer = asyncio.get_running_loop().call_later(grace_seconds, self._process.kill)

    def kill(self) -> None:
        self._process.kill()

    async def ended(self, within_seconds: float) -> bool:
        """Wait up to `within_seconds` for the child to exit, and return whether it has."""
        limit = time.monotonic() + within_seconds
        while self._process.poll() is None:
            if time.monotonic() >= limit:
                return False
            await asyncio.sleep(0.02)
        if self._kill_timer:
            self._kill_timer.cancel()
        if not self._asking:  # Closing it during a read would leave that read waiting for ever.
            self._socket.close()
        if self._process.stdin:
            self._process.stdin.close()
        return True

    async def _read_frame(self) -> bytearray:
        (length,) = LENGTH.unpack(await self._receive(LENGTH.size))
        return await self._receive(length)

    async def _receive(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            chunk = await asyncio.get_running_loop().sock_recv(self._socket, length - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return data

    def _describe_exit(self) -> str:
        status = self._process.returncode or 0
        if status < 0:
            return (
                f"The NVML reader was ended by a signal ({signal.strsignal(-status)}). "
                "Check the kernel log for driver faults and OOM kills."
            )
        return f"The NVML reader ended with status {status}. Check that nvidia-ml-py is installed."
