"""What the guard must remember across restarts, and how that is kept in the annotations of its Lease."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from gputop.model.base import Record
from gputop.model.guard import Policy
from gputop.util.text import printable
from gputop.util.units import HOUR

STATE_ANNOTATION = "gputop.io/guard-state"
BREAKER_ANNOTATION = "gputop.io/guard-breaker"
PAUSE_ANNOTATION = "gputop.io/guard-paused"
STATUS_ANNOTATION = "gputop.io/guard-status"


class Removal(Record, frozen=True, kw_only=True):
    """A pod that the guard has evicted or stopped, or was about to."""

    at: float
    policy: Policy
    uid: str
    node: str
    owner: str
    """The pod's workload, as `NAMESPACE/KIND/NAME`."""


class CordonEntry(Record, frozen=True, kw_only=True):
    """The last cordon of a faulty node."""

    at: float
    stage: Literal["intended", "made", "by_another", "over"]
    faults: tuple[str, ...] = ()
    """The keys of the faults that it was for. An uncordon overrules the guard on these alone."""
    times: int = 0
    """How often the guard has cordoned the node, with less than a day in between."""


class GuardState(Record, frozen=True, kw_only=True):
    """The breaker, the pause, and the guard's record of its own work."""

    version: Literal[1] = 1
    removals: tuple[Removal, ...] = ()
    cordons: dict[str, CordonEntry] = {}
    """By node name."""
    warned: dict[str, float] = {}
    """When each idle pod was warned, by uid."""
    breaker: str = ""
    """Why it is open. This and `paused` have annotations of their own, which people change."""
    paused: str = ""
    is_unreadable: bool = False

    def removed_in_last_hour(self, now: float) -> int | None:
        return None if self.is_unreadable else sum(now - removal.at < HOUR for removal in self.removals)


def read_state(annotations: Mapping[str, str]) -> GuardState:
    """Decode the Lease's annotations. If the counts cannot be read, the breaker counts as open."""
    try:
        state = msgspec.json.decode(annotations.get(STATE_ANNOTATION, "{}"), type=GuardState)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        why = f"{STATE_ANNOTATION} is damaged, or from a newer gputop, so the counts are unknown"
        state = GuardState(breaker=why, is_unreadable=True)

    def mark(key: str) -> str:
        return printable(annotations[key][:300]) or "set by hand" if key in annotations else ""

    return replace(state, breaker=state.breaker or mark(BREAKER_ANNOTATION), paused=mark(PAUSE_ANNOTATION))


def state_annotations(state: GuardState) -> dict[str, str]:
    """Return the annotations that the guard writes. An unreadable state is left for `--reset`."""
    if state.is_unreadable:
        return {}
    own = {name: getattr(state, name) for name in ("version", "removals", "cordons", "warned")}
    breaker = {BREAKER_ANNOTATION: state.breaker} if state.breaker else {}
    return {STATE_ANNOTATION: msgspec.json.encode(own).decode(), **breaker}
