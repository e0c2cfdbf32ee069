"""Turns a node's readings over time into one series for each GPU, metric and pod."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Literal

from gputop.model.base import Record
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.util.time_windows import known_sum

ChartMetric = Literal["memory_used_bytes", "utilization_ratio", "encoder_utilization_ratio"]
CHART_TITLES: dict[ChartMetric, str] = {
    "memory_used_bytes": "VRAM",
    "utilization_ratio": "utilisation",
    "encoder_utilization_ratio": "encoder",
}
MAX_LAYERS = 8
OTHER_PODS = "other pods"
NO_POD = "no pod"

Values = tuple[float | None, ...]


class Chart(Record, frozen=True, kw_only=True):
    """One metric of one GPU, with a value for each of the incident's `times`."""

    gpu: str
    uuid: str
    metric: ChartMetric
    limit: float
    """The usable VRAM, or 1."""
    total: Values
    """The whole GPU's. It is null where there is no reading."""
    pods: dict[str, Values]
    """By `namespace/name`, the highest peak first. It is null while the pod is absent or not measured."""

    @property
    def title(self) -> str:
        return f"{self.gpu}: {CHART_TITLES[self.metric]}"


def gpus_over_time(readings: Sequence[NodeSnapshot | None]) -> Iterator[list[Gpu | None]]:
    """Yield each GPU's readings, in the order of the indexes."""
    by_uuid = [{gpu.uuid: gpu for gpu in snapshot.gpus} if snapshot else {} for snapshot in readings]
    for _, uuid in sorted(
        {gpu.uuid: (gpu.index, gpu.uuid) for gpus in by_uuid for gpu in gpus.values()}.values()
    ):
        yield [gpus.get(uuid) for gpus in by_uuid]


def pods_over_time(gpus: Sequence[Gpu | None], value: Callable[[PodUse], float | None]) -> dict[str, Values]:
    """Return each pod's value at each reading, the highest peak first. Pods with none are left out."""
    keys = {use.key for gpu in gpus if gpu for use in gpu.pods if value(use) is not None}
    series = {
        key: tuple(
            known_sum(value(use) for use in gpu.pods if use.key == key) if gpu else None for gpu in gpus
        )
        for key in sorted(keys)
    }
    return dict(sorted(series.items(), key=lambda item: -max(each or 0 for each in item[1])))


def charts_of(readings: Sequence[NodeSnapshot | None]) -> Iterator[Chart]:
    """Yield the charts of each GPU. One that has no value, or an encoder that is never used, is left out."""
    for gpus in gpus_over_time(readings):
        known = [gpu for gpu in gpus if gpu]
        for metric in CHART_TITLES:
            total = tuple(getattr(gpu, metric) if gpu else None for gpu in gpus)
            if all(each is None for each in total) or (
                metric == "encoder_utilization_ratio" and not any(total)
            ):
                continue
            sizes = (gpu.memory_usable_bytes or gpu.memory_used_bytes or 0 for gpu in known)
            yield Chart(
                gpu=known[-1].title,
                uuid=known[-1].uuid,
                metric=metric,
                limit=max(sizes) or 1 if metric == "memory_used_bytes" else 1,
                total=total,
                pods=pods_over_time(gpus, attrgetter(metric)),
            )


def layer_names(chart: Chart, order: Sequence[str]) -> list[str]:
    """Return the pods that get a layer of their own, in the given order, so that each keeps its colour."""
    return [key for key in order[:MAX_LAYERS] if key in chart.pods]


def stack_at(chart: Chart, names: Sequence[str], point: int) -> dict[str, float] | None:
    """Divide the GPU's value among the named pods, the other pods and no pod. None without a reading."""
    if (total := chart.total[point]) is None:
        return None
    parts = {key: values[point] or 0 for key, values in chart.pods.items()}
    accounted = sum(parts.values())
    # The pods and the GPU are sampled at different moments, so the pods' sum can be the larger.
    scale = min(total / accounted, 1) if accounted else 0
    named = {key: parts[key] * scale for key in names}
    return named | {OTHER_PODS: accounted * scale - sum(named.values()), NO_POD: max(total - accounted, 0)}


def pod_order(charts: Sequence[Chart], uuid: str) -> list[str]:
    """Return the pods of one GPU by their largest share of any of its metrics."""
    shares: dict[str, float] = {}
    for chart in charts:
        for key, values in chart.pods.items() if chart.uuid == uuid else ():
            shares[key] = max(shares.get(key, 0), *((each or 0) / chart.limit for each in values))
    return sorted(shares, key=lambda key: -shares[key])
