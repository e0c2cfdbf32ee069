"""What a snapshot's figures can be. One from outside is held to it before anything is drawn or planned."""

import operator
import types
import typing
from collections.abc import Callable
from functools import cache, reduce
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from gputop.model.snapshot import Gpu, NodeSnapshot, Problem, Snapshot
from gputop.util.units import MIB

S = TypeVar("S", bound=Snapshot)

MAX_COUNT = 100_000
"""Of slices, sessions and the like, for each of which the screen may draw a mark."""
IMPOSSIBLE = Problem(
    kind="impossible", message="Its exporter sent impossible figures, which count as unknown. Read its log."
)

_YEAR = 366 * 86400
_COUNTS = ("replicas", "sessions", "slices", "slice_count", "number", "mig", "id", "encoder_session_limit")
_RANGES: dict[str, tuple[float, float]] = {
    "ratio": (0, 1.001),
    "celsius": (-273, 1000),
    "index": (-1, MAX_COUNT),
    "age_seconds": (-_YEAR, 100 * _YEAR),
    "interval_seconds": (0, 86400),
    "bytes": (0, 2**60),
    **dict.fromkeys(("at", "seen", "last_success"), (0, 200 * _YEAR)),
    **dict.fromkeys(_COUNTS, (0, MAX_COUNT)),
}
"""By the last words of a field's name."""
_ANY_OTHER = (0, 2**62)

_GONE = object()
_Mender = Callable[[Any, set[str]], Any]
"""Gives a value without its bad parts, or `_GONE`, and adds the names of impossible figures to the set."""


def decode_snapshot(data: bytes, kind: type[S]) -> S:
    """An impossible figure, or a word that only a newer exporter knows, costs that value alone.

    Raises msgspec's errors.
    """
    impossible: set[str] = set()
    try:
        msgspec.json.decode(data, type=_bounded(kind))
        snapshot = msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        tree = _mender(kind, "")(msgspec.json.decode(data), impossible)
        if "age_seconds" in impossible:  # Without it, the reading would pass for new.
            raise msgspec.ValidationError("its age is impossible") from None
        snapshot = msgspec.convert(tree, kind)
    if isinstance(snapshot, NodeSnapshot):
        gpus = tuple(map(_without_impossible_memory, snapshot.gpus))
        if impossible or not all(map(operator.is_, gpus, snapshot.gpus)):
            return replace(snapshot, gpus=gpus, problems=(*snapshot.problems, IMPOSSIBLE))
    return snapshot


def _range(name: str) -> tuple[float, float]:
    return next((span for words, span in _RANGES.items() if f"_{name}".endswith(f"_{words}")), _ANY_OTHER)


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


@cache
def _bounded(struct: type) -> type:
    """A twin of the struct whose numbers have ranges, so that the decoder checks them cheaply."""
    fields: list[Any] = [
        (field.name, _with_range(field.type, field.name), *(() if field.required else (None,)))
        for field in msgspec.structs.fields(struct)
    ]
    return msgspec.defstruct(struct.__name__, fields, kw_only=True, gc=False)


def _with_range(kind: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (int, float):
        least, most = _range(name)
        return Annotated[kind, msgspec.Meta(ge=kind(least), le=kind(most))]
    if origin in (types.UnionType, typing.Union):
        return reduce(operator.or_, (_with_range(one, name) for one in arguments))
    if origin in (tuple, dict):
        return origin[tuple(_with_range(one, name) for one in arguments)]
    return _bounded(kind) if _is_struct(kind) else kind


@cache
def _mender(kind: Any, name: str) -> _Mender:
    """A value of the wrong type is left for the decoder to name."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _mender(arguments[0], name)
    if origin is Literal:
        return lambda value, _: _GONE if isinstance(value, str) and value not in arguments else value
    if origin is tuple:
        return _list_mender(_mender(arguments[0], name))
    if origin is dict:
        return _map_mender(_mender(arguments[1], name))
    if kind in (int, float):
        return _number_mender(name)
    return _struct_mender(kind) if _is_struct(kind) else lambda value, _: value


def _number_mender(name: str) -> _Mender:
    least, most = _range(name)

    def mend(value: Any, impossible: set[str]) -> Any:
        if type(value) not in (int, float) or least <= value <= most:
            return value
        impossible.add(name)
        return _GONE

    return mend


def _list_mender(each: _Mender) -> _Mender:
    def mend(value: Any, impossible: set[str]) -> Any:
        if not isinstance(value, list):
            return value
        return [kept for item in value if (kept := each(item, impossible)) is not _GONE]

    return mend


def _map_mender(each: _Mender) -> _Mender:
    def mend(value: Any, impossible: set[str]) -> Any:
        """Counts that add up to a whole mean nothing with one left out."""
        spoilt = isinstance(value, dict) and any(each(item, impossible) is _GONE for item in value.values())
        return _GONE if spoilt else value

    return mend


def _struct_mender(struct: type) -> _Mender:
    fields = {one.name: (_mender(one.type, one.name), one.required) for one in msgspec.structs.fields(struct)}

    def mend(value: Any, impossible: set[str]) -> Any:
        if not isinstance(value, dict):
            return value
        kept = {}
        for name in value.keys() & fields.keys():
            mender, required = fields[name]
            if (item := mender(value[name], impossible)) is not _GONE:
                kept[name] = item
            elif required:
                return _GONE
        return kept

    return mend


def _without_impossible_memory(gpu: Gpu) -> Gpu:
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
