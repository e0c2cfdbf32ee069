"""The replica count for a card model."""

from collections.abc import Sequence

from gputop.advice.capacity.headroom import times
from gputop.advice.capacity.session_size import SessionSize
from gputop.advice.encoders import nvenc_cap
from gputop.model.base import Record
from gputop.model.fleet import NodeView
from gputop.model.hardware import replica_guideline
from gputop.model.settings import Settings
from gputop.render.notes import limit_of


class ReplicaAdvice(Record, frozen=True, kw_only=True):
    now: tuple[int, ...]
    guideline: tuple[int, int] | None
    advised: int | None
    """None with neither a guideline nor a measurement."""
    limit: str
    limits: dict[str, int]


def advise_replicas(
    model: str, views: Sequence[NodeView], size: SessionSize, settings: Settings
) -> ReplicaAdvice:
    """The least that any limit allows on any of the nodes. Unmeasured, the guideline's low end holds."""
    own = settings.thresholds
    guideline = min(filter(None, map(replica_guideline, model.split(" + "))), default=None)
    limits: dict[str, list[int]] = {"guideline": [], "VRAM": [], "encoder": [], "NVENC cap": []}
    for view in views:
        usable = [gpu.memory_usable_bytes for gpu in view.gpus if gpu.memory_usable_bytes]
        if size.memory_bytes and usable:
            limits["VRAM"].append(times(min(usable) * limit_of(view, "memory_full", own), size.memory_bytes))
        if size.encoder_ratio:
            limits["encoder"].append(times(limit_of(view, "encoder_saturated", own), size.encoder_ratio))
        # Until it is measured, a session is taken to be a desktop with one stream.
        streams = 1 if size.encoder_sessions is None else size.encoder_sessions
        if streams and (cap := nvenc_cap(view, own)):
            limits["NVENC cap"].append(cap // (streams * (len(view.gpus) or view.inventory.cards or 1)))
    if guideline:
        limits["guideline"].append(guideline[bool(limits["VRAM"])])
    least = {name: max(min(counts), 1) for name, counts in limits.items() if counts}
    if guideline or limits["VRAM"]:
        least["sessions target"] = max(settings.targets.session_range(model)[1], 1)
    limit = (
        min(least, key=lambda name: least[name]) if "sessions target" in least else "no guideline, no data"
    )
    now = {gpu.replicas for view in views for gpu in view.gpus} | {view.inventory.replicas for view in views}
    return ReplicaAdvice(
        now=tuple(sorted(count for count in now if count)),
        guideline=guideline,
        advised=least.get(limit),
        limit=limit,
        limits=least,
    )
