"""The node's cgroups: one in each hierarchy, below the caller's own so that the caller's limits apply."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tests.lab.tools import unavailable

ROOT = Path("/sys/fs/cgroup")


def own_cgroups():
    """This process's cgroup in each mounted hierarchy, by the name of the mount point."""
    if not (ROOT / "memory" / "memory.limit_in_bytes").exists():
        unavailable("the real node needs Linux with cgroup v1 or the hybrid layout")
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = controllers.removeprefix("name=") or "unified"
        if (ROOT / hierarchy).is_dir():
            found[hierarchy] = ROOT / hierarchy / path.lstrip("/")
    return found


@contextmanager
def node_cgroups(data_folder):
    """Gives new cgroups by hierarchy. Afterwards they are removed, and `data_folder` with them."""
    name = f"gputop-e2e-{uuid4().hex[:8]}"
    cgroups = {hierarchy: parent / name for hierarchy, parent in own_cgroups().items()}
    command = [sys.executable, "-I", "-S", Path(__file__).with_name("janitor.py"), data_folder]
    janitor = subprocess.Popen(
        [*command, *cgroups.values()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        for cgroup in cgroups.values():
            _create(cgroup)
        yield cgroups
    finally:
        _, errors = janitor.communicate()
        assert janitor.returncode == 0, errors


def _create(cgroup):
    try:
        cgroup.mkdir()
    except OSError as error:
        unavailable(f"the real node needs root and writable cgroups ({error})")
    # A new cpuset has no CPUs and no memory nodes, and so takes no process.
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if (cgroup / setting).exists():
            (cgroup / setting).write_text((cgroup.parent / setting).read_text())
