"""The recent history of each pod on a GPU. `GraphHistory` is its interface."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from gputop.model.snapshot import Gpu, PodUse

PodMetric = Literal["gpu", "vram", "encoder", "fps"]
POD_METRICS: tuple[PodMetric, ...] = ("gpu", "vram", "encoder", "fps")
STEP_SECONDS = 5
STEPS = 360
POD_COLOURS = 8

_DETAILED_PODS = 2000
"""This many pods get a sample for every step. Any more get one for every `_COARSE_STEPS`, to save memory."""
_COARSE_STEPS = 12
_UNLISTED_STEPS = 24
"""How long a pod is remembered while the readings cannot tell whether it is still there."""
_SAMPLE = struct.Struct("4H")
_UNKNOWN = 0xFFFF
_BLANK = _SAMPLE.pack(*[_UNKNOWN] * 4)
_RATIO_UNITS = 50_000
_FPS_UNITS = 10


def _packed(value: float | None, units: float) -> int:
    return _UNKNOWN if value is None else round(min(value * units, _UNKNOWN - 1))


class PodTrack:
    """A ring buffer of one pod's samples on one GPU or MIG instance. A sample lasts for `span` steps."""

    __slots__ = ("colour", "newest", "samples", "span", "uid")

    def __init__(self, step: int, span: int, colour: int) -> None:
        self.samples = bytearray(_BLANK * (STEPS // span))
        self.newest = step
        self.span = span
        self.colour = colour
        self.uid: str | None = None

    def put(self, use: PodUse, usable_bytes: int | None, since: int, step: int) -> None:
        """Record a reading that held from the step `since` to `step`."""
        sample = _SAMPLE.pack(
            _packed(use.utilization_ratio, _RATIO_UNITS),
            _packed(use.memory_used_bytes, _RATIO_UNITS / usable_bytes) if usable_bytes else _UNKNOWN,
            _packed(use.encoder_utilization_ratio, _RATIO_UNITS),
            _packed(use.encoder_fps, _FPS_UNITS),
        )
        slots, last, first_known = STEPS // self.span, step // self.span, since // self.span
        for slot in range(max(min(self.newest // self.span + 1, last), last - slots + 1), last + 1):
            start = slot % slots * _SAMPLE.size
            self.samples[start : start + _SAMPLE.size] = sample if slot >= first_known else _BLANK
        self.newest = step

    def fill_in(self, metric: PodMetric, step: int, value: float) -> None:
        """Set a past value that is unknown, unless the buffer does not reach that far."""
        samples, index = memoryview(self.samples).cast("H"), self._index(metric, step)
        if self._oldest <= step <= self.newest and samples[index] == _UNKNOWN:
            samples[index] = _packed(value, _FPS_UNITS if metric == "fps" else _RATIO_UNITS)

    def values(self, metric: PodMetric, steps: range) -> list[float | None]:
        samples, held = memoryview(self.samples).cast("H"), range(self._oldest, self.newest + 1)
        packed = (samples[self._index(metric, step)] if step in held else _UNKNOWN for step in steps)
        units = _FPS_UNITS if metric == "fps" else _RATIO_UNITS
        return [None if value == _UNKNOWN else value / units for value in packed]

    @property
    def _oldest(self) -> int:
        return (self.newest // self.span + 1) * self.span - STEPS

    def _index(self, metric: PodMetric, step: int) -> int:
        return step % STEPS // self.span * len(POD_METRICS) + POD_METRICS.index(metric)


_Tracks = dict[str, PodTrack]
"""The tracks on one GPU, by `namespace/name`, with `/INSTANCE` after it on a MIG instance."""


def _track_key(use: PodUse) -> str:
    return use.key if use.mig is None else f"{use.key}/{use.mig}"


class PodHistory:
    """The tracks of the pods that are on each GPU now."""

    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, _Tracks]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, node: str) -> bool:
        """Whether any of the node's pods is recorded."""
        return any(self._nodes.get(node, {}).values())

    def record(self, node: str, gpus: Iterable[Gpu], since: int, step: int) -> None:
        """Add a reading of all of a node's GPUs, and forget the pods that have left."""
        before = self._nodes.get(node, {})
        self.forget(node)
        self._nodes[node] = {gpu.uuid: self._updated(before.get(gpu.uuid), gpu, since, step) for gpu in gpus}

    def _updated(self, before: _Tracks | None, gpu: Gpu, since: int, step: int) -> _Tracks:
        # A pod that the previous reading did not have has no past to fill in.
        start, before = (since - 1, {}) if before is None else (step, before)
        tracks: _Tracks = {}
        if gpu.sessions is None:
            # A pod without a UID cannot be told from a successor with its name, so it is not waited for.
            recent = step - _UNLISTED_STEPS
            tracks = {key: track for key, track in before.items() if track.uid and track.newest > recent}
        uses = {_track_key(use): use for use in gpu.pods}
        for key, use in uses.items():
            track = before.get(key)
            if track and (track.uid == use.uid or not track.uid or not use.uid):
                tracks[key] = track
            else:
                tracks.pop(key, None)
        usable_bytes = gpu.memory_usable_bytes
        for key, use in uses.items():
            if (track := tracks.get(key)) is None:
                span = 1 if self._count < _DETAILED_PODS else _COARSE_STEPS
                taken = Counter(other.colour for other in tracks.values())
                track = tracks[key] = PodTrack(start, span, min(range(POD_COLOURS), key=taken.__getitem__))
            track.uid = track.uid or use.uid
            if step >= track.newest:
                track.put(use, usable_bytes, since, step)
        self._count += len(tracks)
        return tracks

    def forget(self, node: str) -> None:
        self._count -= sum(map(len, self._nodes.pop(node, {}).values()))

    def track_of(self, node: str, uuid: str, use: PodUse) -> PodTrack | None:
        return self._nodes.get(node, {}).get(uuid, {}).get(_track_key(use))

    def tracks_by_gpu(self, node: str, pod_key: str, uuid: str | None) -> Iterator[list[PodTrack]]:
        """Yield a pod's tracks on each GPU of a node, or on the one with this `uuid`."""
        for gpu_uuid, tracks in self._nodes.get(node, {}).items():
            if uuid in (None, gpu_uuid):
                yield [track for key, track in tracks.items() if f"{key}/".startswith(f"{pod_key}/")]
