"""Validate a snapshot from an exporter or Prometheus before anything is displayed or planned from it."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from gputop.model.snapshot import Gpu, NodeSnapshot, Problem, Snapshot
from gputop.model.validate import convert_valid
from gputop.util.units import MIB

S = TypeVar("S", bound=Snapshot)

IMPOSSIBLE = Problem(
    kind="impossible", message="Its exporter sent impossible values, which count as unknown. Check its log."
)


def decode_snapshot(data: bytes, kind: type[S]) -> S:
    """Decode `/snapshot`. An impossible value becomes unknown; other faults raise msgspec's errors."""
    try:
        return _with_consistent_memory(msgspec.json.decode(data, type=kind), impossible=False)
    except msgspec.ValidationError:
        return convert_snapshot(msgspec.json.decode(data), kind)


def convert_snapshot(data: Any, kind: type[S], *, strict: bool = True) -> S:
    """Like `decode_snapshot`, for plain data. With `strict=False`, a number may come as a string."""
    snapshot, out_of_range = convert_valid(data, kind, strict=strict)
    if "age_seconds" in out_of_range:  # Without its age, the reading would pass for new.
        raise msgspec.ValidationError("its age is impossible")
    return _with_consistent_memory(snapshot, impossible=bool(out_of_range))


def _with_consistent_memory(snapshot: S, *, impossible: bool) -> S:
    """Blank the VRAM values that contradict each other, and report any impossible value as a problem."""
    if not isinstance(snapshot, NodeSnapshot):
        return snapshot
    if not impossible and all(map(_memory_is_possible, snapshot.gpus)):
        return snapshot
    gpus = tuple(gpu if _memory_is_possible(gpu) else _without_memory(gpu) for gpu in snapshot.gpus)
    return replace(snapshot, gpus=gpus, problems=(*snapshot.problems, IMPOSSIBLE))


def _memory_is_possible(gpu: Gpu) -> bool:
    """False if a GPU uses far more VRAM than it has, or less than its pods do.

    Such a reading must not get a pod evicted.
    """
    used, total = gpu.memory_used_bytes, gpu.memory_total_bytes
    if used is None:
        return True
    # `used` is at least the sum of the processes. They are read a moment apart, so it can exceed the total.
    return (
        used <= 1.25 * (total or used) and sum(pod.memory_used_bytes or 0 for pod in gpu.pods) <= used + MIB
    )


def _without_memory(gpu: Gpu) -> Gpu:
    return replace(
        gpu,
        pods=tuple(replace(pod, memory_used_bytes=None, slice_use=(), processes=()) for pod in gpu.pods),
        memory_used_bytes=None,
        host_memory_bytes=None,
        unattributed_memory_bytes=None,
        seconds_to_full=None,
        nearly_full_seconds=None,
    )
