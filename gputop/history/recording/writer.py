"""Writes moments and events to a new recording.

Each moment is a frame, and one transaction. Frames form segments: a segment's first frame has every part, and
the others only those that changed. So a moment is read from one segment, and old segments can be deleted.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from gputop.history.recording.database import create_database, writing
from gputop.history.recording.packing import Split, pack_change, pack_whole, split
from gputop.history.recording.parts import Part, Subject, as_stored, parts_of
from gputop.model.fleet import Fleet, FleetEvent
from gputop.util.errors import GputopError
from gputop.util.units import format_bytes

SEGMENT_SECONDS = 300
_SEGMENTS_PER_CAP = 5
"""A cap deletes whole segments, so each is at most this small a part of it."""


class Retention(NamedTuple):
    """How much a recording keeps. Beyond that, its oldest moments are deleted."""

    seconds: float | None = None
    size_bytes: int | None = None


class _Stored(NamedTuple):
    """A subject's last part, and the whole copy that its changes are measured from."""

    part: Part
    last: Split
    base: Split
    base_id: int


class RecordingWriter:
    """A writer of one new recording. After an error it must only be closed."""

    def __init__(self, path: str, retention: Retention) -> None:
        self._path, self._retention = path, retention
        self._database = create_database(path)
        self._subject_ids: dict[Subject, int] = {}
        self._stored: dict[Subject, _Stored] = {}
        self._last_part = self._first_part = self._segment_bytes = 0
        self._segment_start = 0.0
        self._pods: set[str] = set()
        self.last_at: float | None = None
        """The time of the last moment that is safely in the file."""

    def close(self) -> None:
        self._database.close()

    @property
    def size_bytes(self) -> int:
        pages, free, size = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def add(self, fleet: Fleet, valid_seconds: float, events: Iterable[FleetEvent] = ()) -> None:
        """Add a moment, which stands for the next `valid_seconds` unless another follows, and new events."""
        at = max(fleet.now, (self.last_at or 0) + 0.001)  # The clock may have been set back.
        with writing(self._path), self._database as database:
            if self._is_segment_full(at):
                self._stored, self._segment_start, self._segment_bytes = {}, at, 0
                self._first_part = self._last_part + 1
            parts = dict(parts_of(fleet))
            for subject, part in parts.items():
                self._store(subject, part, fleet)
            for subject in self._stored.keys() - parts.keys():
                del self._stored[subject]
                self._insert(subject, None, None)
            frame = at, valid_seconds, self._first_part, self._last_part
            database.execute("INSERT INTO frames VALUES (?, ?, ?, ?)", frame)
            rows = ((event.at or at, msgspec.json.encode(event).decode()) for event in events)
            database.executemany("INSERT INTO events VALUES (?, ?)", rows)
            self._note_departures(fleet)
            self._delete_old(at)
        self.last_at = at

    def _is_segment_full(self, at: float) -> bool:
        seconds, size_bytes = self._retention
        longest = min(SEGMENT_SECONDS, seconds / _SEGMENTS_PER_CAP) if seconds else SEGMENT_SECONDS
        is_large = size_bytes is not None and self._segment_bytes > size_bytes / _SEGMENTS_PER_CAP
        return is_large or at - self._segment_start >= longest

    def _store(self, subject: Subject, part: Part, fleet: Fleet) -> None:
        before = self._stored.get(subject)
        if before and before.part == part:
            return
        # Numbers are stored by position, so equal shapes must have their keys in the same order.
        value = split(msgspec.to_builtins(as_stored(part, fleet), order="deterministic"))
        if before is None or value.shape != before.base.shape:
            self._stored[subject] = _Stored(
                part, value, value, self._insert(subject, None, pack_whole(value))
            )
            return
        if value.numbers != before.last.numbers:
            self._insert(subject, before.base_id, pack_change(value.numbers, before.base.numbers))
        self._stored[subject] = before._replace(part=part, last=before.base._replace(numbers=value.numbers))

    def _insert(self, subject: Subject, base_id: int | None, data: bytes | None) -> int:
        """Add a part, and return its id. One without data says that its node has gone."""
        if subject not in self._subject_ids:
            self._subject_ids[subject] = len(self._subject_ids) + 1
            self._database.execute(
                "INSERT INTO subjects VALUES (?, ?, ?)", (len(self._subject_ids), *subject)
            )
        self._last_part += 1
        self._segment_bytes += len(data or b"")
        row = self._last_part, self._subject_ids[subject], base_id, data
        self._database.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", row)
        return self._last_part

    def _note_departures(self, fleet: Fleet) -> None:
        pods = _gpu_pods(fleet)
        rows = ((self.last_at, *key.split("/", 1)) for key in self._pods - pods)
        self._database.executemany("INSERT INTO departures VALUES (?, ?, ?)", rows)
        self._pods = pods

    def _delete_old(self, at: float) -> None:
        seconds, size_bytes = self._retention
        if seconds:
            self._keep_from(
                "SELECT at, first_part FROM frames WHERE at <= ? ORDER BY at DESC LIMIT 1", at - seconds
            )
        while size_bytes and self.size_bytes > size_bytes:
            second_segment = "SELECT at, first_part FROM frames WHERE first_part > ? ORDER BY at LIMIT 1"
            [oldest] = self._database.execute("SELECT min(id) FROM parts").fetchone()
            if not self._keep_from(second_segment, oldest):
                raise GputopError(
                    f"The fleet needs more than --max-size {format_bytes(size_bytes)}. Give a larger size."
                )

    def _keep_from(self, query: str, value: float) -> bool:
        """Delete all before the segment of the frame that the query finds. Return whether it found one."""
        database = self._database
        if (frame := database.execute(query, (value,)).fetchone()) is None:
            return False
        if database.execute("DELETE FROM parts WHERE id < ?", (frame[1],)).rowcount:
            database.execute("DELETE FROM frames WHERE first_part < ?", (frame[1],))
            for table in ("events", "departures"):
                database.execute(f"DELETE FROM {table} WHERE at < (SELECT min(at) FROM frames)")
        return True


def _gpu_pods(fleet: Fleet) -> set[str]:
    """Return the `namespace/name` of each pod that is on a GPU or waits for one."""
    keys = {pod.key for pod in fleet.pending}
    for view in fleet.nodes:
        used = {use.key for gpu in view.gpus for use in gpu.pods}
        # A reading outlasts its pod by a moment, and the pod's last sighting should have both.
        keys |= used.intersection(pod.key for pod in view.pods) if view.pods_complete else used
        keys.update(pod.key for pod in view.gpu_pods)
    return keys
