"""Why a pod does not fit a node, as values that a caller can group, count or act on."""

from typing import Literal, NamedTuple

ReasonKind = Literal[
    "cordoned",
    "taint",
    "selector",
    "affinity",
    "resource",
    "port",
    "pod_affinity",
    "anti_affinity",
    "spread",
    "volume",
    "gate",
    "claim",
    "scheduler",
    "unseen",
    "not_ready",
    "suspect",
    "vram",
    "encoder",
]
_OURS = ("not_ready", "suspect", "vram", "encoder")


class Reason(NamedTuple):
    kind: ReasonKind
    subject: str
    """The resource, taint, `label=value`, port, topology key or claim concerned."""
    message: str
    """A clause about the node, without its name."""
    needed: int | None = None
    free: int | None = None
    """With `needed`, for `resource` and `vram`: CPU in millicores, all else in whole units."""

    @property
    def by_scheduler(self) -> bool:
        """False for gputop's own checks, which do not stop the scheduler from sending a pod there."""
        return self.kind not in _OURS


class Fit(NamedTuple):
    obstacles: tuple[Reason, ...] = ()
    doubts: tuple[Reason, ...] = ()
    """What cannot be told."""

    @property
    def fits(self) -> bool | None:
        return False if self.obstacles else None if self.doubts else True

    @property
    def schedulable(self) -> bool | None:
        """By the scheduler's filters alone."""
        if any(reason.by_scheduler for reason in self.obstacles):
            return False
        return None if any(reason.by_scheduler for reason in self.doubts) else True
