"""What a node's readings can tell, which depends on where they came from."""

from typing import NamedTuple


class FeedCapabilities(NamedTuple):
    """What a feed declares about each reading that it stores. Ask this, and never the feed's name."""

    has_history: bool
    """Durations, such as `nearly_full_seconds`, were timed by a process that ran before this one started."""
    measures_pods: bool
    """Each pod's own usage is measured through NVML. dcgm-exporter tells little or nothing of it."""
    lists_processes: bool
    knows_encoder_limit: bool
    """A missing `encoder_session_limit` means that there is no limit."""
    from_exporter: bool
    """A gputop exporter took the reading, so a source that is down is a fault in its installation."""
    may_be_partial: bool = False
    """The metric store said that its answer may lack series, so a pod or a GPU may be missing."""


EXPORTER = FeedCapabilities(
    has_history=True, measures_pods=True, lists_processes=True, knows_encoder_limit=True, from_exporter=True
)
EXPORTER_IN_PROMETHEUS = EXPORTER._replace(lists_processes=False)
PREVIEW = EXPORTER_IN_PROMETHEUS._replace(measures_pods=False, may_be_partial=True)
"""A node's GPUs without their pods, which the TUI shows until a large fleet has been read in full."""
LOCAL = EXPORTER._replace(has_history=False, from_exporter=False)
DCGM = FeedCapabilities(
    has_history=False,
    measures_pods=False,
    lists_processes=False,
    knows_encoder_limit=False,
    from_exporter=False,
)
"""dcgm-exporter's series, whether read from its /metrics output or from Prometheus."""

_DEFAULTS_BY_FEED = {"exporter": EXPORTER, "prometheus": EXPORTER_IN_PROMETHEUS, "dcgm": DCGM, "local": LOCAL}


def assumed_capabilities(feed: str) -> FeedCapabilities:
    """The capabilities of a reading whose feed declared none."""
    return _DEFAULTS_BY_FEED.get(feed, EXPORTER._replace(has_history=False))
