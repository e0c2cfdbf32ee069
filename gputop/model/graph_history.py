"""The recent history of each GPU and of its pods, for the TUI's graphs."""

from collections.abc import Iterable
from typing import Literal

from gputop.model.pod_history import STEP_SECONDS as STEP_SECONDS
from gputop.model.pod_history import STEPS as STEPS
from gputop.model.pod_history import PodHistory, PodMetric
from gputop.model.snapshot import Gpu, PodUse
from gputop.util.time_windows import known_mean, known_sum

GraphMetric = Literal["gpu", "vram", "encoder"]
GRAPH_METRICS: tuple[GraphMetric, ...] = ("gpu", "vram", "encoder")
MAX_PODS = 10_000
_UNKNOWN = 255


def graph_ratio(gpu: Gpu, metric: GraphMetric) -> float | None:
    """Return the GPU's current reading of a metric."""
    if metric == "vram":
        return gpu.fill_ratio
    return gpu.utilization_ratio if metric == "gpu" else gpu.encoder_utilization_ratio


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
    """The last 30 minutes of each GPU's utilisation, VRAM fill and encoder load, and each pod's part.

    Times are on the clock of `Fleet.monotonic`.
    """

    def __init__(self) -> None:
        self._nodes: dict[str, dict[tuple[str, GraphMetric], _Ring]] = {}
        self._pods = PodHistory()

    def put(
        self, node: str, uuid: str, figure: GraphMetric, at: float, ratio: float, seconds: float = 0
    ) -> None:
        """Record a ratio that held for the `seconds` before `at`."""
        rings, last = self._nodes.setdefault(node, {}), int(at // STEP_SECONDS)
        ring = rings.get((uuid, figure)) or rings.setdefault((uuid, figure), _Ring(last))
        for step in range(last - min(int(seconds // STEP_SECONDS), STEPS), last + 1):
            ring.put(step, ratio)

    def record(
        self, node: str, gpus: Iterable[Gpu], at: float, seconds: float = 0, *, is_visible: bool = True
    ) -> None:
        """Record every graph metric that is known for each of a node's GPUs, and for their pods.

        Once there are `MAX_PODS`, another node's pods are recorded only from when it `is_visible`.
        """
        gpus, step = tuple(gpus), int(at // STEP_SECONDS)
        if is_visible or node in self._pods or len(self._pods) < MAX_PODS:
            self._pods.record(node, gpus, step - int(seconds // STEP_SECONDS), step)
        for gpu in gpus:
            for metric in GRAPH_METRICS:
                if (ratio := graph_ratio(gpu, metric)) is not None:
                    self.put(node, gpu.uuid, metric, at, ratio, seconds)

    def start_pods(self, node: str, gpus: Iterable[Gpu], at: float) -> None:
        """Start to record pods that `MAX_PODS` has kept out, so that their past can be filled in."""
        if node not in self._pods:
            self._pods.record(node, gpus, int(at // STEP_SECONDS), int(at // STEP_SECONDS))

    def forget(self, node: str) -> None:
        self._nodes.pop(node, None)
        self._pods.forget(node)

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
        return [
            known_mean(ring.get(step) for step in steps for ring in rings)
            for steps in self._windows(node, now, points, stride)
        ]

    def pod_series(
        self,
        node: str,
        pod_key: str,
        metric: PodMetric,
        now: float,
        points: int,
        *,
        uuid: str | None = None,
        stride: int = 1,
    ) -> list[float | None]:
        """Return the values of the pod `namespace/name`, for the same times as `series`.

        `fps` is in frames a second. The others are ratios of the whole GPU, `vram` of its usable VRAM. They
        are for the GPU with this `uuid`, or else the mean over the pod's GPUs.
        """
        windows = self._windows(node, now, points, stride)
        steps = range(windows[0].start, windows[-1].stop) if windows else range(0)
        over_instances = known_mean if metric == "fps" else known_sum
        by_gpu = []
        for tracks in self._pods.tracks_by_gpu(node, pod_key, uuid):
            values = [track.values(metric, steps) for track in tracks]
            by_gpu.append(
                values[0] if len(values) == 1 else [*map(over_instances, zip(*values, strict=True))]
            )
        return [
            known_mean(value for values in by_gpu for value in values[start : start + stride])
            for start in range(0, len(steps), stride)
        ]

    def put_pod(
        self,
        node: str,
        uuid: str,
        use: PodUse,
        metric: PodMetric,
        at: float,
        value: float,
        seconds: float = 0,
    ) -> None:
        """Fill a gap in the past of a pod that has been recorded, for the `seconds` before `at`."""
        if track := self._pods.track_of(node, uuid, use):
            for step in range(int((at - seconds) // STEP_SECONDS), int(at // STEP_SECONDS) + 1):
                track.fill_in(metric, step, value)

    def pod_colour(self, node: str, uuid: str, use: PodUse) -> int | None:
        """Return the number of a pod's colour, which it keeps for as long as it is on this GPU."""
        track = self._pods.track_of(node, uuid, use)
        return track.colour if track else None

    def _windows(self, node: str, now: float, points: int, stride: int) -> list[range]:
        """Return the steps that each point of a node's graphs covers."""
        last = int(now // STEP_SECONDS)
        if all(ring.get(last) is None for ring in self._nodes.get(node, {}).values()):
            last -= 1  # The step has just begun, and its reading is yet to come.
        return [range(start, start + stride) for start in range(last + 1 - points * stride, last + 1, stride)]
