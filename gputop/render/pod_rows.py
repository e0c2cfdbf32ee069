"""The fleet's GPU pods as rows: each pod on each card, and the totals of each namespace."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputop.model.fleet import NodeView, is_use_of
from gputop.model.k8s.objects import Pod
from gputop.model.severity import Severity
from gputop.model.sharing.modes import SharingMode
from gputop.model.snapshot import Gpu, PodUse
from gputop.render.notes import Note, can_reach_gpu, pod_notes, worst_first
from gputop.util.units import DASH
from gputop.util.windows import known_sum


class PodRow(NamedTuple):
    """A pod that no reading places on a card has no `gpu`, and a `use` with only its request."""

    view: NodeView
    gpu: Gpu | None
    use: PodUse
    pod: Pod | None

    @property
    def key(self) -> str:
        return "/".join(map(str, (self.view.name, self.use.key, self.use.uid, self.card)))

    @property
    def card(self) -> str:
        if self.gpu is None or self.gpu.index < 0:
            return DASH
        return str(self.gpu.index) if self.use.mig is None else f"{self.gpu.index}/mig{self.use.mig}"

    @property
    def slices(self) -> str:
        """Replica numbers where there are any, else how many are held."""
        use = self.use
        if use.slices:
            return ",".join(map(str, use.slices[:4])) + (
                f" +{len(use.slices) - 4}" if len(use.slices) > 4 else ""
            )
        if (
            self.gpu is not None
            and use.slice_count
            and (self.gpu.replicas == 1 or self.gpu.sharing is SharingMode.MIG)
        ):
            return "whole"
        return f"×{use.slice_count}" if use.slice_count else DASH

    @property
    def notes(self) -> list[Note]:
        if self.gpu is not None:
            return worst_first(pod_notes(self.gpu, self.use))
        if self.pod is not None and not self.pod.wants_gpu:
            sure = can_reach_gpu(self.pod) == "yes"
            return [
                Note(Severity.WARNING, "can reach a card without a slice")
                if sure
                else Note(Severity.INFO, "may reach a card without a slice")
            ]
        return [Note(Severity.INFO, "not started")] if self.pod and self.pod.status.phase == "Pending" else []


def pod_rows(view: NodeView, namespace: str | None = None) -> Iterator[PodRow]:
    """From the node's last readings, stale or not, and then the pods that those do not name."""
    by_key = {pod.key: pod for pod in view.pods}
    placed = set()
    for gpu in view.last_gpus:
        for use in gpu.pods:
            pod = by_key.get(use.key)
            pod = pod if pod is not None and is_use_of(use, pod) else None
            placed.add(pod.uid if pod else "")
            if namespace in (None, use.namespace):
                yield PodRow(view, gpu, use, pod)
    # Where the driver lists processes, it decides who uses a card, and what a pod could reach is beside the
    # point.
    measured = bool(view.last_gpus) and all(gpu.blind is False for gpu in view.last_gpus)
    for pod in view.pods:
        shown = view.gives_card_to(pod) or (not measured and can_reach_gpu(pod) != "no")
        if shown and pod.uid not in placed and namespace in (None, pod.namespace):
            count = sum(pod.gpu_requests.values()) or (None if pod.wants_gpu else 0)
            yield PodRow(
                view,
                None,
                PodUse(namespace=pod.namespace, name=pod.name, uid=pod.uid, slice_count=count),
                pod,
            )


class NamespaceRow(NamedTuple):
    name: str
    pods: int
    slices: int
    idle_slices: int | None
    streaming: int | None
    busy_cards: float | None
    """Utilisation added up: 1 is one card's whole time."""
    memory_used_bytes: float | None
    encoders: float | None
    unmeasured: int
    """Pods whose memory is unknown, and so is not in the sum."""


def namespace_rows(rows: Iterable[PodRow]) -> list[NamespaceRow]:
    groups: dict[str, list[PodRow]] = {}
    for row in rows:
        groups.setdefault(row.use.namespace, []).append(row)
    return [_totals(name, group) for name, group in groups.items()]


def _totals(name: str, rows: list[PodRow]) -> NamespaceRow:
    current = [row.use for row in rows if not row.view.stale]
    names = {row.use.name for row in rows}
    judged = [use for use in current if use.state != "unknown"]
    told = [use for use in current if use.streaming is not None]
    return NamespaceRow(
        name=name,
        pods=len(names),
        slices=sum(row.use.slice_count or 0 for row in rows),
        idle_slices=sum(use.slice_count or 0 for use in judged if use.state == "idle") if judged else None,
        streaming=len({use.name for use in told if use.streaming}) if told else None,
        busy_cards=known_sum(use.utilization_ratio for use in current),
        memory_used_bytes=known_sum(use.memory_used_bytes for use in current),
        encoders=known_sum(use.encoder_utilization_ratio for use in current),
        unmeasured=len(names - {use.name for use in current if use.memory_used_bytes is not None}),
    )
