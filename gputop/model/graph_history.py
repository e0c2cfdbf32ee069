"""The recent history of each GPU, for the TUI's graphs. It takes one byte per metric and time step."""

from collections.abc import Iterable
from typing import Literal

from gputop.model.snapshot import Gpu
from gputop.util.time_windows import known_mean

GraphMetric = Literal["gpu", "vram", "encoder"]
GRAPH_METRICS: tuple[GraphMetric, ...] = ("gpu", "vram", "encoder")
STEP_SECONDS = 5
STEPS = 360
_UNKNOWN = 255


class _Ring:
    """A ring buffer of one metric's last `STEPS` ratios, in units of 0.5 %."""

    __slots__ = ("cells", "newest")

    def __init__(self, step: int) -> None:
        self.cells = bytearray([_UNKNOWN]) * STEPS
        self.newest = step

    def put(self, step: int, ratio: float) -> None:
        if step <= self.newest - STEPS:
            return
        for skipped in range(max(self.newest + 1, step - STEPS), step):
            self.cells[skipped % STEPS] = _UNKNOWN
        self.newest = max(self.newest, step)
        self.cells[step % STEPS] = round(min(max(ratio, 0), 1) * 200)

    def get(self, step: int) -> float | None:
        if not self.newest - STEPS < step <= self.newest or self.cells[step % STEPS] == _UNKNOWN:
            return None
        return self.cells[step % STEPS] / 200


class GraphHistory:
    """The last 30 minutes of each GPU's utilisation, VRAM fill and encoder load.

    Times are on the clock of `Fleet.monotonic`.
    """

    def __init__(self) -> None:
        self._nodes: dict[str, dict[tuple[str, GraphMetric], _Ring]] = {}

    def put(
        self, node: str, uuid: str, figure: GraphMetric, at: float, ratio: float, seconds: float = 0
    ) -> None:
        """Record a ratio that held for the `seconds` before `at`."""
        rings, last = self._nodes.setdefault(node, {}), int(at // STEP_SECONDS)
        ring = rings.get((uuid, figure)) or rings.setdefault((uuid, figure), _Ring(last))
        for step in range(last - min(int(seconds // STEP_SECONDS), STEPS), last + 1):
            ring.put(step, ratio)

    def record(self, node: str, gpus: Iterable[Gpu], at: float, seconds: float = 0) -> None:
        """Record every graph metric that is known for each of a node's GPUs."""
        for gpu in gpus:
            ratios = (gpu.utilization_ratio, gpu.fill_ratio, gpu.encoder_utilization_ratio)
            for metric, ratio in zip(GRAPH_METRICS, ratios, strict=True):
                if ratio is not None:
                    self.put(node, gpu.uuid, metric, at, ratio, seconds)

    def forget(self, node: str) -> None:
        self._nodes.pop(node, None)

    def series(
        self,
        node: str,
        figure: GraphMetric,
        now: float,
        points: int,
        *,
        uuid: str | None = None,
        stride: int = 1,
    ) -> list[float | None]:
        """Return the last `points` values, oldest first, each a mean over `stride` steps.

        They are for the GPU with this `uuid`, or else the mean over the node's GPUs.
        """
        rings = [
            ring
            for key, ring in self._nodes.get(node, {}).items()
            if key[1] == figure and uuid in (None, key[0])
        ]
        last = int(now // STEP_SECONDS)
        if all(ring.get(last) is None for ring in rings):
            last -= 1  # The step has just begun, and its reading is yet to come.
        starts = range(last + 1 - points * stride, last + 1, stride)
        return [
            known_mean(ring.get(step) for step in range(start, start + stride) for ring in rings)
            for start in starts
        ]
