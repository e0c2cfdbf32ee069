"""Sums a period's usage by namespace, workload, pod or label. The rows and the rest add up to the total."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gputop.feeds.prometheus.usage_history import ByStep, PodKey, SeriesKey, UsageHistory, label_name
from gputop.model.base import Record
from gputop.util.time_windows import known_sum

HOUR = 3600
KWH = 3.6e6
NO_POD = "(no pod)"
OTHERS = "(other namespaces)"
UNLABELLED = "(none)"

PriceUnit = Literal["card-hour", "slice-hour", "kwh"]


class Price(Record, frozen=True, kw_only=True):
    """The price of one unit of usage, in any currency."""

    amount: float
    per: PriceUnit = "card-hour"


class ReportRow(Record, frozen=True, kw_only=True):
    """The usage of one group of pods. A value that was not measured is None."""

    name: str
    pods: int | None = None
    slice_hours_held: float | None = None
    slice_hours_active: float | None = None
    slice_hours_idle: float | None = None
    slice_hours_unknown: float | None = None
    gpu_hours_used: float | None = None
    card_hours: float | None = None
    """Slice-hours ÷ replicas per GPU."""
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    oom_kills: int | None = None
    cost: float | None = None


SUMMED = [name for name in ReportRow.__struct_fields__ if name not in ("name", "pods", "peak_memory_bytes")]
Figures = dict[str, float]
"""Usage values, keyed by the field names of `ReportRow`."""


class UsageTotals(NamedTuple):
    """A period's usage per pod, and the unattributed rest."""

    pods: dict[PodKey, Figures]
    rest: Figures
    """The part of the GPUs' totals that is attributed to no pod."""


def _add(usage: Figures, name: str, amount: float) -> None:
    usage[name] = usage.get(name, 0) + amount


def by_gpu(counters: dict[SeriesKey, ByStep]) -> dict[str, ByStep]:
    """Sum the counters' increases per GPU UUID and step."""
    by_uuid: dict[str, ByStep] = defaultdict(dict)
    for series_key, increases in counters.items():
        for step, increase in increases.items():
            by_uuid[series_key.uuid][step] = by_uuid[series_key.uuid].get(step, 0) + increase
    return by_uuid


def _nearest(values: ByStep, step: int) -> float | None:
    """Return the value at this step, or else at the closest step that has one."""
    return values.get(step) or (values[min(values, key=lambda n: abs(n - step))] if values else None)


def _total(by_uuid: dict[str, ByStep]) -> float:
    return sum(sum(increases.values()) for increases in by_uuid.values())


def sum_usage(past: UsageHistory) -> UsageTotals:
    """Total each pod's usage over the period. A GPU's energy is divided by busy time."""
    pods: dict[PodKey, Figures] = defaultdict(dict)
    for series_key, increases in past.slice_seconds.items():
        usage, replicas = pods[series_key.namespace, series_key.pod], past.replicas.get(series_key.uuid, {})
        for name in ("held", series_key.state if series_key.state in ("active", "idle") else "unknown"):
            _add(usage, f"slice_hours_{name}", sum(increases.values()) / HOUR)
        for step, seconds in increases.items():
            if count := _nearest(replicas, step):
                _add(usage, "card_hours", seconds / count / HOUR)
    observed, joules = by_gpu(past.card_observed_seconds), by_gpu(past.card_joules)
    all_pods_busy = by_gpu(past.pod_busy_seconds)
    for series_key, increases in past.pod_busy_seconds.items():
        usage = pods[series_key.namespace, series_key.pod]
        _add(usage, "gpu_hours_used", sum(increases.values()) / HOUR)
        for step, busy in increases.items():
            present = past.card_present_seconds.get(series_key.uuid, {})
            observed_seconds = observed[series_key.uuid].get(step) or present.get(step, 0)
            # The pods on a GPU are never charged more than its total energy.
            seconds = max(observed_seconds, all_pods_busy[series_key.uuid][step])
            if seconds and step in joules[series_key.uuid]:
                _add(usage, "energy_kwh", joules[series_key.uuid][step] * busy / seconds / KWH)
    for key, peak in past.peak_memory_bytes.items():
        pods[key]["peak_memory_bytes"] = peak
    for key, kills in (past.oom_kills or {}).items():
        if kills:
            pods[key]["oom_kills"] = kills
    for usage in pods.values():
        _fill_zeros(usage, counts_oom_kills=past.oom_kills is not None)
    return UsageTotals(dict(pods), _unattributed(past, list(pods.values())))


def _fill_zeros(usage: Figures, *, counts_oom_kills: bool) -> None:
    """Set to zero the values that were measured but never counted, so that they do not read as unknown."""
    if counts_oom_kills:
        usage.setdefault("oom_kills", 0)
    if "slice_hours_held" in usage:
        for state in ("active", "idle", "unknown"):
            usage.setdefault(f"slice_hours_{state}", 0)


def _unattributed(past: UsageHistory, pods: list[Figures]) -> Figures:
    """Return what is left of the GPUs' totals after subtracting the pods' usage."""
    observed, present = by_gpu(past.card_observed_seconds), past.card_present_seconds
    gpu_seconds = sum(
        max(sum(observed[uuid].values()), sum(present.get(uuid, {}).values()))
        for uuid in {*observed, *present}
    )
    gpu_totals = {
        "card_hours": gpu_seconds / HOUR if gpu_seconds else None,
        "gpu_hours_used": _total(by_gpu(past.card_busy_seconds)) / HOUR if past.card_busy_seconds else None,
        "energy_kwh": _total(by_gpu(past.card_joules)) / KWH if past.card_joules else None,
    }
    return {
        name: max(total - sum(usage.get(name, 0) for usage in pods), 0)
        for name, total in gpu_totals.items()
        if total is not None
    }


def group_name(key: PodKey, past: UsageHistory, by: str) -> str:
    """Return the name of the row that the pod belongs to when grouping by `by`."""
    labels = past.pods.get(key, {})
    if by == "namespace":
        return key[0]
    if by == "workload":
        return f"{key[0]}/{labels.get('workload_kind') or 'Pod'}/{labels.get('workload') or key[1]}"
    if by == "pod":
        return "/".join(key)
    return labels.get(label_name(by.removeprefix("label:"))) or UNLABELLED


def row_of(name: str, members: Iterable[Figures], price: Price | None, pods: int | None) -> ReportRow:
    """Sum the usage of `members` into one row, and price it."""
    members = list(members)
    sums = {field: known_sum(usage.get(field) for usage in members) for field in SUMMED}
    if price is not None:
        basis = sums[
            {"card-hour": "card_hours", "slice-hour": "slice_hours_held", "kwh": "energy_kwh"}[price.per]
        ]
        sums["cost"] = None if basis is None else basis * price.amount
    peak = max(
        (usage["peak_memory_bytes"] for usage in members if "peak_memory_bytes" in usage), default=None
    )
    kills = sums.pop("oom_kills")
    return ReportRow(
        name=name,
        pods=pods,
        peak_memory_bytes=None if peak is None else round(peak),
        oom_kills=None if kills is None else round(kills),
        **{field: None if value is None else round(value, 6) for field, value in sums.items()},
    )


def rows_of(
    accounts: UsageTotals, past: UsageHistory, by: str, namespace: str | None, price: Price | None
) -> Iterator[ReportRow]:
    """Yield one row per group, most slice-hours first. Pods outside `namespace` share the last row."""
    groups: dict[str, list[Figures]] = defaultdict(list)
    for key, usage in accounts.pods.items():
        groups[group_name(key, past, by) if namespace in (None, key[0]) else OTHERS].append(usage)
    rows = (row_of(name, members, price, len(members)) for name, members in groups.items())
    yield from sorted(rows, key=lambda row: (row.name == OTHERS, -(row.slice_hours_held or 0), row.name))
