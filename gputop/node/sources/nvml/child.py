"""The child process that calls NVML. Its arguments are a socket's descriptor and a deadline in seconds."""

import os
import signal
import sys
import threading
import time

import msgspec

from gputop.node.sources.nvml.binding import read_numbers_directly
from gputop.node.sources.nvml.driver import DriverReader
from gputop.node.sources.nvml.protocol import DEADLINE_SECONDS, LENGTH, Reply
from gputop.util.errors import GputopError, cause_of

_ORPHAN_SECONDS = 2


def main(channel: int, deadline_seconds: float = DEADLINE_SECONDS) -> None:
    """Answer each request on the socket `channel` with a reading, until it closes or a reading fails."""
    # The session is closed once every call has returned, so NVML always shuts down cleanly.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    read_numbers_directly()
    session = None
    with open(channel, "wb") as out:

        def send(body: bytes) -> None:
            out.write(LENGTH.pack(len(body)) + body)
            out.flush()

        try:
            send(b"")
            while os.read(channel, 1):
                session = session or DriverReader(deadline_seconds)
                send(msgspec.msgpack.encode(Reply(cards=session.read())))
        except Exception as error:
            send(msgspec.msgpack.encode(Reply(failure=_describe(error))))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if session:
                session.close()


def _describe(error: Exception) -> str:
    if isinstance(error, GputopError):
        return str(error)
    return f"Reading NVML failed ({type(error).__name__}: {cause_of(error)}). Please report this as a bug."


def _end_with_parent() -> None:
    """Exit once the parent has died, which closes standard input.

    This runs in a thread, so it works even while an NVML call hangs.
    """
    os.read(0, 1)
    time.sleep(_ORPHAN_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), *map(float, sys.argv[2:]))
