"""Removes a node's cgroups and data when its standard input closes, so also after pytest was killed.

    janitor.py DATA_FOLDER CGROUP...

A cgroup cannot be removed until its last process has ended, so the data goes last.
"""

import os
import shutil
import sys
import time
from contextlib import suppress


def remove_cgroups(roots, timeout=120):
    """Returns those that are left."""
    deadline = time.monotonic() + timeout
    while (roots := list(filter(os.path.exists, roots))) and time.monotonic() < deadline:
        for root in roots:
            for cgroup, _, _ in os.walk(root, topdown=False):
                with suppress(OSError):
                    os.rmdir(cgroup)
        time.sleep(0.05)
    return roots


if __name__ == "__main__":
    sys.stdin.read()
    if left := remove_cgroups(sys.argv[2:]):
        sys.exit(f"Processes still hold these cgroups: {' '.join(left)}")
    shutil.rmtree(sys.argv[1])
