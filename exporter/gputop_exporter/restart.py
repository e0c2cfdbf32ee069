"""Decide when the node exporter exits, so that the kubelet creates a container that has the driver.

The runtime adds the driver's library only when it creates a container. One that was created too early never
gets it, and one from before a driver upgrade keeps the old one.
"""

from collections.abc import Sequence
from pathlib import Path

from gputop.model.inventory import gpu_capacity
from gputop.model.k8s.objects import Node, Pod
from gputop.model.snapshot import NodeSnapshot
from gputop.node.sources.nvml.protocol import NO_LIBRARY, WRONG_LIBRARY
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

EXIT_CODE = 75
"""EX_TEMPFAIL. The next container finds it in its pod's status."""
FIRST_WAIT_SECONDS = 30
MAX_WAIT_SECONDS = 3600


class NeedsNewContainerError(GputopError):
    """The exporter must exit with `EXIT_CODE`."""


class LibraryWatch:
    """Raises `NeedsNewContainerError` once the node has had a driver for a while, and we have not."""

    def __init__(self, proc_root: Path) -> None:
        self._driver_folder = proc_root / "driver/nvidia"
        self._lacking_since: float | None = None

    def check(self, snapshot: NodeSnapshot, node: Node | None, pods: Sequence[Pod], now: float) -> None:
        error = next((source.error for source in snapshot.sources if source.name == "nvml"), "")
        if error not in (NO_LIBRARY, WRONG_LIBRARY) or not self._may_have_driver(node):
            self._lacking_since = None
            return
        if self._lacking_since is None:
            self._lacking_since = now
        if (waited := now - self._lacking_since) >= wait_seconds(pods):
            raise NeedsNewContainerError(
                f"{error} This has lasted {format_duration(waited)}. Exiting, so that the kubelet creates a "
                "new container. If that does not help, run gputop doctor."
            )

    def _may_have_driver(self, node: Node | None) -> bool:
        """Where the node has no driver either, the exporter stays up and reports that."""
        if node is None or self._driver_folder.exists():
            return True
        return any(node.allocatable.get(name) for name in gpu_capacity(node))


def wait_seconds(pods: Sequence[Pod]) -> float:
    """Return how long to go without the library: twice as long as the last container, if that gave up too.

    An exporter whose runtime never adds the driver is then up nearly all the time, and can say what is wrong.
    A last container that outlived the longest wait has had the driver, so the waits start again.
    """
    last_runs = (
        (ended.finished_at - ended.started_at).total_seconds()
        for pod in pods
        for status in pod.status.container_statuses
        if status.name == "gputop-exporter" and (ended := status.last_state.terminated)
        if ended.exit_code == EXIT_CODE and ended.started_at and ended.finished_at
    )
    longest = max((seconds for seconds in last_runs if seconds < 2 * MAX_WAIT_SECONDS), default=0)
    return min(max(2 * longest, FIRST_WAIT_SECONDS), MAX_WAIT_SECONDS)
