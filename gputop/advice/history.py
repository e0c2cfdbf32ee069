"""What the advice needs to read the usage history."""

from gputop.history.monitor import prometheus_of as prometheus_of

WEEK = 7 * 86400
