"""Kills the servers of a pytest that was itself killed.

It reads `+PID` and `-PID` lines, and when the pipe closes it kills the process groups still listed.
PR_SET_PDEATHSIG would not do: it fires when the starting thread ends, and only Linux has it.
"""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    groups = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
