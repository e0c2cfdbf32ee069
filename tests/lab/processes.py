"""Start and stop programs, and wait for conditions.

    with Process([program, "--port", port := free_port()], tmp_path / "server.log") as server:
        server.wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/").is_success)

    pod = wait_for(lambda: find_pod())           # returns the first true value
    await eventually(lambda: watch.items)        # in async tests; the condition may be async too

A condition that raises an AssertionError or a connection error is tried again, and that error is
shown if time runs out. A `Process` and its children die with pytest, however pytest ends.
"""

import asyncio
import inspect
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx

from tests.lab.tools import skip_if_quick

_NOT_YET = (AssertionError, OSError, httpx.TransportError)
_given_ports = set()


def free_port() -> int:
    """Below the range that outgoing connections draw from, so it stays free while a server restarts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def wait_for(condition, timeout=60.0, what=""):
    for pause in _pauses(timeout):
        try:
            if last := condition():
                return last
        except _NOT_YET as error:
            last = error
        time.sleep(pause)
    raise _timed_out(condition, timeout, what, last)


async def eventually(condition, timeout=60.0, what=""):
    for pause in _pauses(timeout):
        try:
            last = condition()
            if last := (await last if inspect.isawaitable(last) else last):
                return last
        except _NOT_YET as error:
            last = error
        await asyncio.sleep(pause)
    raise _timed_out(condition, timeout, what, last)


def _pauses(timeout):
    deadline, pause = time.monotonic() + timeout, 0.01
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.5, 0.2)
    yield 0


def _timed_out(condition, timeout, what, last):
    if not what:
        with suppress(OSError, TypeError):
            what = inspect.getsource(condition).strip()
    return AssertionError(f"Waited {timeout:g} s for {what or condition}; last result: {last!r}")


@cache
def _reaper():
    return subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


class Process:
    """A running program whose output goes to `log`. `env` is added to our environment."""

    def __init__(self, command, log, *, env=None, cwd=None):
        skip_if_quick("a server")
        self.log = Path(log)
        reaper = _reaper()
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        self._stopped = False
        reaper.stdin.write(b"+%d\n" % self.pid)

    @property
    def running(self):
        return self.popen.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, timeout=120.0):
        """Like `wait_for`, but fails at once, with the log, if the program exits."""

        def check():
            if not self.running:
                raise RuntimeError(f"{self.popen.args[0]} exited:\n{self.output()[-3000:]}")
            return condition()

        try:
            return wait_for(check, timeout, what=f"{self.popen.args[0]} (see {self.log})")
        except BaseException:
            self.stop()
            raise

    def stop(self, first=signal.SIGKILL, timeout=30.0):
        """Send `first`, wait, then kill whatever is left of the program. Returns its exit code."""
        if not self._stopped:
            self._stopped = True
            self.popen.send_signal(first)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(timeout)
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()
            _reaper().stdin.write(b"-%d\n" % self.pid)
        return self.popen.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
