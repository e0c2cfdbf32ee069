"""Look up the name, pod and container of the driver's pids in `/proc`."""

import os
from collections.abc import Container, Iterable
from pathlib import Path

from gputop.model.base import Record
from gputop.model.readings import ProcessOwner
from gputop.node.sources.cgroup import parse_cgroup
from gputop.util.text import printable

_MAX_FILE_BYTES = 65536
_STAT_BYTES = 1024
"""Enough for the fields of `stat` up to the start time."""


class _Identity(Record, frozen=True):
    """What tells one process from another with the same pid. Pids are reused, and `exec` changes the name."""

    name: bytes
    start_time: bytes
    ended: bool


class _CacheEntry(Record, frozen=True):
    """The cached result of looking up one pid."""

    identity: _Identity | None
    cgroup: str
    owner: ProcessOwner


class ProcSource:
    """Reads process owners from a `/proc` tree, and caches them."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._cache: dict[int, _CacheEntry] = {}

    def owners(self, pids: Iterable[int], known_uids: Container[str] = ()) -> dict[int, ProcessOwner]:
        """Return the owner of each pid, leaving out those that are gone or unreadable.

        Only the pids of the latest call stay in the cache.
        """
        self._cache = {pid: cached for pid in pids if (cached := self._look_up(pid, known_uids))}
        return {pid: cached.owner for pid, cached in self._cache.items()}

    def _look_up(self, pid: int, known_uids: Container[str]) -> _CacheEntry | None:
        identity = self._identity(pid)
        cached = self._cache.get(pid)
        if cached and identity and cached.identity == identity:
            uid = cached.owner.pod_uid
            # Where clusters are nested, a pod that the watch learns of later can change the answer.
            if uid is None or uid in known_uids or parse_cgroup(cached.cgroup, known_uids)[0] == uid:
                return cached
        cgroup = self._read(pid, "cgroup").decode(errors="replace")
        if not cgroup.strip() or self._identity(pid) != identity:
            return None
        uid, container = parse_cgroup(cgroup, known_uids)
        # On cgroup v1 a zombie shows the root group, whichever pod it ran in.
        if uid is None and identity and identity.ended:
            return None
        name = printable(self._read(pid, "comm").decode(errors="replace").removesuffix("\n")[:64])
        owner = ProcessOwner(name=name, pod_uid=uid, container_id=container)
        return _CacheEntry(identity, cgroup, owner)

    def _identity(self, pid: int) -> _Identity | None:
        # The name may itself contain spaces and parentheses.
        name, bracket, rest = self._read(pid, "stat", _STAT_BYTES).rpartition(b")")
        fields = rest.split(maxsplit=20)
        return _Identity(name, fields[19], fields[0] in b"ZX") if bracket and len(fields) > 19 else None

    def _read(self, pid: int, name: str, most_bytes: int = _MAX_FILE_BYTES) -> bytes:
        """Return the start of a process's file, or nothing if it cannot be read."""
        # This runs for each process at each reading, and `open()` costs three times as much.
        try:
            descriptor = os.open(f"{self._root}/{pid}/{name}", os.O_RDONLY)
            try:
                return os.read(descriptor, most_bytes)
            finally:
                os.close(descriptor)
        except OSError:
            return b""
