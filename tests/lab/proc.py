"""A tree that stands in for `/proc`.

proc = ProcTree(tmp_path / "proc")
proc.add(101, pod_uid=uid, container_id=container_id("desk-0"), name="Xorg")
proc.add(102, name="gdm")                 # on the host
ProcSource(proc.root)
"""

import hashlib
import itertools
import shutil
from pathlib import Path


def container_id(seed):
    """A container id of the right form, the same for the same seed."""
    return hashlib.sha256(seed.encode()).hexdigest()


def pod_cgroup(pod_uid, container=None):
    """As cgroup v2, systemd and containerd write it. The container may carry its `runtime://`."""
    container = (container or container_id(pod_uid)).rpartition("/")[2]
    pod = f"kubepods-burstable-pod{pod_uid.replace('-', '_')}.slice"
    return f"0::/kubepods.slice/kubepods-burstable.slice/{pod}/cri-containerd-{container}.scope\n"


class ProcTree:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self._start_times = itertools.count(1000)

    def add(self, pid, pod_uid=None, container_id=None, *, name="python", cgroup=None, state="S"):
        """Adding a pid again reuses it: the new process has a later start time."""
        if cgroup is None:
            cgroup = pod_cgroup(pod_uid, container_id) if pod_uid else f"0::/system.slice/{name}.service\n"
        draft = self.root / "draft"
        draft.mkdir()
        (draft / "cgroup").write_text(cgroup, encoding="utf-8")
        (draft / "comm").write_text(f"{name}\n", encoding="utf-8")
        started = next(self._start_times)
        stat = f"{pid} ({name}) {state} 1 {pid} {pid} 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 {started} 0 0\n"
        (draft / "stat").write_text(stat, encoding="utf-8")
        self.remove(pid)
        draft.rename(self.root / str(pid))

    def remove(self, pid):
        shutil.rmtree(self.root / str(pid), ignore_errors=True)
