"""Access to the Prometheus server that holds the usage history."""

from typing import TYPE_CHECKING

from gputop.feeds.monitor import Monitor

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

WEEK = 7 * 86400


def prometheus_of(monitor: Monitor) -> "Prometheus | None":
    """Return the client of the monitor's Prometheus feed, or None if it has no such feed."""
    return next((client for feed in monitor.feeds if (client := getattr(feed, "prometheus", None))), None)
