"""A program in a tmux of its own, on a terminal of 200×50, whose output can be waited for."""

import codecs
import os
import select
import subprocess
import tempfile
import time
from contextlib import ExitStack


class Terminal(ExitStack):
    """In control mode tmux takes commands as lines, and passes on each byte that the program writes."""

    def __init__(self, command, env=None):
        super().__init__()
        socket = self.enter_context(tempfile.TemporaryDirectory()) + "/tmux"
        session = [
            "new-session",
            "-x",
            "200",
            "-y",
            "50",
            "-PF",
            "pid #{pane_pid}",
            "env",
            *map(str, command),
        ]
        self.output = self._unread = b""
        self.pid = None
        self.callback(subprocess.run, ["tmux", "-S", socket, "kill-server"], capture_output=True)
        self.began = time.perf_counter()
        self._tmux = self.enter_context(
            subprocess.Popen(
                ["tmux", "-uC", "-f", os.devnull, "-S", socket, *session],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | (env or {}),
            )
        )
        self.callback(self._tmux.kill)  # The server would wait for it to take the rest of the output.
        self.until(lambda _: self.pid)

    def read(self, timeout):
        if not select.select([self._tmux.stdout], [], [], timeout)[0]:
            return
        if not (more := self._tmux.stdout.read(1 << 20)):
            raise EOFError(self.output[-2000:])
        *lines, self._unread = (self._unread + more).split(b"\n")
        for line in lines:
            if line.startswith(b"%output "):
                self.output += codecs.escape_decode(line.split(b" ", 2)[2])[0]
            elif line.startswith(b"pid "):
                self.pid = int(line[4:])

    def press(self, keys):
        self._tmux.stdin.write(f"send-keys -H {keys.encode().hex(' ')}\n".encode())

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
        self.press(key)
        return self.until(lambda output: answer in output, 30) - pressed
