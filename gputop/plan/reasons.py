"""The reasons why a pod does not fit a node, as values that a caller can group, count or act on."""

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
    "resized",
    "pending",
    "not_ready",
    "suspect",
    "vram",
    "encoder",
]
_GPUTOP_ONLY_KINDS = ("not_ready", "suspect", "vram", "encoder")


class Reason(NamedTuple):
    """One reason why a pod does not fit a node, or why that cannot be determined."""

    kind: ReasonKind
    subject: str
    """The resource, taint, `label=value`, port, topology key, PVC or ResourceClaim concerned."""
    message: str
    """A clause about the node, without its name."""
    needed: int | None = None
    free: int | None = None
    """With `needed`, for `resource` and `vram`: CPU in millicores, all else in whole units."""

    @property
    def by_scheduler(self) -> bool:
        """False for gputop's own checks, which do not stop the scheduler from sending a pod there."""
        return self.kind not in _GPUTOP_ONLY_KINDS


class Fit(NamedTuple):
    """The result of checking one pod against one node."""

    obstacles: tuple[Reason, ...] = ()
    """The checks that failed."""
    doubts: tuple[Reason, ...] = ()
    """The checks whose result cannot be determined."""

    @property
    def fits(self) -> bool | None:
        """Whether the pod passes every check; None if that cannot be determined."""
        if self.obstacles:
            return False
        return None if self.doubts else True

    @property
    def schedulable(self) -> bool | None:
        """Like `fits`, but counting only the scheduler's own filters."""
        if any(reason.by_scheduler for reason in self.obstacles):
            return False
        return None if any(reason.by_scheduler for reason in self.doubts) else True
