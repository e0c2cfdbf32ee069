"""Recommends the number of replicas per GPU for a GPU model."""

from collections.abc import Sequence

from gputop.advice.capacity.headroom import count_that_fit
from gputop.advice.capacity.session_size import SessionSize
from gputop.advice.nvenc import nvenc_cap
from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.model.hardware import replica_guideline
from gputop.model.settings import Settings
from gputop.render.notes import threshold_for


class ReplicaAdvice(Record, frozen=True, kw_only=True):
    """The current and the advised replicas per GPU for one model, and the limits behind the advice."""

    now: tuple[int, ...]
    guideline: tuple[int, int] | None
    advised: int | None
    """None if there is neither a guideline nor a measurement."""
    limit: str
    limits: dict[str, int]


def advise_replicas(
    model: str, views: Sequence[NodeView], size: SessionSize, settings: Settings
) -> ReplicaAdvice:
    """Advise the highest replica count that every limit allows on every node.

    Without a VRAM measurement, the low end of the guideline applies.
    """
    thresholds = settings.thresholds
    guideline = min(filter(None, map(replica_guideline, model.split(" + "))), default=None)
    limits: dict[str, list[int]] = {"guideline": [], "VRAM": [], "encoder": [], "NVENC cap": []}
    for view in views:
        usable = [gpu.memory_usable_bytes for gpu in view.gpus if gpu.memory_usable_bytes]
        if size.memory_bytes and usable:
            limits["VRAM"].append(
                count_that_fit(
                    min(usable) * threshold_for(view, "memory_full", thresholds), size.memory_bytes
                )
            )
        if size.encoder_ratio:
            limits["encoder"].append(
                count_that_fit(threshold_for(view, "encoder_saturated", thresholds), size.encoder_ratio)
            )
        # Without a measurement, assume that a session is a desktop with one stream.
        streams = 1 if size.encoder_sessions is None else size.encoder_sessions
        if streams and (cap := nvenc_cap(view, thresholds)):
            limits["NVENC cap"].append(cap // (streams * (len(view.gpus) or view.inventory.cards or 1)))
    if guideline:
        low, high = guideline
        limits["guideline"].append(high if limits["VRAM"] else low)
    lowest = {name: max(min(counts), 1) for name, counts in limits.items() if counts}
    if guideline or limits["VRAM"]:
        lowest["sessions target"] = max(settings.targets.session_range(model)[1], 1)
    limit = (
        min(lowest, key=lambda name: lowest[name]) if "sessions target" in lowest else "no guideline, no data"
    )
    current = {gpu.replicas for view in views for gpu in view.gpus} | {
        view.inventory.replicas for view in views
    }
    return ReplicaAdvice(
        now=tuple(sorted(count for count in current if count)),
        guideline=guideline,
        advised=lowest.get(limit),
        limit=limit,
        limits=lowest,
    )
