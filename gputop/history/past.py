"""The interface of everything that can tell what the fleet was like."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from gputop.feeds.summary import describe_feed
from gputop.model.fleet import PAST_SOURCE_NAMES, Fleet, FleetEvent, NodeView, PastSource
from gputop.model.settings import Targets
from gputop.model.snapshot import NodeSnapshot
from gputop.slo.gpu_targets import judge_sessions, judge_utilization
from gputop.util.errors import GputopError
from gputop.util.times import local_time
from gputop.util.units import format_duration

if TYPE_CHECKING:
    from gputop.feeds.prometheus.usage_history import Period, UsageHistory

_USUAL_SCRAPE_SECONDS = 15
_MAX_GAPS = 10


class Span(NamedTuple):
    """The Unix times between which a past has data. Prometheus does not say where its data starts."""

    start: float | None
    end: float


class Timeline(NamedTuple):
    """The events of a period, oldest first, and what may be missing from them."""

    events: Sequence[FleetEvent] = ()
    gaps: Sequence[str] = ()
    """The times for which there is no data at all."""
    demo: bool = False
    caveats: Sequence[str] = ()
    """What else may be missing."""


class Sighting(NamedTuple):
    """The last time at which a pod can be looked at."""

    pod: str
    at: float


class Past(ABC):
    """A store of the fleet's past. All times are Unix seconds. A failure raises `GputopError`."""

    source: PastSource
    where: str
    """The address or the file, for messages."""

    @abstractmethod
    async def span(self) -> Span: ...

    @abstractmethod
    async def fleet_at(self, at: float) -> Fleet:
        """Return the fleet as it was. Where there is no data, it has no nodes and a notice that says so."""

    @abstractmethod
    async def readings(self, node: str, times: range) -> list[NodeSnapshot | None]:
        """Return a node's reading at each of `times`, which are from `aligned_times`.

        A reading has at least its age, and the load and the VRAM of each GPU and each pod.
        """

    @abstractmethod
    async def events(self, start: float, end: float, node: str = "") -> Timeline: ...

    @abstractmethod
    async def last_seen(self, name: str, before: float) -> list[Sighting]:
        """Return the last sighting of each GPU pod that had this name, in any namespace."""

    async def reading_interval(self, at: float) -> float:
        """Return the usual seconds between two of a node's readings, shortly before `at`."""
        return _USUAL_SCRAPE_SECONDS

    async def usage(self, period: "Period") -> "UsageHistory":
        """Return the counters that a report is made from."""
        raise GputopError(
            f"A report needs Prometheus, and cannot be made from {PAST_SOURCE_NAMES[self.source]}."
        )


def past_fleet(moment: Fleet, nodes: Iterable[NodeView], targets: Targets) -> Fleet:
    """Complete a past moment that has only the cluster's two verdicts. Its `monotonic` is its Unix time."""
    views = tuple(sorted(nodes, key=lambda view: view.name))
    return replace(
        moment,
        monotonic=moment.now,
        nodes=views,
        feed=moment.feed or describe_feed(views, [view.feed for view in views]),
        targets=(judge_utilization(views, targets), judge_sessions(views, targets), *moment.targets),
    )


def describe_gaps(times: Iterable[float], start: float, end: float, longest_pause: float) -> list[str]:
    """Describe the longest parts of a period in which there is none of `times`."""
    edges = [start, *sorted(at for at in times if start < at < end), end]
    gaps = [(earlier, later) for earlier, later in pairwise(edges) if later - earlier > longest_pause]
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MAX_GAPS]
    return [
        *(
            f"No data from {local_time(first)} to {local_time(last)} ({format_duration(last - first)})."
            for first, last in sorted(longest)
        ),
        *([f"There are {len(gaps) - _MAX_GAPS} shorter gaps too."] if len(gaps) > _MAX_GAPS else []),
    ]
