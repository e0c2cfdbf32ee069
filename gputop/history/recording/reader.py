"""The past as a recording has it."""

import contextlib
import threading
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from gputop.feeds.base import Feed
from gputop.feeds.store import ReadingStore
from gputop.history.past import Past, Sighting, Span, Timeline, describe_gaps, past_fleet
from gputop.history.recording.database import damaged, open_database, reading
from gputop.history.recording.packing import Split, join, unpack_change, unpack_whole
from gputop.history.recording.parts import PART_TYPES, ClusterPart, Part, PartKind, ReadingPart
from gputop.history.timeline import select_events
from gputop.model.fleet import Fleet, FleetEvent, NodeView
from gputop.model.settings import Targets
from gputop.model.snapshot import NodeSnapshot
from gputop.model.validate import convert_valid
from gputop.util.errors import GputopError, InputError, cause_of
from gputop.util.threads import in_background
from gputop.util.times import local_time

T = TypeVar("T")

_CACHED_PARTS = 4096
_LATEST_TIME = 10**10
_LATEST_PARTS = """
SELECT kind, node, latest
FROM (SELECT subject, max(id) AS latest FROM parts WHERE id BETWEEN ? AND ? GROUP BY subject)
JOIN subjects ON subjects.id = subject
"""
_NODE_READINGS = """
SELECT id FROM parts
WHERE id BETWEEN ? AND ? AND subject IN (SELECT id FROM subjects WHERE kind = 'reading' AND node = ?)
ORDER BY id
"""


class _Frame(NamedTuple):
    """One recorded moment, and the range of the parts that it is read from."""

    at: float
    valid_seconds: float
    first_part: int
    last_part: int


class RecordedPast(Past):
    """A recording, which may still be growing."""

    source = "recording"

    def __init__(self, path: str, targets: Targets) -> None:
        self.where, self._targets = path, targets
        self._database = open_database(path)
        self._lock = threading.Lock()
        self._part = lru_cache(_CACHED_PARTS)(self._read_part)
        self._base = lru_cache(8)(self._read_split)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """Read consistently, even while the recorder deletes old frames."""
        with self._lock, reading(self.where):
            self._database.execute("BEGIN")
            try:
                yield
            except GputopError:
                raise
            except (
                zlib.error,
                msgspec.DecodeError,
                ValueError,
                TypeError,
                KeyError,
                OverflowError,
                RecursionError,
            ) as error:
                raise damaged(self.where, cause_of(error)) from None
            finally:
                self._database.rollback()

    async def _read(self, read: Callable[..., T], *arguments: Any) -> T:
        def work() -> T:
            with self._transaction():
                return read(*arguments)

        return await in_background(work)

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    async def span(self) -> Span:
        return await self._read(self._span)

    async def fleet_at(self, at: float) -> Fleet:
        return await self._read(self._fleet_at, at)

    async def readings(self, node: str, times: range) -> list[NodeSnapshot | None]:
        return await self._read(self._readings, node, times)

    async def events(self, start: float, end: float, node: str = "") -> Timeline:
        return await self._read(self._events, start, end, node)

    async def last_seen(self, name: str, before: float) -> list[Sighting]:
        query = "SELECT namespace, max(at) FROM departures WHERE pod = ? AND at <= ? GROUP BY namespace"
        rows = await self._read(self._rows, query, name, before)
        return [Sighting(f"{namespace}/{name}", int(at)) for namespace, at in rows]

    async def reading_interval(self, at: float) -> float:
        times = [
            row[0] for row in await self._read(self._rows, "SELECT at FROM frames ORDER BY at DESC LIMIT 9")
        ]
        return median(later - earlier for later, earlier in pairwise(times)) if len(times) > 1 else 1

    def _span(self) -> Span:
        [(first, last)] = self._rows("SELECT min(at), max(at) FROM frames")
        if first is None:
            raise InputError(
                f"{self.where} holds nothing: its recorder was stopped before the first reading."
            )
        if not 0 < first <= last < _LATEST_TIME:
            raise ValueError("a frame has an impossible time")
        return Span(float(first), float(last))

    def _frame_at(self, at: float) -> _Frame | None:
        # Times are printed in whole seconds, so the one that is printed for the first frame is before it.
        rows = self._rows("SELECT * FROM frames WHERE at <= ? ORDER BY at DESC LIMIT 1", at) or self._rows(
            "SELECT * FROM frames WHERE at < ? ORDER BY at LIMIT 1", at + 1
        )
        frame = _Frame(*rows[0]) if rows else None
        return frame if frame and at - frame.at <= frame.valid_seconds else None

    def _read_split(self, part_id: int) -> Split | None:
        [(base_id, data)] = self._rows("SELECT base, data FROM parts WHERE id = ?", part_id)
        if data is None:
            return None
        base = self._base(base_id) if base_id is not None and base_id < part_id else None
        return unpack_change(data, base) if base else unpack_whole(data)

    def _read_part(self, kind: PartKind, part_id: int) -> Part | None:
        whole = self._read_split(part_id)
        return None if whole is None else convert_valid(join(whole), PART_TYPES[kind])[0]

    def _fleet_at(self, at: float) -> Fleet:
        if (frame := self._frame_at(at)) is None:
            start, end = map(local_time, self._span())
            notice = f"{self.where} has no data for {local_time(at)}. It runs from {start} to {end}."
            return Fleet(now=at, monotonic=at, past=self.source, notices=(notice,), alerts_error=notice)
        cluster: dict[str, Any] = {}
        nodes: dict[str, dict[str, Any]] = {}
        for kind, node, part_id in self._rows(_LATEST_PARTS, frame.first_part, frame.last_part):
            if part := self._part(kind, part_id):
                (nodes.setdefault(node, {}) if kind in ("objects", "reading") else cluster).update(
                    asdict(part)
                )
        moment = Fleet(now=at, past=self.source, unbound=nodes.pop("")["pods"], **cluster)
        return past_fleet(
            moment, (NodeView(name=name, **fields) for name, fields in nodes.items()), self._targets
        )

    def _readings(self, node: str, times: range) -> list[NodeSnapshot | None]:
        frames = [self._frame_at(at) for at in times]
        if not (known := [frame for frame in frames if frame]):
            return [None] * len(times)
        ids = [row[0] for row in self._rows(_NODE_READINGS, known[0].first_part, known[-1].last_part, node)]

        def snapshot(at: int, frame: _Frame | None) -> NodeSnapshot | None:
            if (
                frame is None
                or not (count := bisect_right(ids, frame.last_part))
                or ids[count - 1] < frame.first_part
            ):
                return None
            part = self._read_part("reading", ids[count - 1])
            if not isinstance(part, ReadingPart) or part.snapshot is None or part.stale or part.foreign:
                return None
            return replace(part.snapshot, age_seconds=max(at - (part.read_at or at), 0))

        return list(map(snapshot, times, frames))

    def _events(self, start: float, end: float, node: str) -> Timeline:
        rows = self._rows("SELECT event FROM events WHERE at <= ?", end)
        events = select_events(
            (msgspec.json.decode(text, type=FleetEvent) for [text] in rows), start, end, node
        )
        frames = self._rows("SELECT at, valid_seconds FROM frames WHERE at BETWEEN ? AND ?", start, end)
        longest_pause = max((valid for _, valid in frames), default=0)
        [[cluster_id]] = self._rows(
            "SELECT min(id) FROM parts WHERE subject IN (SELECT id FROM subjects WHERE kind = 'cluster')"
        )
        cluster = self._part("cluster", cluster_id)
        first = self._span().start or start
        gaps = [f"The recording starts at {local_time(first)}."] if first > start + longest_pause else []
        gaps += describe_gaps((at for at, _ in frames), max(start, first), end, longest_pause)
        return Timeline(events, gaps, isinstance(cluster, ClusterPart) and cluster.demo)


class RecordingFeed(Feed):
    """The feed of `--replay`. It has a past, and no present."""

    name = "recording"
    has_present = False

    def __init__(self, path: str, targets: Targets) -> None:
        super().__init__()
        self._past = RecordedPast(path, targets)

    def past(self) -> Past:
        return self._past

    async def read(self, store: ReadingStore) -> None:
        """Read nothing."""

    async def aclose(self) -> None:
        self._past.close()
