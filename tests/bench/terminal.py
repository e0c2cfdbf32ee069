"""A program on a terminal of 200×50, whose output can be waited for."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, env=None):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self.began = time.perf_counter()
        self._child = subprocess.Popen(
            [str(word) for word in command],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm-256color"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.pid = self._child.pid
        self.output = b""

    def read(self, timeout):
        if select.select([self._ours], [], [], timeout)[0]:
            self.output += os.read(self._ours, 1 << 20)

    def idle(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)
            self.output = b""

    def until(self, shown, timeout=300):
        """Seconds from the start until `shown(output)` holds."""
        end = time.monotonic() + timeout
        while not shown(self.output):
            if time.monotonic() > end:
                raise TimeoutError(self.output[-2000:])
            self.read(1)
        return time.perf_counter() - self.began

    def answer_seconds(self, key, answer):
        self.output, pressed = b"", time.perf_counter() - self.began
        os.write(self._ours, key)
        return self.until(lambda output: answer in output, 30) - pressed

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.wait()
        os.close(self._ours)
