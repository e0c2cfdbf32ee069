"""Where the past comes from."""

from typing import TYPE_CHECKING

from gputop.feeds.monitor import Monitor

if TYPE_CHECKING:
    from gputop.feeds.prometheus.client import Prometheus

WEEK = 7 * 86400


def prometheus_of(monitor: Monitor) -> "Prometheus | None":
    return next((found for feed in monitor.feeds if (found := getattr(feed, "prometheus", None))), None)
