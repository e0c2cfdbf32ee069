"""What a snapshot's figures can be. One from outside is held to it before anything is drawn or planned."""

import operator
import types
import typing
from functools import cache, reduce
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from gputop.model.snapshot import Gpu
from gputop.model.units import MIB

MAX_COUNT = 100_000
"""Of slices, sessions and the like, for each of which the screen may draw a mark."""

_YEAR = 366 * 86400
_COUNTS = ("replicas", "sessions", "slices", "slice_count", "number", "mig", "id", "encoder_session_limit")
_RANGES: dict[tuple[str, ...], tuple[float, float]] = {
    ("_ratio",): (0, 1.001),
    ("_celsius",): (-273, 1000),
    ("index",): (-1, MAX_COUNT),
    ("age_seconds",): (-_YEAR, 100 * _YEAR),
    ("interval_seconds",): (0, 86400),
    ("at", "_seen", "last_success"): (0, 200 * _YEAR),
    ("_bytes",): (0, 2**60),
    _COUNTS: (0, MAX_COUNT),
}
"""By the end of a field's name."""
_ANY_OTHER = (0, 2**62)


@cache
def bounded(struct: type) -> type:
    """A twin of the struct whose numbers have ranges, so that the decoder checks them cheaply."""
    fields: list[Any] = [
        (field.name, _with_range(field.type, field.name), *(() if field.required else (None,)))
        for field in msgspec.structs.fields(struct)
    ]
    return msgspec.defstruct(struct.__name__, fields, kw_only=True, gc=False)


def _with_range(kind: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (int, float):
        least, most = next((span for ends, span in _RANGES.items() if name.endswith(ends)), _ANY_OTHER)
        return Annotated[kind, msgspec.Meta(ge=kind(least), le=kind(most))]
    if origin in (types.UnionType, typing.Union):
        return reduce(operator.or_, (_with_range(one, name) for one in arguments))
    if origin in (tuple, dict):
        return origin[tuple(_with_range(one, name) for one in arguments)]
    return bounded(kind) if isinstance(kind, type) and issubclass(kind, msgspec.Struct) else kind


def without_impossible_memory(gpu: Gpu) -> Gpu:
    """A card that holds far more than it has, or less than its pods do, must not get anyone evicted."""
    used, total = gpu.memory_used_bytes, gpu.memory_total_bytes
    if used is None:
        return gpu
    # The ledger raises `used` to the sum of processes read a moment apart, which can pass the total.
    if used <= 1.25 * (total or used) and sum(pod.memory_used_bytes or 0 for pod in gpu.pods) <= used + MIB:
        return gpu
    pods = tuple(replace(pod, memory_used_bytes=None, slice_use=(), processes=()) for pod in gpu.pods)
    blank = ("memory_used_bytes", "host_memory_bytes", "unattributed_memory_bytes", "seconds_to_full")
    return replace(gpu, pods=pods, nearly_full_seconds=None, **dict.fromkeys(blank))
