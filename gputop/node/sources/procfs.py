"""What `/proc` says of the pids that the driver lists."""

import os
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from gputop.model.readings import ProcessOwner
from gputop.node.sources.cgroup import parse_cgroup
from gputop.util.text import printable

_MAX_FILE_BYTES = 65536


class _Identity(NamedTuple):
    """Pids are reused, and `exec` changes the name."""

    name: str
    start_time: str
    ended: bool


class _Known(NamedTuple):
    identity: _Identity | None
    cgroup: str
    owner: ProcessOwner


class ProcSource:
    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._known: dict[int, _Known] = {}

    def owners(self, pids: Iterable[int], known_uids: Container[str] = ()) -> dict[int, ProcessOwner]:
        """Leaves out a pid that is gone or unreadable. Only the pids of the latest call are remembered."""
        found = {pid: self._look_up(pid, known_uids) for pid in pids}
        self._known = {pid: known for pid, known in found.items() if known}
        return {pid: known.owner for pid, known in self._known.items()}

    def _look_up(self, pid: int, known_uids: Container[str]) -> _Known | None:
        identity = self._identity(pid)
        known = self._known.get(pid)
        if known and identity and known.identity == identity:
            uid = known.owner.pod_uid
            # Where clusters are nested, a pod that the watch learns of later can change the answer.
            if uid is None or uid in known_uids or parse_cgroup(known.cgroup, known_uids)[0] == uid:
                return known
        cgroup = self._read(pid, "cgroup")
        if not cgroup or not cgroup.strip() or self._identity(pid) != identity:
            return None
        uid, container = parse_cgroup(cgroup, known_uids)
        # On cgroup v1 a zombie shows the root group, whichever pod it ran in.
        if uid is None and identity and identity.ended:
            return None
        name = printable((self._read(pid, "comm") or "").removesuffix("\n")[:64])
        owner = ProcessOwner(name=name, pod_uid=uid, container_id=container)
        return _Known(identity, cgroup, owner)

    def _identity(self, pid: int) -> _Identity | None:
        # The name may itself hold blanks and brackets.
        name, bracket, rest = (self._read(pid, "stat") or "").rpartition(")")
        fields = rest.split(maxsplit=20)
        return _Identity(name, fields[19], fields[0] in "ZX") if bracket and len(fields) > 19 else None

    def _read(self, pid: int, name: str) -> str | None:
        # This runs for each process at each reading, and `open()` costs three times as much.
        try:
            descriptor = os.open(f"{self._root}/{pid}/{name}", os.O_RDONLY)
            try:
                return os.read(descriptor, _MAX_FILE_BYTES).decode(errors="replace")
            finally:
                os.close(descriptor)
        except OSError:
            return None
