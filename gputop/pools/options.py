"""The options of `apply` and `roll`. Each field is the flag of that name; times are in seconds."""

from gputop.deviceplugin.steps import MOUNT_DELAY_SECONDS
from gputop.plan.drain import DrainOptions


class ApplyOptions(DrainOptions, frozen=True, kw_only=True):
    """The options of an apply."""

    max_unavailable: str = "1"
    """A number of nodes, or a percentage of those that change."""
    node_timeout: float = 300
    mount_delay: float = MOUNT_DELAY_SECONDS

    def at_a_time(self, nodes: int) -> int:
        """Return how many of the nodes may change at once. A percentage is rounded down, to 1 or more."""
        number = int(self.max_unavailable.removesuffix("%"))
        return max(nodes * number // 100, 1) if self.max_unavailable.endswith("%") else number


class RollOptions(DrainOptions, frozen=True, kw_only=True):
    """The options of a roll."""

    run: str = ""
    reboot: bool = False
    node_timeout: float = 1800
    allow_pending: bool = False
    restart: bool = False
    ignore_daemonsets: bool = True
