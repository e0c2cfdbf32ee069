"""The exporter's collection loop."""

import zlib
from collections.abc import Iterable

import msgspec

from gputop import __version__
from gputop.model.snapshot import Snapshot
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop_exporter.collectors import Collector
from gputop_exporter.metrics_writer import MetricsWriter, labels

_FIRST_ROUND_TIMEOUT_SECONDS = 3
_GZIP = 16
_WINDOW_BITS = 12
"""A line of metrics repeats the one before it, so a small window is both faster and as good."""


def gzip_of(parts: Iterable[bytes]) -> bytes:
    """Compress at the fastest level, without ever holding all the parts."""
    packer = zlib.compressobj(level=1, wbits=_GZIP + _WINDOW_BITS, memLevel=7)
    return b"".join([*map(packer.compress, parts), packer.flush()])


class Exporter:
    """Runs a role's collection rounds and keeps the latest results, so a scrape never waits for a source."""

    def __init__(
        self, role: Collector, name: str, interval: float, *, demo: bool = False, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._clock = clock
        self.name = name
        self.demo = demo
        self._role = role
        self._interval = interval
        self._snapshot: Snapshot | None = None
        self._taken_at = 0.0
        self._metrics: dict[bool, bytes] = {}

    @property
    def ready(self) -> bool:
        """True once the first round has finished."""
        return self._snapshot is not None

    async def round(self, timeout: float | None) -> None:
        """Collect once, waiting no longer than `timeout` for any source."""
        self._snapshot = await self._role.round(timeout)
        self._taken_at, self._metrics = self._clock.monotonic(), {}

    async def run(self) -> None:
        """Collect once per interval, until cancelled."""
        await self.round(_FIRST_ROUND_TIMEOUT_SECONDS)
        due = self._clock.monotonic()
        while True:
            due = max(due + self._interval, self._clock.monotonic())
            await self._clock.sleep(due - self._clock.monotonic())
            await self.round(self._interval / 2)

    def metrics(self, *, gzipped: bool = False) -> bytes:
        """Return the /metrics output. Each form of it is rendered at most once per round."""
        if gzipped not in self._metrics:
            writer = MetricsWriter()
            writer.add(
                "build_info", labels(role=self.name, version=__version__, demo=str(self.demo).lower()), 1
            )
            self._role.write(writer)
            self._metrics[gzipped] = gzip_of(writer.chunks()) if gzipped else writer.render()
        return self._metrics[gzipped]

    def snapshot(self) -> bytes | None:
        """Return the latest snapshot as JSON with its current age, or None before the first round."""
        if self._snapshot is None:
            return None
        age = round(self._clock.monotonic() - self._taken_at, 3)
        return msgspec.json.encode(
            msgspec.structs.replace(
                self._snapshot, age_seconds=age, exporter_version=__version__, demo=self.demo
            )
        )
