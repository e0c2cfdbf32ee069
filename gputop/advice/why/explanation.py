"""The result of `gputop why`."""

from typing import Literal

from msgspec.structs import replace

from gputop.advice.why.causes import Cause
from gputop.advice.why.issues import Issue, NextStep
from gputop.advice.why.pending import NodeFit
from gputop.advice.why.remedies import Remedy
from gputop.advice.why.running import Bottleneck, GpuDiagnosis
from gputop.model.base import Record
from gputop.model.fleet import PastSource
from gputop.model.snapshot import PodUse
from gputop.render.notes import other_memory

State = Literal[
    "waiting",
    "starting",
    "running",
    "rejected",
    "finished",
    "suspended",
    "not_created",
    "ready",
    "not_ready",
    "unknown",
]


class GpuSummary(Record, frozen=True, kw_only=True):
    """The load on one GPU or MIG instance that the pod uses, and the pods that share it."""

    title: str
    uuid: str
    model: str
    utilization_ratio: float | None
    fill_ratio: float | None
    encoder_utilization_ratio: float | None
    other_memory: str
    pods: tuple[PodUse, ...]
    """Most VRAM first."""


class Explanation(Record, frozen=True, kw_only=True):
    """The result of `gputop why` for one pod, one node, or a workload that lacks pods."""

    version: int = 1
    demo: bool = False
    at: float | None = None
    """The past time that it is about, in Unix seconds. It then proposes no fix."""
    past: PastSource | None = None
    pod: str
    """The `namespace/name` of the pod, or of the workload. Empty for a node."""
    kind: str = "Pod"
    """`Pod`, `Node`, or the workload's kind."""
    state: State
    summary: str
    node: str | None = None
    """The pod's node. For a Pending pod, the node on which `changes` would let it run."""
    causes: tuple[Cause, ...] = ()
    """The queues, gates, quotas and autoscalers that it waits for."""
    changes: tuple[Remedy, ...] = ()
    nodes: tuple[NodeFit, ...] = ()
    limits: tuple[Bottleneck, ...] = ()
    cards: tuple[GpuSummary, ...] = ()
    notes: tuple[str, ...] = ()
    issues: tuple[Issue, ...] = ()
    """The problems of a node, or those of a pod other than its `limits`. The most urgent comes first."""
    next_step: NextStep | None = None
    """The best thing to do next. `gputop why` always gives one."""


def summarise_gpu(diagnosis: GpuDiagnosis) -> GpuSummary:
    pods = sorted(diagnosis.sharers, key=lambda use: (-(use.memory_used_bytes or 0), use.key))
    return GpuSummary(
        title=diagnosis.title,
        uuid=diagnosis.gpu.uuid,
        model=diagnosis.gpu.model,
        utilization_ratio=diagnosis.busy,
        fill_ratio=diagnosis.fill,
        encoder_utilization_ratio=diagnosis.gpu.encoder_utilization_ratio,
        other_memory=other_memory(diagnosis.gpu),
        pods=tuple(replace(use, processes=(), slice_use=()) for use in pods),
    )
